"""Shipped configurations, sweeps, dry runs, plots and results reported by papers."""

import json
import re
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest
from helpers import write_image
from PIL import Image

import tta_bench
from tta_baselines.common import diffusion
from tta_bench import Method, UsageError
from tta_bench.config.loading import list_shipped_configurations
from tta_bench.config.method_spec import MethodSpec
from tta_bench.data.card import load_registered_card
from tta_bench.data.dataset import open_dataset
from tta_bench.hashing import memoize
from tta_bench.registry import OPTIMIZERS
from tta_bench.report.method_charts import build_method_charts
from tta_bench.report.ranking import rank_results
from tta_bench.report.reported import load_reported_papers
from tta_bench.results.predictions import read_curves
from tta_bench.results.schema import Curves
from tta_bench.results.store import find_results

SMALL_METHOD = "b2tpt-fast:population=4,batch_size=4,text_dim=8,vision_dim=8"
EXPECTED_RUN_COUNTS = {"table2": 40, "table3": 80, "table4": 12, "figure2": 28, "optimizers": 14}
EXPECTED_RUN_COUNTS |= dict.fromkeys(["figure3a", "figure3b", "figure3c"], 6)
# Edits to table2 and table3 that shorten training and view generation.
SHORT_SCHEDULES = {
    'method: "coop:': 'method: "coop:epochs=2,',
    "method: cocoop,": 'method: "cocoop:epochs=1",',
    "difftpt]": '"difftpt:diffusion_steps=1"]',
}


@pytest.fixture
def stub_datasets(dataset_directory, tmp_path, monkeypatch):
    """Replace each dataset with a stub that has the same card, one test image, and 16 shots of three classes."""
    for index in range(48):
        write_image(tmp_path / "shots" / "abc"[index % 3] / f"{index}.png", 100 + index)

    def open_stub_dataset(name, root, split="test"):
        dataset = open_dataset(str(dataset_directory if split == "test" else tmp_path / "shots"), root)
        samples = dataset.samples[:1] if split == "test" else dataset.samples
        return replace(dataset, name=name, card=load_registered_card(name), samples=samples)

    for module in ("plan", "training"):
        monkeypatch.setattr(f"tta_bench.runs.{module}.open_dataset", open_stub_dataset)


@pytest.mark.parametrize("name", list_shipped_configurations())
def test_shipped_configuration_completes_with_planned_query_counts(
    name, cli, stub_datasets, tiny_vit, tmp_path, monkeypatch, request
):
    config_text = list_shipped_configurations()[name].read_text("utf-8")
    # B²TPT estimates its query count by running its optimizer, and the estimate is the same for every stub dataset.
    monkeypatch.setattr(MethodSpec, "estimate_query_count", memoize(MethodSpec.estimate_query_count))
    if name in ("table2", "table3"):
        monkeypatch.setattr(diffusion, "REPOSITORY", str(request.getfixturevalue("tiny_diffusion")))
        for original_text, replacement in SHORT_SCHEDULES.items():
            assert original_text in config_text
            config_text = config_text.replace(original_text, replacement)
    (config := tmp_path / "config.yaml").write_text(config_text, "utf-8")
    # These two sweeps run on one of their datasets, because table2 and table3 run B²TPT on every dataset.
    dataset = "caltech101" if name in ("figure2", "optimizers") else None
    # Drop the zero-shot runs on subsets: with one test image, they duplicate the runs on the whole dataset.
    planned_runs = [
        run
        for run in tta_bench.dry_run(datasets=dataset, config=config).runs
        if not (run.method == "zeroshot" and run.settings)
    ]
    dataset_flags = ["-d", dataset] if dataset else []
    exit_code, table, stderr = cli("run", "--config", config, *dataset_flags, "--backbone", tiny_vit, "--device", "cpu")
    assert exit_code == 0, stderr
    results = find_results([tmp_path / "results" / name]).values()
    assert sorted(run.queries for run in planned_runs) == sorted(result.queries.images for result in results)
    assert "Label-picked" in table
    if name in ("table2", "table3"):
        assert {result.method for result in results} == {
            "zeroshot",
            "coop",
            "cocoop",
            "tpt",
            "difftpt",
            "ctpt",
            "b2tpt",
        }
        assert "(supervised: 16-shot imagenet)" in table
        assert ("OOD average" in table) == (name == "table2")
    else:
        plots = {path.name: Image.open(path).size for path in (tmp_path / "results" / name / "plots").iterdir()}
        assert "b2tpt-loss.png" in plots
        assert sum(plot.startswith("b2tpt-accuracy-by-") for plot in plots) == 1


