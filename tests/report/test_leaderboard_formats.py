"""The content and the footnote marks of each output format."""

import json
import os
import re
import shutil
import subprocess
from statistics import stdev

import pytest
from markdown_it import MarkdownIt
from PIL import Image
from stored_results import SPECIAL_CHARACTERS, read_leaderboard_records, store_result

from tta_bench import leaderboard, plot
from tta_bench.report.gains import compute_gains
from tta_bench.report.method_charts import build_method_charts
from tta_bench.report.ranking import rank_results
from tta_bench.report.ranking_charts import build_ranking_charts

OOD_SUITE = ["imagenet", "imagenet-a", "imagenet-v2", "imagenet-r", "imagenet-sketch"]


def test_row_shows_the_conditions_and_the_cost(tmp_path):
    conditions = {"access": "gradients", "protocol": "online", "batch_size": 8, "supervision": "2-shot x"}
    # balanced_accuracy is computed from the predictions when a version 1 result is read.
    conditions |= {"format_version": 1, "balanced_accuracy": None}
    for seed, peak_bytes in enumerate([2_500_000_000, 1_000_000_000, None]):
        store_result(tmp_path, "a", [0, 3, 6], seed=seed, peak_memory_bytes=peak_bytes, **conditions)
    row = leaderboard(tmp_path, format="markdown").splitlines()[4]
    assert row.endswith("| 5.00 | 70.00 | 0.100 | 2.50 | 1 | 3 | gradients | online, batch 8 | 2-shot x | single |")


@pytest.mark.parametrize("format", ["terminal", "markdown", "latex", "html"])
def test_footnotes_and_labels_appear_only_when_a_result_requires_them(tmp_path, format):
    marks = ["developed on this data", "may have tuned", "subset 3: 60 of 99", "supervised: 2-shot", "hardware differs"]
    store_result(tmp_path, "plain", correct=30)
    assert not any(mark in leaderboard(tmp_path, format=format) for mark in marks)
    store_result(
        tmp_path,
        "a",
        correct=30,
        developed_on_dataset=True,
        options={"preset": "per-dataset"},
        hardware={"device": "H100"},
    )
    store_result(tmp_path, "b", correct=30, dataset_size=99, subset_seed=3, supervision="2-shot")
    assert all(mark in leaderboard(tmp_path, format=format) for mark in marks)


def test_hardware_note_lists_rows_from_a_different_processor(tmp_path):
    for name, processor in [("a", "Slow"), ("b", "Slow"), ("c", "Fast")]:
        store_result(
            tmp_path, name, correct=30, hardware={"device": "x86_64 cpu", "threads": 1, "processor": processor}
        )
    assert "hardware differs: Slow, 1 thread; Fast, 1 thread for c." in leaderboard(tmp_path, format="markdown")


def test_csv_and_json_contain_the_same_records_with_their_marks(tmp_path):
    store_result(tmp_path, SPECIAL_CHARACTERS, correct=30, developed_on_dataset=True, options={"preset": "per-dataset"})
    store_result(tmp_path, "b", correct=30, dataset_size=99, subset_seed=3)
    document = json.loads(leaderboard(tmp_path, format="json", reported=True))
    entries, rows = document["entries"], read_leaderboard_records(tmp_path)
    for marks in ([[str(row[name]) for name in list(rows[0])[-4:-1]] for row in table] for table in (entries, rows)):
        assert marks == [["False", "True", "True"], ["True", "False", "False"]]
    assert f"'{entries[0]['method']}" == rows[0]["method"] == f"'{SPECIAL_CHARACTERS}:preset=per-dataset"
    assert "CoOp" in document["reported"][0]["tables"][0]["rows"]


