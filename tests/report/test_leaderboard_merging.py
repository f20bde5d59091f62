"""Which stored results appear in the tables, and which of them are averaged."""

import json

import pytest
from stored_results import edit_json_file, read_leaderboard_records, store_result

from tta_bench import UsageError, leaderboard
from tta_bench.results.store import read_result

DEEPLY_NESTED_LIST = json.loads("[" * 400 + "]" * 400)


def read_averages(*sources):
    return json.loads(leaderboard(*sources, format="json"))["averages"]


def test_result_without_supervision_and_generation_fields_is_read(tmp_path):
    result = store_result(tmp_path, "a", correct=30)
    path = result.folder / "result.json"
    path.write_text(result.model_dump_json(exclude={"supervision", "generated_views", "generation_seconds"}))
    assert read_result(path) == result


@pytest.mark.parametrize(
    "damage",
    [
        {"accuracy": 99},
        {"queries": {"images": 10**400}},
        {"queries": {"images": -1}},
        {"peak_memory_bytes": 10**400},
        {"generated_views": 10**400},
        {"seconds": 1e308},
        {"reused_seconds": -1},
        {"label_picked_accuracy": 250},
        {"options": {"a": DEEPLY_NESTED_LIST}},
        {"options": {"a": "\ud800"}},
        "deep identity",
        "deep file",
        "empty predictions",
    ],
)
def test_damaged_result_is_logged_and_skipped(tmp_path, caplog, damage):
    store_result(tmp_path, "valid", correct=30)
    result = store_result(tmp_path, "damaged", correct=30)
    path = result.folder / "result.json"
    if damage == "deep file":
        path.write_text("[" * 100_000)
    elif damage == "deep identity":
        edit_json_file(path, identity=result.identity.model_dump() | {"config": {"a": DEEPLY_NESTED_LIST}})
    elif damage == "empty predictions":
        path.with_name("predictions.csv").write_text("")
    else:
        edit_json_file(path, **damage)
    assert [row["method"] for row in read_leaderboard_records(tmp_path)] == ["valid"]
    assert result.folder.name in caplog.text
    with pytest.raises(UsageError):
        read_leaderboard_records(result.folder)


def test_damaged_later_copy_does_not_replace_a_valid_one(tmp_path):
    store_result(tmp_path, "zeroshot", correct=30)
    store_result(tmp_path / "here", "a", correct=40)
    (store_result(tmp_path / "there", "a", correct=40, finished="2030").folder / "predictions.csv").write_text("")
    assert read_leaderboard_records(tmp_path)[0]["gain_low"]


def test_duplicate_seed_is_counted_once(tmp_path):
    for uneven in (None, (None, None), (0, 0)):
        store_result(tmp_path, "a", correct=30, uneven=uneven)
    assert [row["seeds"] for row in read_leaderboard_records(tmp_path)] == ["1"]


def test_model_label_uses_the_most_common_backbone_name(tmp_path, caplog):
    *_, outlier_result = (
        store_result(tmp_path, method, correct=30, backbone="RN50" if method == "c" else "ViT-B/16") for method in "abc"
    )
    assert {row["model"] for row in read_leaderboard_records(tmp_path)} == {"ViT-B/16, fp32"}
    assert outlier_result.folder.name in caplog.text


@pytest.mark.parametrize(
    ("first_settings", "second_settings", "is_averaged"),
    [
        ({}, {}, True),
        ({}, {"subset_seed": 11}, False),
        ({}, {"n": 50}, False),
        ({}, {"subset_seed": None}, False),
        ({"subset_seed": None}, {"subset_seed": None}, False),
        ({}, {"subset_seed": None, "n": 50, "dataset_size": 50}, True),
        ({}, {"subset_seed": None, "n": 70, "dataset_size": 70}, False),
        ({"few_classes": 2}, {"few_classes": 2, "n": 50}, True),
        ({"few_classes": 2}, {"few_classes": 2, "subset_seed": 11}, False),
        ({"few_classes": 2, "limit": 60}, {"few_classes": 2, "n": 50}, True),
        ({"few_classes": 2, "limit": 60}, {"few_classes": 2, "n": 50, "limit": 50}, False),
        ({"few_classes": 2}, {"few_classes": 2, "n": 50, "limit": 50}, False),
        ({}, {"narrowed": True}, False),
    ],
)
def test_only_comparable_subsets_are_averaged(tmp_path, first_settings, second_settings, is_averaged):
    for dataset, settings in [("x", first_settings), ("a", second_settings)]:
        result = store_result(
            tmp_path, "m", correct=30, dataset=dataset, **{"subset_seed": 4, "dataset_size": 99} | settings
        )
        (result.folder / "predictions.csv").unlink()
    assert [average["subset"] for average in read_averages(tmp_path)] == ([True] if is_averaged else [])


@pytest.mark.parametrize(
    ("other_methods", "is_averaged"),
    [
        ([], True),
        (["b single ensemble"], True),
        (["b learned learned"], True),
        (["b single ensemble", "c own own", "d single"], True),
        (["b single ensemble", "b cupl cupl"], False),
        (["b single ensemble", "c single single"], False),
        (["b single single"], False),
        (["b cupl cupl"], False),
        (["b single single", "b ensemble ensemble"], False),
        (["b single single", "c single"], False),
    ],
)
def test_row_mixes_prompts_only_if_all_methods_use_same_prompts_per_dataset(tmp_path, other_methods, is_averaged):
    for method, *prompts in map(str.split, ["a single ensemble", *other_methods]):
        for dataset, name in zip("xy", prompts, strict=False):
            store_result(tmp_path, method, correct=30, dataset=dataset, prompts=name)
    assert any(average["method"] == "a" for average in read_averages(tmp_path)) == is_averaged


def test_overview_shows_conditions_and_warns_of_few_seeds(tmp_path):
    online_fields = {"protocol": "online", "batch_size": 8}
    results = [
        store_result(tmp_path, "a", correct=30, dataset=name, seed=seed, **online_fields)
        for name in "xy"
        for seed in range(3)
    ]
    assert "Caution" not in leaderboard(results)
    overview, two_seed_table, three_seed_table = leaderboard(results[1:], format="markdown").split("###")[1:]
    assert "| logits | online, batch 8 | 2 / 3 |" in overview
    assert "| 3 / 2 |" in leaderboard(results[:-1], format="markdown")
    assert ["Caution" in table for table in (overview, two_seed_table, three_seed_table)] == [True, True, False]
