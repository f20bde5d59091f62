"""Versions of a method, and filtering a table's rows."""

import json
import re

import pytest
from stored_results import read_leaderboard_records, store_result

from tta_bench import UsageError, compare, leaderboard, plot


@pytest.fixture
def two_version_results_directory(tmp_path):
    """Return a directory with results of two versions of the method `mine`.

    The old version has a default run and an ablation. The new version has only a default run.
    """
    directory = tmp_path / "results"
    for dataset in ("animals", "plants"):
        store_result(directory, "zeroshot", correct=6, dataset=dataset)
    store_result(directory, "mine", correct=54, options={"weight": 2})
    store_result(directory, "mine", correct=30)
    store_result(directory, "mine", correct=12, source="edited", finished="2030")
    return directory


def test_every_row_of_an_edited_method_has_a_version_tag(two_version_results_directory):
    ablation_tag, old_tag, new_tag, zero_shot_tag = (
        row["method"].partition(" ")[2]
        for row in read_leaderboard_records(two_version_results_directory, datasets="animals")
    )
    assert ablation_tag == old_tag != new_tag
    assert (old_tag.endswith("latest]"), new_tag.endswith("latest]"), zero_shot_tag) == (False, True, "")
    assert "--latest keeps" in leaderboard(two_version_results_directory, format="markdown")


def test_latest_option_keeps_only_newest_code_version_and_omits_its_tag(two_version_results_directory):
    rows = read_leaderboard_records(two_version_results_directory, latest=True, methods="mine")
    assert [(row["method"], row["accuracy"], row["gain"]) for row in rows] == [("mine", "20.0", "10.0")]
    assert "--latest keeps" not in leaderboard(two_version_results_directory, format="markdown", latest=True)
    assert compare("zeroshot", "mine", two_version_results_directory, latest=True)[0].b.accuracy == 20


@pytest.mark.parametrize(
    ("filters", "accuracies"),
    [
        ({"methods": "mine"}, [50, 20]),
        ({"methods": ["mine:weight=2", "zeroshot"]}, [90, 10, 10]),
        ({"datasets": ["plants"]}, [10]),
    ],
)
def test_rows_are_filtered_by_method_and_dataset(two_version_results_directory, filters, accuracies):
    assert [
        float(row["accuracy"]) for row in read_leaderboard_records(two_version_results_directory, **filters)
    ] == accuracies


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"methods": "mien"}, "Unknown method 'mien'"),
        ({"datasets": "plant"}, "Did you mean plants"),
        ({"methods": "mine", "datasets": "plants"}, "Choices: zeroshot"),
    ],
)
def test_filter_without_a_match_is_rejected(two_version_results_directory, filters, message):
    with pytest.raises(UsageError, match=message):
        leaderboard(two_version_results_directory, **filters)


def test_row_of_older_code_is_never_tagged_latest(tmp_path):
    runs = [("2030", "a", "1", 1), ("2031", "a", "2", 2), ("2032", "b", "2", 3)]
    for finished, source, checkpoint_digest, correct_count in runs:
        files = {"checkpoint": checkpoint_digest}
        store_result(tmp_path, "m", correct_count, source=source, files=files, finished=finished)
    assert ["latest" in row["method"] for row in read_leaderboard_records(tmp_path)] == [True, False, False]


@pytest.mark.parametrize("methods", [None, "mine"])
@pytest.mark.parametrize("other_correct_count", [3, 30])
@pytest.mark.parametrize("overrides", [{"narrowed": True}, {"prompts": "cupl"}, {"limit": 50, "n": 50}])
def test_runs_with_mismatched_settings_are_not_averaged_at_any_rank_or_filter(
    tmp_path, overrides, other_correct_count, methods
):
    for dataset, dataset_overrides in [("x", overrides), ("y", {})]:
        common_fields = {
            "dataset": dataset,
            "subset_seed": 0,
            "dataset_size": 99,
            "few_classes": 2,
            "n": dataset_overrides.get("n", 60),
        }
        for result in (
            store_result(tmp_path, "mine", correct=12, **common_fields | dataset_overrides),
            store_result(tmp_path, "other", other_correct_count, **common_fields),
        ):
            (result.folder / "predictions.csv").unlink()
    averages = json.loads(leaderboard(tmp_path, format="json", methods=methods))["averages"]
    assert [average["method"] for average in averages] == (["other"] if "prompts" in overrides and not methods else [])


def test_commands_accept_filters(two_version_results_directory, cli, tmp_path):
    filters = ["-m", "mine", "-m", "zeroshot", "-d", "animals", "--latest"]
    exit_code, _, stderr = cli("leaderboard", *filters, "--output", "a.csv", "--output", "a.md")
    assert (exit_code, "Wrote a.csv, a.md" in stderr) == (0, True)
    assert len((tmp_path / "a.csv").read_text("utf-8").splitlines()) == 3
    assert cli("compare", "zeroshot", "mine", "--latest").exit_code == 0
    exit_code, plot_paths, _ = cli("plot", "--kind", "stream", "-d", "animals")
    assert exit_code == 0
    assert "animals" in plot_paths
    assert "plants" not in plot_paths
    (path,) = [
        path for path in cli("plot", "--format", "svg", "-m", "mine", "--latest").stdout.split() if "gains" in path
    ]
    assert re.findall("<!-- (mine.*) -->", (tmp_path / path).read_text("utf-8")) == ["mine"]


def test_plot_rejects_an_output_directory_with_a_file_suffix(two_version_results_directory, tmp_path):
    with pytest.raises(UsageError, match="--format"):
        plot(two_version_results_directory, output=tmp_path / "gains.pdf")


def test_latex_labels_are_unique(tmp_path):
    for dataset in ("a_b", "a&b"):
        store_result(tmp_path, "m", correct=6, dataset=dataset)
    assert re.findall(r"\\label{(.*)}", leaderboard(tmp_path, format="latex")) == [
        "tab:accuracy-by-dataset-vit-b-16-fp32",
        "tab:a-b-60-images-vit-b-16-fp32",
        "tab:a-b-60-images-vit-b-16-fp32:2",
    ]
