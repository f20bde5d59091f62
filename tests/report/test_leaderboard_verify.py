import shutil

import pytest
from stored_results import edit_json_file, store_result

from tta_bench import verify


def test_unmodified_results_pass_verification(run):
    verification = verify(run(["zeroshot", "tda", "tpt:views=16", "b2tpt-fast:population=4,iterations=1,batch_size=4"]))
    assert (len(verification.passed), verification.problems) == (4, [])


@pytest.mark.parametrize(
    ("edited_fields", "message"),
    [
        ({"accuracy": 50.01}, "gives accuracy 50.0000"),
        ({"balanced_accuracy": 51}, "balanced_accuracy 50.0000"),
        ({"ece": 1}, "ece"),
        ({"label_picked_accuracy": 75}, "label_picked_accuracy 80.0000"),
        ({"n": 59}, "60 rows"),
        ({"dataset_size": 59}, "more images"),
        ({"seed": 3}, "its seed"),
        ({"class_names": ["x", "y", "z"]}, "class names"),
        ({"class_names": ["x", "y"]}, "out of range"),
        ({"format_version": 99}, "newer"),
    ],
)
def test_incorrect_field_is_reported_and_excluded(cli, tmp_path, edited_fields, message):
    store_result(tmp_path / "results", "unedited", correct=20)
    online_fields = {"batch_size": 40, "label_picked_accuracy": 80}
    path = (
        store_result(
            tmp_path / "results", "tampered", correct=30, batch_label_picked_accuracy=[90, 60], **online_fields
        ).folder
        / "result.json"
    )
    exit_code, _, stderr = cli("leaderboard", "--verify")
    assert (exit_code, stderr) == (0, "Verified 2 of 2 results.\n")
    edit_json_file(path, **edited_fields)
    exit_code, table, stderr = cli("leaderboard", "--verify")
    assert (exit_code, "unedited" in table, "tampered" in table) == (1, True, False)
    assert all(text in stderr for text in (path.parent.name, message, "Verified 1 of 2"))


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ('""3""', '""6""', "more than once"),
        ("0.95", "nan", "between 0 and 1"),
        (",0,0,", ",0,", "damaged"),
        ("label,prediction", "prediction,label", "first line"),
    ],
)
def test_edited_predictions_are_detected(tmp_path, old_text, new_text, message):
    *unedited_results, edited_result = (store_result(tmp_path, method, correct=60) for method in "abc")
    path = edited_result.folder / "predictions.csv"
    path.write_text(path.read_text("utf-8").replace(old_text, new_text, 1), "utf-8")
    verification = verify(tmp_path)
    (problem,) = verification.problems
    assert (verification.passed, message in problem, edited_result.folder.name in problem) == (
        unedited_results,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("stored_fields", "edited_fields", "message"),
    [
        ({"subset_seed": 0, "dataset_size": 99}, {"dataset_size": 60}, "that of a subset"),
        ({"options": {"steps": 4}}, {"options": {"steps": 1}}, "option steps"),
        ({"options": {"a": {"b": 1}}, "config": {"a": {"b": 1, "c": 2}}}, {"options": {"a": {"c": 1}}}, "option a"),
        ({"options": {"file": "x"}, "config": {}, "files": {"m.file": "d"}}, {"options": {"y": 1}}, "option y"),
        ({"options": {"preset": "per-dataset"}}, {"options": {}}, "preset"),
        ({"few_classes": 3, "uneven": (3, None)}, {"few_classes": None}, "few_classes"),
    ],
)
def test_fields_must_match_the_identity(tmp_path, stored_fields, edited_fields, message):
    directory = store_result(tmp_path, "m", correct=30, **stored_fields).folder
    assert verify(tmp_path).problems == []
    edit_json_file(directory / "result.json", **edited_fields)
    assert message in verify(tmp_path).problems[0]


@pytest.mark.parametrize(
    ("curves", "message"),
    [
        ({"batch_label_picked_accuracy": [80]}, "1 of 2 batches"),
        ({"batch_accuracy": [100, 100]}, "batch_accuracy"),
        ({"batch_accuracy": []}, "batch_accuracy"),
    ],
)
def test_curves_must_be_complete_and_match_the_predictions(tmp_path, caplog, curves, message):
    online_fields = {"batch_size": 40, "label_picked_accuracy": 80}
    path = (
        store_result(tmp_path, "m", correct=30, batch_label_picked_accuracy=[90, 60], **online_fields).folder
        / "curves.json"
    )
    edit_json_file(path, **curves)
    assert message in verify(tmp_path).problems[0]
    path.unlink()
    assert (verify(tmp_path).problems, "unchecked" in caplog.text) == ([], True)


def test_duplicate_result_directories_are_counted_once(cli, tmp_path):
    shutil.copytree(store_result(tmp_path / "results", "m", correct=30).folder, tmp_path / "copy")
    (store_result(tmp_path / "results", "truncated", correct=30).folder / "result.json").write_text("{")
    assert "Verified 1 of 2" in cli("leaderboard", "results", tmp_path / "results", "copy", "--verify").stderr


def test_label_conflict_fails_both_majority_and_minority_results(tmp_path):
    unedited_result = store_result(tmp_path, "unedited", correct=60)
    for seed in range(3):
        path = store_result(tmp_path, "relabelled", correct=60, seed=seed).folder / "predictions.csv"
        path.write_text(path.read_text("utf-8").replace(",0,0,", ",1,1,"), "utf-8")
        edit_json_file(path.with_name("result.json"), balanced_accuracy=None)
    verification = verify(tmp_path)
    assert (verification.passed, len(verification.problems)) == ([], 4)
    assert all(unedited_result.folder.name in problem and "relabelled" in problem for problem in verification.problems)