def test_complete_suite_has_its_own_table_in_suite_order(tmp_path):
    for index, dataset in enumerate([*OOD_SUITE, "eurosat", "dtd", "aardvarks"]):
        settings = {"dataset": dataset, "tags": ["imagenet-shift"] if "-" in dataset else []}
        store_result(tmp_path, "best", 30 + 3 * index, developed_on_dataset=index == 0, **settings)
        store_result(tmp_path, "second", correct=24, **settings)
        if index:
            store_result(tmp_path, "partial", correct=6, **settings)
    suite_lines, conditions, other_dataset_lines = map(
        str.splitlines, leaderboard(tmp_path, format="latex").split("\\toprule\n")[1:4]
    )
    assert suite_lines[0] == " & ".join(["Method", *OOD_SUITE, "Average", r"OOD Average \\"])
    assert suite_lines[2].endswith(r"\textbf{70.00} & \textbf{60.00}\rlap{$^\dagger$} & \textbf{62.50} \\")
    assert suite_lines[3].count(r"\underline{40.00}") == 7
    assert suite_lines[4] == r"partial & -- & 10.00 & 10.00 & 10.00 & 10.00 & -- & 10.00 \\"
    assert conditions[4] == r"partial & single & logits & episodic & 1 \\"
    assert (
        other_dataset_lines[0]
        == r"Method & dtd & eurosat & aardvarks & Average & Prompts & Access & Protocol & Seeds \\"
    )


def test_average_excludes_subsets_and_has_std_only_if_datasets_share_seeds(tmp_path):
    for method, seeds in [("a", [0, 1]), ("b", [0, 2])]:
        for dataset, seed, correct in [("x", 0, 6), ("x", 1, 12), ("y", seeds[0], 30), ("y", seeds[1], 48)]:
            store_result(tmp_path, method, correct, dataset=dataset, seed=seed)
        store_result(tmp_path, method, correct=60, dataset="z", dataset_size=99)
    averages = json.loads(leaderboard(tmp_path, format="json"))["averages"]
    assert [(average["accuracy"], average["accuracy_std"]) for average in averages] == [
        (40, round(stdev([30, 50]), 4)),
        (40, None),
    ]


def test_duplicate_run_with_predictions_is_preferred_to_newer_one_without_predictions(tmp_path):
    store_result(tmp_path, "zeroshot", correct=30)
    store_result(tmp_path / "here", "a", correct=40)
    (store_result(tmp_path / "there", "a", correct=40, finished="2030").folder / "predictions.csv").unlink()
    assert read_leaderboard_records(tmp_path)[0]["gain_low"]


def test_narrow_terminal_shows_every_column_within_its_width(tmp_path, monkeypatch):
    store_result(tmp_path, "mine", correct=30)
    wide_table = leaderboard(tmp_path)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setattr("shutil.get_terminal_size", lambda: os.terminal_size((60, 20)))
    narrow_table = leaderboard(tmp_path)
    assert max(map(len, narrow_table.splitlines())) <= 60 < max(map(len, wide_table.splitlines()))
    assert set(re.findall(r"[\w.]+", narrow_table)) == set(re.findall(r"[\w.]+", wide_table))


def test_markdown_escapes_names_in_notes_and_cells(tmp_path):
    store_result(tmp_path, SPECIAL_CHARACTERS, correct=30, hardware={"device": f"![a](b)\n# {SPECIAL_CHARACTERS}"})
    tokens = MarkdownIt().enable("table").parse(leaderboard(tmp_path, format="markdown"))
    parts = [child for token in tokens for child in token.children or []]
    assert {part.type for part in parts} == {"text", "softbreak"}
    assert sum(SPECIAL_CHARACTERS in part.content for part in parts) == 2


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="no TeX")
def test_latex_compiles_with_any_name_and_loses_no_row(tmp_path):
    for dataset in (SPECIAL_CHARACTERS, "[b]"):
        store_result(
            tmp_path,
            SPECIAL_CHARACTERS,
            correct=30,
            dataset=dataset,
            developed_on_dataset=True,
            label_picked_accuracy=9,
            dataset_size=99,
        )
        store_result(
            tmp_path, "*[c", correct=20, dataset=dataset, prompts="a {} ¿ ∑ \U0001f600 \u0301", dataset_size=99
        )
    for index in range(80):
        store_result(tmp_path, f"row{index}x", correct=30)
    leaderboard(tmp_path, output=tmp_path / "tables.tex", reported=True)
    paper = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\listoftables\input{tables}"
    (tmp_path / "paper.tex").write_text(paper + r"\end{document}")
    # The second pass typesets the list of tables from the captions of the first pass.
    for _ in range(2):
        process = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True)
        log = process.stdout.decode(errors="replace")
        assert (process.returncode, "Overfull" in log, "Float too large" in log) == (0, False, False), log
    text = subprocess.check_output(["pdftotext", "-raw", tmp_path / "paper.pdf", "-"]).decode()
    assert len(set(re.findall(r"row\d+x", text))) == 80
    assert all(part in "".join(text.split()) for part in ("&<i>|", "</script><!--$5%#{x}", "λ[U+732B]--*", "*[c"))


