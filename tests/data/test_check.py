import subprocess
import sys

import pytest

from tta_bench import UsageError
from tta_bench.data.check import check_data


def test_check_reports_counts_of_usable_datasets(cli, dataset_directory):
    exit_code, stdout, _ = cli("data", "check", dataset_directory, "digits")
    assert exit_code == 0
    assert "animals: ready, 9 images of 3 classes" in stdout
    assert "digits: ready, 1,797 images of 10 classes" in stdout


def test_check_marks_missing_part_in_expected_tree(cli, dataset_directory, tmp_path):
    (tmp_path / "root/dtd").mkdir(parents=True)
    dataset_directory.rename(tmp_path / "root/dtd/images")
    exit_code, stdout, stderr = cli("data", "check", "dtd", "--data-root", "root")
    assert (exit_code, stderr) == (2, "Error: Not usable: dtd.\n")
    assert "tta-bench data fetch dtd --data-root root" in stdout
    assert (
        "    root/\n"
        "    `-- dtd/\n"
        "        +-- images/  (found)\n"
        "        |   `-- banded/\n"
        "        |       `-- banded_0060.jpg  (and so on)\n"
        "        `-- split_zhou_DescribableTextures.json  (MISSING)\n"
    ) in stdout


def test_check_reports_each_suite_member_with_manual_steps(tmp_path, monkeypatch):
    monkeypatch.setenv("TTA_BENCH_DATA", str(tmp_path))
    results = {result.name: result for result in check_data(["ood", "cross-dataset"])}
    assert (len(results), any(result.usable for result in results.values())) == (15, False)
    assert [name for name, result in results.items() if "Manual steps" in result.text] == ["imagenet", "cars", "ucf101"]
    assert f'-d "{tmp_path}/ucf101"' in results["ucf101"].text


def test_check_reports_corrupt_image_unless_quick_option_is_set(cli, dataset_directory):
    (dataset_directory / "cat" / "0.png").write_text("words")
    exit_code, stdout, _ = cli("data", "check", dataset_directory)
    assert exit_code == 2
    assert "0.png: not an image" in stdout
    exit_code, stdout, _ = cli("data", "check", "--quick", dataset_directory)
    assert exit_code == 0
    assert "not decoded" in stdout


def test_card_with_printed_listing_digest_rejects_relabelled_image(dataset_directory, tmp_path):
    [line] = [line for line in check_data(dataset_directory)[0].text.splitlines() if "listing:" in line]
    (card := tmp_path / "zoo.yaml").write_text(f"images: animals\n{line.strip()}")
    assert check_data(card)[0].usable
    (dataset_directory / "cat/0.png").rename(dataset_directory / "sea-lion/0.png")
    assert not check_data(card)[0].usable


def test_expected_tree_shows_long_paths_and_brackets_verbatim(tmp_path):
    root = tmp_path / "[bold]" / ("long name " * 20).strip()
    assert f"\n    {root}/\n" in check_data("dtd", root)[0].text


def test_check_accepts_training_split(cli):
    _, stdout, _ = cli("data", "check", "imagenet", "--split", "train")
    assert "train/  (MISSING)" in stdout


def test_unknown_dataset_name_raises_with_suggestion():
    with pytest.raises(UsageError, match="Did you mean cross-dataset"):
        check_data("cross-datasets")


@pytest.mark.parametrize("command", ["check", "fetch"])
def test_data_commands_do_not_import_torch(dataset_directory, command):
    arguments = [sys.executable, "-X", "importtime", "-m", "tta_bench", "data", command, dataset_directory]
    process = subprocess.run(arguments, capture_output=True, text=True)
    assert "ready" in process.stdout
    assert "typer" in process.stderr
    assert "torch" not in process.stderr