@pytest.mark.parametrize("name", list_shipped_configurations())
def test_dry_run_needs_no_data_and_writes_nothing(name, cli, tmp_path):
    exit_code, output, _ = cli("run", "--config", name, "--dry-run", "--data-root", "nowhere")
    assert exit_code == 0
    assert output.startswith(f"Runs: {EXPECTED_RUN_COUNTS[name]}.")
    assert "is not ready in nowhere" in output
    assert ("First trains coop on 16 shots of imagenet" in output) == (name in ("table2", "table3"))
    assert not list(tmp_path.iterdir())
    if name == "table2":
        rows = [line.split() for line in output.splitlines()]
        assert ["b2tpt", "default", "ViT-B/16", "imagenet", "0", "50,000", "6,050,000"] in rows
        assert ["difftpt", "default", "ViT-B/16", "imagenet-r", "(limit=1000)", "0", "1,000", "128,000"] in rows


def test_dry_run_query_counts_match_actual_runs(run, dataset_directory):
    sweep = {"optimizer": OPTIMIZERS.names(), "pseudo-labels": ["coc", "zeroshot"]}
    estimates = [
        planned_run.queries for planned_run in tta_bench.dry_run(SMALL_METHOD, dataset_directory, sweep=sweep).runs
    ]
    assert estimates == [result.queries.images for result in run(SMALL_METHOD, sweep=sweep)]
    assert len(set(estimates)) > 3


def test_dry_run_query_count_is_none_without_an_estimate():
    class NoEstimateMethod(Method):
        def predict(self, batch):
            raise AssertionError

    assert tta_bench.dry_run(NoEstimateMethod).runs[0].queries is None


def test_sweep_applies_each_option_only_to_methods_that_have_it(run):
    sweep = {"text_dim+vision_dim": [2, 3], "template": ["single", "a {}"], "views": 2}
    results = run(["zeroshot", "tpt", "b2tpt-fast:population=4"], sweep=sweep, template="ensemble")
    option_names = ["text_dim", "vision_dim", "views"]
    actual = [(result.method, result.prompts, *map(result.options.get, option_names)) for result in results]
    options = [("zeroshot", None, None), ("tpt", None, 2), ("b2tpt-fast", 2, None), ("b2tpt-fast", 3, None)]
    assert actual == [
        (name, template, dim, dim, views) for template in sweep["template"] for name, dim, views in options
    ]


@pytest.mark.parametrize("keys", [("batch-size", "batch_size"), ("text_dim+vision_dim", "text_dim + vision_dim")])
def test_sweep_keys_that_normalize_to_the_same_name_are_rejected(keys):
    first_key, second_key = keys
    with pytest.raises(UsageError, match=re.escape(f"{first_key!r} and {second_key!r} name the same option")):
        tta_bench.dry_run("b2tpt", sweep={first_key: [2], second_key: [4]})


def test_sweep_over_the_point_limit_is_rejected():
    with pytest.raises(UsageError, match="1,000,000 combinations"):
        tta_bench.dry_run("b2tpt", sweep={"population": range(1000), "iterations": range(1000)})


def test_configuration_trains_once_and_rejects_stale_checkpoint(run, dataset_directory, tmp_path):
    output = tmp_path / "a.safetensors"

    def train_and_run(method, epochs):
        entry = {"method": f"coop:epochs={epochs}", "dataset": dataset_directory, "shots": 1, "output": output}
        return run(method, train=[entry], skip_trained=True, out=tmp_path / "out")

    train_and_run("zeroshot", 1)
    assert not output.exists()
    first_results, modified_ns = train_and_run(f"coop:checkpoint={output}", 1), output.stat().st_mtime_ns
    assert train_and_run(f"coop:checkpoint={output}", 1) == first_results
    with pytest.raises(UsageError, match="trained with other settings"):
        train_and_run(f"coop:checkpoint={output}", 2)
    for index, path in enumerate(dataset_directory.rglob("*.png")):
        write_image(path, 70 + index)
    with pytest.raises(UsageError, match="or images"):
        train_and_run(f"coop:checkpoint={output}", 1)
    assert output.stat().st_mtime_ns == modified_ns


def test_training_is_skipped_for_invalid_command_and_for_generate(run, dataset_directory, tiny_resnet, tmp_path):
    entry = {"method": "coop:epochs=1", "dataset": dataset_directory, "shots": 1, "output": tmp_path / "a.safetensors"}
    methods, settings = [f"coop:checkpoint={entry['output']}", "b2tpt"], {"train": [entry], "backbone": tiny_resnet}
    with pytest.raises(UsageError, match="has no ViT"):
        run(methods, **settings)
    with pytest.raises(UsageError, match="nothing to generate"):
        tta_bench.generate(methods[:1], dataset_directory, **settings)
    assert not entry["output"].exists()