def test_chart_values_match_the_predictions(tmp_path):
    results = [
        store_result(tmp_path, "zeroshot", correct=12),
        store_result(tmp_path, "a", [*range(27), 30, 31, 32], queries={"images": 240}),
    ]
    (ranking,) = rank_results(results)
    charts = {chart.name: chart.series[0] for chart in build_ranking_charts(ranking, compute_gains([ranking], None))}
    assert (charts["reliability"].x, charts["reliability"].y) == ([55, 95], [10, 90])
    assert (charts["accuracy-by-time"].x, charts["accuracy-by-queries"].x) == ([0.1], [4])
    row = read_leaderboard_records(results)[0]
    assert [*charts["gains"].x, *charts["gains"].x_interval] == [
        round(float(row[name]), 2) for name in ("gain", "gain_low", "gain_high")
    ]
    csv_text = (results[1].folder / "predictions.csv").read_text("utf-8")
    is_correct = [label == prediction for label, prediction in re.findall(r'",(\d),(\d),', csv_text)]
    assert charts["stream"].y == [round(100 * sum(is_correct[:length]) / length, 2) for length in charts["stream"].x]
    assert charts["stream"].x[-1] == 60


def test_brackets_in_an_option_are_not_treated_as_a_version(tmp_path):
    results = [store_result(tmp_path, "a", correct=30, options={"text": text}) for text in ("x [1]", "x [2]")]
    (chart,) = build_method_charts(rank_results(results), {})
    assert (chart.name, [series.x for series in chart.series]) == ("a-accuracy-by-text", [["x [1]", "x [2]"]])


def test_latex_marks_only_subset_columns(tmp_path):
    store_result(tmp_path, "a", correct=30, dataset="x", subset_seed=0, dataset_size=99)
    store_result(tmp_path, "a", correct=30, dataset="y")
    assert re.findall(r"shortstack\[r\]{(\w+)", leaderboard(tmp_path, format="latex")) == ["x"]


@pytest.mark.filterwarnings("ignore:Glyph")
def test_plots_are_written_despite_a_damaged_curves_file(cli, tmp_path, caplog):
    store_result(tmp_path / "results", "zeroshot", correct=12)
    directory = store_result(tmp_path / "results", f"_{SPECIAL_CHARACTERS}", correct=30, seconds=6000).folder
    (directory / "curves.json").write_text("{")
    paths = plot(tmp_path / "results", output=tmp_path / "png")
    assert [path.name.split("-animals")[0] for path in paths] == ["gains", "accuracy-by-time", "reliability", "stream"]
    assert {Image.open(path).format for path in paths} == {"PNG"}
    assert "curves.json" in caplog.text
    (path,) = cli("plot", "--kind", "gains", "--format", "pdf").stdout.split()
    assert (tmp_path / path).read_bytes().startswith(b"%PDF")
    assert "Did you mean gains" in cli("plot", "--kind", "gain").stderr


def test_peak_memory_is_marked_if_every_seed_used_the_cache(tmp_path):
    store_result(tmp_path, "a", correct=30, peak_memory_bytes=10**9, reused_seconds=5)
    assert all(text in leaderboard(tmp_path) for text in ("1.00*", "exclude the encoder"))
    assert read_leaderboard_records(tmp_path)[0]["peak_memory_from_cache"] == "True"
    store_result(tmp_path, "a", correct=30, peak_memory_bytes=2 * 10**9, seed=1)
    assert "*" not in leaderboard(tmp_path)
