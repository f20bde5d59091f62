import json
import shutil

import pytest
from markdown_it import MarkdownIt
from stored_results import read_leaderboard_records

from tta_bench import UsageError, leaderboard


@pytest.fixture
def create_result(run):
    """Return a function that copies a real result and overrides its fields and identity."""
    (base_result,) = run("zeroshot")

    def create_modified_result(method, accuracy, **changes):
        changes["method"] = method
        identity = {name: value for name, value in changes.items() if name in type(base_result.identity).model_fields}
        fields = {name: value for name, value in changes.items() if name in type(base_result).model_fields}
        return base_result.model_copy(
            update=fields
            | {"folder": None, "accuracy": accuracy, "identity": base_result.identity.model_copy(update=identity)}
        )

    return create_modified_result


def test_seeds_are_averaged_and_ties_share_a_rank(create_result):
    rows = read_leaderboard_records(
        create_result("a", 10), create_result("b", 40), create_result("b", 60, seed=1), create_result("c", 50)
    )
    assert [(row["rank"], row["method"], row["seeds"], row["accuracy_std"]) for row in rows] == [
        ("1", "b", "2", "14.1421"),
        ("1", "c", "1", ""),
        ("3", "a", "1", ""),
    ]


@pytest.mark.parametrize(
    "difference",
    [{"weights": "other"}, {"precision": "fp16"}, {"content": "other"}, {"class_names": "x"}, {"n": 4}],
)
def test_runs_with_different_data_or_model_are_ranked_separately(create_result, difference):
    rows = read_leaderboard_records(create_result("a", 10), create_result("a", 90, seed=1, **difference))
    assert [(row["rank"], row["seeds"]) for row in rows] == [("1", "1"), ("1", "1")]
    assert len({(row["dataset"], row["model"]) for row in rows}) == 2


@pytest.mark.parametrize("difference", [{"source": "edited"}, {"files": {"a": "b"}}, {"engine_version": 0}])
def test_versions_of_a_method_are_not_averaged(create_result, difference):
    rows = read_leaderboard_records(create_result("a", 10), create_result("a", 90, seed=1, **difference))
    assert len({row["method"] for row in rows}) == 2


def test_label_picked_accuracy_is_in_a_separate_unranked_table(create_result):
    results = create_result("label-free", 50), create_result("searching", 40, label_picked_accuracy=99.0)
    for format in ("terminal", "markdown"):
        ranking, diagnostic = leaderboard(results, format=format).split("Diagnostic")
        assert ranking.index("label-free") < ranking.index("searching")
        assert "99.00" not in ranking
        assert "99.00" in diagnostic
        assert "never ranked" in diagnostic


def test_overview_averages_only_methods_with_results_on_every_dataset(create_result):
    text = leaderboard(
        create_result("a", 10), create_result("a", 30, dataset="birds"), create_result("b", 90), format="markdown"
    )
    assert "| a | 10.00 | 30.00 | 20.00 | single | logits | episodic | 1 |\n| b | 90.00 | - | - |" in text


def test_seconds_per_image_includes_reused_seconds(create_result):
    assert (
        read_leaderboard_records(create_result("a", 1, seconds=1.0, reused_seconds=17.0))[0]["seconds_per_image"]
        == "2.0"
    )


def test_special_characters_in_names_are_escaped(create_result):
    name = "=a|b <i>[red]*x*_y_ &amp; \\"
    special_result = create_result(name, 10, dataset="@d\n# e\x1b[2J")
    assert read_leaderboard_records(special_result)[0]["method"] == f"'{name}"
    assert name in leaderboard(special_result)
    assert "\x1b" not in leaderboard(special_result)
    cells = [
        token.children for token in MarkdownIt().enable("table").parse(leaderboard(special_result, format="markdown"))
    ]
    assert [("text", name)] in [[(child.type, child.content) for child in cell] for cell in cells if cell]


def test_directories_are_merged_and_invalid_files_are_skipped(run, tmp_path, caplog):
    run("zeroshot", out=tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    stored_fields = json.loads(next((tmp_path / "a").rglob("result.json")).read_text())
    for name, text in [
        ("truncated", "{"),
        ("foreign", "{}"),
        ("newer", json.dumps(stored_fields | {"format_version": 99})),
    ]:
        (tmp_path / "b" / name).mkdir()
        (tmp_path / "b" / name / "result.json").write_text(text)
    assert [row["seeds"] for row in read_leaderboard_records(tmp_path / "a", tmp_path / "b")] == ["1"]
    assert caplog.text.count("Skipped") == 3
    assert all(text in caplog.text for text in ("truncated", "is not a tta-bench result", "newer than this"))


def test_output_suffix_selects_the_format(create_result, tmp_path):
    leaderboard(create_result("a", 10), output=tmp_path / "new" / "table.MD")
    assert (tmp_path / "new" / "table.MD").read_text().startswith("### animals (9 images)")
    with pytest.raises(UsageError, match="Pass --format"):
        leaderboard(create_result("a", 10), output=tmp_path / "table.pdf")


def test_no_output_is_written_if_one_path_is_invalid(create_result, tmp_path):
    results, paths = [create_result("a", 10)], [tmp_path / "table.tex", tmp_path / "table.csv"]
    with pytest.raises(UsageError, match="Pass --format"):
        leaderboard(results, output=[*paths, tmp_path / "table.pdf"])
    assert not any(path.exists() for path in paths)
    leaderboard(results, output=paths)
    assert [path.read_text("utf-8") for path in paths] == [
        leaderboard(results, format=name) for name in ("latex", "csv")
    ]


def test_default_prompts_of_different_datasets_share_a_row_and_an_average(run, dataset_directory):
    results = run("zeroshot", [dataset_directory, "digits"], limit=2)
    overview = leaderboard(results, format="markdown").split("###")[1]
    (row,) = overview.strip().splitlines()[4:]
    assert overview.index("animals") < overview.index("digits")
    assert "single / dataset" in row
    assert '"prompts": "single / dataset"' in leaderboard(results, format="json")
    assert " - " not in row


def test_imagenet_shifts_have_a_separate_average_and_subsets_have_a_separate_overview(create_result):
    datasets = {"plain": (10, []), "a": (20, ["imagenet-shift"]), "b": (60, ["imagenet-shift"])}
    full_results = [
        create_result("m", accuracy, dataset=name, tags=tags) for name, (accuracy, tags) in datasets.items()
    ]
    subset_results = [create_result("n", 5, dataset=name, n=4, subset_seed=0, content="part") for name in datasets]
    text = leaderboard(full_results, subset_results, format="markdown")
    assert "| m | 20.00 | 60.00 | 10.00 | 30.00 | 40.00 | single |" in text
    assert "| n | 5.00 | 5.00 | 5.00 | 5.00 | single |" in text