def test_method_argument_keeps_options_and_limit_of_matching_configuration_entries():
    def plan_runs(*methods, config="table3"):
        runs = tta_bench.dry_run(methods, "eurosat", config=config, data_root="nowhere").runs
        return [(run.method.partition("/")[0], run.images) for run in runs]

    assert plan_runs("zeroshot", "difftpt") == [("zeroshot", 8100), ("zeroshot", 1000), ("difftpt", 1000)]
    assert plan_runs("coop", "b2tpt-fast") == [("coop:checkpoint=checkpoints", 8100), ("b2tpt-fast", 8100)]
    assert plan_runs("b2tpt:iterations=2", config="figure2") == [("b2tpt:iterations=2", 8100)]


def test_dry_run_expands_and_validates_settings():
    sweep = {"precision": ["fp32", "bf16"], "subset_seed": [0, 1]}
    assert len(tta_bench.dry_run("tpt", limit=6, sweep=sweep).runs) == 4
    for invalid_settings in [
        {"backbone": "x"},
        {"template": "x"},
        {"precision": "x"},
        {"prompts": "x"},
        {"sweep": {"seed": 1}},
    ]:
        with pytest.raises(UsageError):
            tta_bench.dry_run("tpt", **invalid_settings)


def test_charts_plot_stored_metrics(run, tmp_path):
    run(["zeroshot", SMALL_METHOD], sweep={"iterations": [10, 2]}, seeds=[0, 1], out=tmp_path)
    results = find_results([tmp_path])
    curves = {result.identity.run_id: read_curves(path) for path, result in results.items() if result.batch_size}
    charts = {chart.name: chart for chart in build_method_charts(rank_results(list(results.values())), curves)}

    def select_results(iterations):
        return [result for result in results.values() if result.options.get("iterations") == iterations]

    ((accuracy_series, label_picked_series, baseline),) = charts["b2tpt-fast-accuracy-by-iterations"].panels.values()
    assert (accuracy_series.x, accuracy_series.y) == (
        [2, 10],
        [fmean(result.accuracy for result in select_results(iteration_count)) for iteration_count in (2, 10)],
    )
    assert (label_picked_series.kind, label_picked_series.y[0]) == (
        "diagnostic",
        fmean(result.label_picked_accuracy for result in select_results(2)),
    )
    assert (baseline.label, baseline.y) == ("zeroshot", [select_results(None)[0].accuracy])
    ((short_series, long_series),) = charts["b2tpt-fast-loss"].panels.values()
    assert (short_series.label, len(short_series.y), len(long_series.y)) == ("iterations=2", 3 * 2, 3 * 10)
    assert short_series.y[-1] == fmean(curves[result.identity.run_id].loss[-1] for result in select_results(2))
    for result in select_results(2):
        batch_accuracies = curves[result.identity.run_id].batch_accuracy
        assert fmean(batch_accuracies, weights=[4, 4, 1]) == pytest.approx(result.accuracy, abs=1e-3)


def test_long_loss_curve_is_averaged_over_complete_batches(run):
    (result,) = run(SMALL_METHOD)
    curves = Curves(batch_accuracy=[0] * 159, loss=[3, 3, 3, 1] * 159)
    charts = build_method_charts(rank_results([result]), {result.identity.run_id: curves})
    (((loss,),),) = [chart.panels.values() for chart in charts if chart.y_label == "Loss"]
    assert (loss.x, loss.y) == ([*range(8, 636, 8), 636], [2.5] * 80)


def test_plot_renders_string_values_literally(cli, run, tmp_path):
    run("zeroshot", sweep={"template": ["$\\frac{} $", "a {}"]}, out=tmp_path / "results")
    assert cli("plot", "--format", "svg").stdout.split() == [str(Path("plots/zeroshot-accuracy-by-prompts.svg"))]
    assert "$\\frac{} $" in (tmp_path / "plots" / "zeroshot-accuracy-by-prompts.svg").read_text()
    run("zeroshot", out=tmp_path / "single")
    assert "no option that varies" in cli("plot", "single").stderr


def test_paper_averages_match_their_rows_and_are_printed_after_measured_results(cli, run, tmp_path):
    for table in (table for paper in load_reported_papers() for table in paper.tables):
        average_index = table.columns.index("Average")
        for method, row in table.rows.items():
            assert len(row) == len(table.columns)
            mean = fmean(row[:average_index])
            assert abs(mean - row[average_index]) < 0.01 or f"{mean:.2f}" in json.dumps(table.caveats), method
    page_path = Path(__file__).parents[2] / "leaderboard" / "reported.md"
    assert cli("leaderboard", "--reported", "--format", "markdown").stdout == page_path.read_text("utf-8")
    run("zeroshot", out=tmp_path / "results")
    measured_output, combined_output = cli("leaderboard").stdout, cli("leaderboard", "--reported").stdout
    assert combined_output.removeprefix(measured_output).startswith("\nReported by the B²TPT paper, not measured here")
    assert cli("leaderboard", "--reported", "--format", "csv").exit_code == 2
