"""The results in leaderboard/ pass verification, and match their configurations and the manual's figures."""

from pathlib import Path
from statistics import fmean

import pytest

import tta_bench
from tta_bench.report.sources import collect_results
from tta_bench.results.predictions import read_curves
from tta_bench.results.schema import format_method_label

ROOT = Path(__file__).parents[2]
LEADERBOARD_DIRECTORY = ROOT / "leaderboard"
RESULTS_DIRECTORY = LEADERBOARD_DIRECTORY / "results"
TABLE_FILENAMES = ["tables.md", "tables.csv", "tables.json", "tables.tex", "index.html"]


def test_every_result_matches_its_predictions():
    verification = tta_bench.verify(RESULTS_DIRECTORY)
    assert not verification.problems
    assert len(verification.passed) == len(list(RESULTS_DIRECTORY.glob("*/*")))


def test_published_tables_are_up_to_date(tmp_path):
    tta_bench.leaderboard(RESULTS_DIRECTORY, output=[tmp_path / name for name in TABLE_FILENAMES])
    stale_filenames = [
        name
        for name in TABLE_FILENAMES
        if (LEADERBOARD_DIRECTORY / name).read_text("utf-8") != (tmp_path / name).read_text("utf-8")
    ]
    assert not stale_filenames, "Regenerate the tables as described in leaderboard/README.md."


@pytest.mark.parametrize(
    "name",
    sorted({path.stem for path in [*RESULTS_DIRECTORY.iterdir(), *LEADERBOARD_DIRECTORY.glob("configs/*.yaml")]}),
)
def test_configuration_plans_exactly_its_stored_results(name, tmp_path):
    planned_runs = tta_bench.dry_run(config=LEADERBOARD_DIRECTORY / "configs" / f"{name}.yaml", data_root=tmp_path).runs
    assert sorted(
        (run.method, run.backbone, run.dataset, run.seed, run.images, run.queries) for run in planned_runs
    ) == sorted(
        (format_method_label(run.method, run.options), run.backbone, run.dataset, run.seed, run.n, run.queries.images)
        for run in collect_results([RESULTS_DIRECTORY / name])
    )


def test_readme_contains_overview_table():
    overview = (LEADERBOARD_DIRECTORY / "tables.md").read_text("utf-8").split("\n\n")[1]
    assert overview.startswith("| Method |")
    assert f"\n\n{overview}\n\n" in (ROOT / "README.md").read_text("utf-8")


def test_b2tpt_report_matches_stored_accuracies():
    page, results = (
        (ROOT / "docs" / "reports" / "b2tpt-accuracy.md").read_text("utf-8"),
        collect_results([RESULTS_DIRECTORY]),
    )
    zero_shot_accuracies = {run.identity.content: run.accuracy for run in results if run.method == "zeroshot"}
    search_runs = [run for run in results if run.label_picked_accuracy is not None]
    assert search_runs
    for run in search_runs:
        accuracies = zero_shot_accuracies[run.identity.content], run.accuracy, run.label_picked_accuracy
        cells = " | ".join(f"{accuracy:.2f}" for accuracy in accuracies)
        assert f"`{format_method_label(run.method, run.options)}` | {cells} |" in page
        # The released code weights all batches equally.
        assert f"{fmean(read_curves(run.folder).batch_label_picked_accuracy):.2f}" in page
