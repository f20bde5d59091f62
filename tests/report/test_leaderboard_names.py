"""Selecting rows by the names that `run` takes, and rows whose queries were not counted."""

import json

import pytest
from stored_results import IMAGE_COUNT, read_leaderboard_records, store_result

from tta_bench import UsageError, compare, leaderboard, plot

DEFAULT_OPTIONS = {"alpha": 2.0, "step_size": 0.1, "steps": 1, "augmix": False, "mode": "1"}
CHANGED_OPTIONS = {"alpha": 20.0, "step_size": 0.001, "augmix": True}


@pytest.fixture
def results(tmp_path):
    return [
        store_result(tmp_path, "X", correct=12, config=DEFAULT_OPTIONS),
        store_result(tmp_path, "X", correct=24, options={"alpha": 20.0}, config=DEFAULT_OPTIONS | {"alpha": 20.0}),
        store_result(tmp_path, "X", correct=36, options=CHANGED_OPTIONS, config=DEFAULT_OPTIONS | CHANGED_OPTIONS),
        store_result(tmp_path, "Y", correct=48, options={"checkpoint": "runs/a.pth"}, config={}, prompts="ensemble"),
    ]


@pytest.mark.parametrize(
    ("name", "expected_accuracy"),
    [
        ("X", 20),
        ("X:alpha=2,augmix=no", 20),
        ("dir/x.py:X", 20),
        ("X:alpha=20", 40),
        (" X : alpha = 2e1 , steps=1.0", 40),
        ("X:alpha=20,mode=1@single", 40),
        ("X:alpha=20,template=single", 40),
        (r"C:\dir\x.py:X:alpha=20", 40),
        ("X:augmix=True,step-size=1e-3,alpha=20", 60),
        ("X:alpha=20.0,step_size=0.001,augmix=1", 60),
        ("Y:checkpoint=./runs//a.pth,template=ensemble", 80),
        ("y.py:Y", 80),
    ],
)
def test_equivalent_method_specs_select_the_same_row(results, tmp_path, name, expected_accuracy):
    assert [float(row["accuracy"]) for row in read_leaderboard_records(results, methods=name)] == [expected_accuracy]
    assert compare("X", name, tmp_path)[0].b.accuracy == expected_accuracy


@pytest.mark.parametrize(
    "name", ["X:alpha=21", "X:augmix=true", "X:alpha=20,beta=1", "X:mode=1.0", "X:alpha", "X:template=ensemble"]
)
def test_method_spec_with_unmatched_options_is_rejected(results, name):
    with pytest.raises(UsageError, match="Unknown method"):
        leaderboard(results, methods=name)


def test_baseline_and_plot_accept_equivalent_method_specs(results, tmp_path):
    assert [row["gain"] for row in read_leaderboard_records(results, baseline="X:alpha=20", methods="X")] == ["-20.0"]
    assert plot(results, output=tmp_path / "plots", methods="X:alpha=20", kinds="stream")


def test_dataset_is_selected_by_its_path_or_suite(tmp_path):
    (tmp_path / "animals").mkdir()
    results = [
        store_result(tmp_path / "out", "a", correct=9, dataset=name) for name in ("animals", "eurosat", "imagenet-a")
    ]
    for name, expected in [(f"{tmp_path}/animals/", "animals"), ("cross-dataset", "eurosat")]:
        assert [row["dataset_name"] for row in read_leaderboard_records(results, datasets=name)] == [expected]


def test_method_and_dataset_filters_apply_to_reported_results(tmp_path):
    def select_tables(**names):
        document = json.loads(leaderboard(tmp_path, format="json", reported=True, **names))
        return [(table["columns"], table["rows"]) for paper in document["reported"] for table in paper["tables"]]

    store_result(tmp_path, "zeroshot", correct=9)
    assert select_tables(methods=["zeroshot", "ctpt"], datasets="eurosat") == [
        (["eurosat"], {"CLIP": [42.01], "C-TPT": [48.7]})
    ]
    assert [columns[-1] for columns, _ in select_tables(methods="tpt")] == ["OOD average", "Average"]
    assert select_tables(datasets="animals") == []
    with pytest.raises(UsageError, match="Unknown method"):
        select_tables(methods="tpx")


@pytest.mark.parametrize(
    ("access", "query_count", "expected"),
    [
        ("weights", 0, ""),
        ("weights", IMAGE_COUNT - 1, ""),
        ("logits", 0, ""),
        ("weights", IMAGE_COUNT, "1.0"),
        ("logits", 30, "0.5"),
    ],
)
def test_queries_per_image_is_unknown_if_too_few_queries_were_counted(tmp_path, access, query_count, expected):
    store_result(tmp_path, "a", correct=30, access=access, queries={"images": query_count})
    for index in (2, 3):
        store_result(tmp_path, f"b{index}", index, queries={"images": index * IMAGE_COUNT})
    assert read_leaderboard_records(tmp_path)[0]["queries_per_image"] == expected
    assert ("unknown" in leaderboard(tmp_path)) == (not expected)
    page = leaderboard(tmp_path, format="html")
    (ranking,) = json.loads(page.partition('type="application/json">')[2].partition("</script>")[0])
    (chart,) = [chart for chart in ranking["charts"] if chart["name"] == "accuracy-by-queries"]
    assert [series["row"] for series in chart["series"]] == ([0, 1, 2] if expected else [1, 2])
