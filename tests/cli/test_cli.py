import json
import re
import shlex
import subprocess
import sys

import pytest

from tta_bench.service.limits import Limits

PLUGIN_SOURCE = '''
from tta_bench import Method

class Contrary(Method):
    """Picks the least likely class."""

    def predict(self, batch):
        return -self.model.logits(batch.images, self.task.texts)
'''


def read_results(results_directory):
    return [json.loads(path.read_text()) for path in sorted(results_directory.rglob("result.json"))]


def test_leaderboard_prints_same_table_as_run(cli, tiny_vit, dataset_directory, tmp_path):
    arguments = (
        f"-m zeroshot -m tpt:views=2 -d {dataset_directory} -d digits --limit 4 --seed 0 --seed 1 --backbone {tiny_vit}"
    )
    exit_code, table, progress_output = cli("run", *arguments.split())
    assert exit_code == 0
    assert len(read_results(tmp_path / "results")) == 8
    assert "left, accuracy " in progress_output
    assert "digits (subset 0: 4 of 1,797 images)" in table
    assert cli("leaderboard", "results") == (0, table, "")
    assert cli("leaderboard", "results", "--format", "markdown").stdout.startswith("### ")
    assert cli("leaderboard", "results", "--output", "table.csv") == (0, "", "Wrote table.csv\n")
    assert len((tmp_path / "table.csv").read_text().splitlines()) == 5


def test_config_file_with_overrides_gives_same_identities_as_flags(cli, tiny_vit, dataset_directory, tmp_path):
    text = f"""methods:
  - zeroshot:template=ensemble
  - {{name: tpt, views: 2, augmix: no, lr: 1e-2}}

datasets: {dataset_directory}
backbone: {tiny_vit}
subset-seed: 3
template:
limit: 2
out: from-file
"""
    (tmp_path / "run.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert cli("run", "--config", "run.yaml", "--limit", 3).exit_code == 0
    method_flags = "-m zeroshot:template=ensemble -m tpt:views=2,augmix=false,lr=0.01"
    flags = f"{method_flags} -d {dataset_directory} --backbone {tiny_vit}"
    assert cli("run", *flags.split(), "--subset-seed", 3, "--limit", 3, "--out", "from-flags").exit_code == 0
    file_identities, flag_identities = (
        [run["identity"] for run in read_results(tmp_path / out)] for out in ("from-file", "from-flags")
    )
    assert file_identities == flag_identities != []


def test_demo_compares_four_methods_and_suggests_valid_command(cli, tiny_vit, tmp_path):
    exit_code, output, _ = cli("demo", "--backbone", tiny_vit, "--out", "kept")
    assert exit_code == 0
    assert {run["method"] for run in read_results(tmp_path / "kept")} == {"zeroshot", "tpt", "ctpt", "b2tpt"}
    assert "Settings reduced" in output
    assert "The dataset caltech101 is missing" in cli(*output.splitlines()[-1].split()[1:]).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-m b2pt", "Unknown method 'b2pt'. Did you mean b2tpt"),
        ("--out table.TEX", "table.TEX looks like a file"),
        ("-m mine:Mine", "a class as file.py:Class"),
        ("-d eurosatt", "Did you mean eurosat?"),
        ("--backbone vit-b/16", "Did you mean ViT-B/16"),
        ("-m b2tpt:optimizer=cmaes", "Unknown optimizer 'cmaes'. Did you mean cma"),
        ("-m b2tpt:populaton=8", "Did you mean population?"),
        ("-m b2tpt:population=many", "population='many': Input should be a valid integer"),
        ("-m b2tpt:sigma=nan", "sigma='nan'"),
        ("-m b2tpt:predict=oracle", "'best', 'coc' or 'ensemble'"),
        ("-m b2tpt:text_length=0,vision_length=0", "nothing to tune"),
        ("-m b2tpt:8", "NAME:option=value"),
        ("-m tpt:views=2,views=3", "sets views twice"),
        ("-m b2tpt:text_length=99999999999", "text_length"),
        (f"--template '{'long ' * 80}{{}}'", "which exceeds CLIP's context length of 77"),
        ("--template 'a photo'", "needs {} for the class name"),
        ("--template single --prompts p.json", "not both"),
        ("--prompts p.json", "Cannot read the prompts file p.json"),
        ("-d caltech101 --data-root nowhere", "is missing nowhere/caltech-101/101_ObjectCategories"),
        ("-d BROKEN", "bad.jpg: not an image"),
        ("--backbone notes.txt", "Cannot load notes.txt: "),
        ("--config notes.txt", "must hold `name: value` pairs"),
        ("--out notes.txt", "Cannot write results to notes.txt"),
        ("-m tpt:templat=x", "Did you mean template?"),
        ("-m tpt:template=single,prompts=p.json", "not both"),
        ("--out animals/results", "inside the dataset"),
        ("--prompts ~data/p.json", "Cannot read the prompts file ~data"),
        ("--config list.yaml", "template=['a {}']: Input should be a valid string"),
        ("--config latin.yaml", "Save it as UTF-8"),
        ("--config bare.yaml", "Put quotes"),
        ("--config tabel2", "Did you mean table2"),
        ("--sweep iterations=1,2", "None of these methods has the option"),
        ("-m b2tpt --sweep iterations=1,0", "iterations='0'"),
        ("--sweep iterations", "name=value,value"),
        ("--subset notes.txt", "not in animals: just words"),
        ("-m coop", "checkpoint is missing"),
        ("-m difftpt:folder=BROKEN,guidance=2", "remove guidance"),
        ("--shard 5/4", "I/N"),
        ("--executor slurm", "'serial' or 'ray'"),
        ("--limit 0", "limit=0"),
        ("--seed -1", "seeds.0=-1"),
        ("--device cuda:99", "'cuda:99' is not available"),
        ("--precision fp8", "Unknown precision"),
        ("--order sorted", "'shuffled'"),
    ],
)
def test_invalid_input_is_reported_before_any_run_starts(
    cli, tiny_vit, dataset_directory, tmp_path, arguments, message
):
    (tmp_path / "notes.txt").write_text("just words")
    (tmp_path / "list.yaml").write_text("template: ['a {}']")
    (tmp_path / "latin.yaml").write_text("template: café", encoding="cp1252")
    (tmp_path / "bare.yaml").write_text("template: {} texture.")
    for name in ("a", "b"):
        (tmp_path / "BROKEN" / name).mkdir(parents=True)
        (tmp_path / "BROKEN" / name / "bad.jpg").write_text("just words")
    exit_code, output, stderr = cli(
        "run", "-m", "zeroshot", "-d", dataset_directory, "--backbone", tiny_vit, *shlex.split(arguments)
    )
    assert (exit_code, output) == (2, "")
    assert message in stderr
    assert not read_results(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-m b2tpt:population=1", "population of 1. Use 2 or more"),
        ("-m b2tpt:text_length=74", "which exceeds CLIP's context length of 77"),
        ("-m tpt --template '{}.'", "no words to tune"),
        ("-m b2tpt --backbone RESNET", "has no ViT that accepts them. Set vision_length=0"),
    ],
)
def test_method_construction_error_exits_with_status_2(
    cli, tiny_vit, tiny_resnet, dataset_directory, arguments, message
):
    extra_arguments = [tiny_resnet if word == "RESNET" else word for word in shlex.split(arguments)]
    exit_code, output, stderr = cli("run", "-d", dataset_directory, "--backbone", tiny_vit, *extra_arguments)
    assert (exit_code, output) == (2, "")
    assert message in stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("run", "No method was given"), ("leaderboard nowhere", "not a directory"), ("leaderboard .", "No results in")],
)
def test_invalid_command_exits_with_status_2(cli, arguments, message):
    exit_code, _, stderr = cli(*arguments.split())
    assert exit_code == 2
    assert message in stderr


def test_failed_weights_download_prints_message_without_traceback(cli, dataset_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    exit_code, _, stderr = cli("run", "-m", "zeroshot", "-d", dataset_directory)
    assert exit_code == 2
    assert "Cannot download huggingface.co/timm/vit_base_patch16_clip_224.openai" in stderr
    assert "Traceback" not in stderr


def test_valid_plugin_is_listed_and_runs_when_another_plugin_is_broken(
    cli, install_package, tiny_vit, dataset_directory
):
    files = {"contrary.py": PLUGIN_SOURCE, "broken.py": "import not_installed"}
    install_package(files, methods="contrary = contrary:Contrary\nbroken = broken:Method")
    assert "Picks the least likely class." in cli("list", "methods").stdout
    assert "contrary" not in sys.modules
    assert "contrary" in cli("run", "-m", "contrary", "-d", dataset_directory, "--backbone", tiny_vit).stdout
    exit_code, _, stderr = cli("run", "-m", "broken")
    assert exit_code == 2
    assert "No module named 'not_installed'" in stderr


def test_duplicate_method_name_is_rejected(cli, install_package):
    install_package({"contrary.py": PLUGIN_SOURCE}, methods="zeroshot = contrary:Contrary")
    assert "registered more than once" in cli("run", "-m", "zeroshot").stderr


@pytest.mark.parametrize(
    ("command", "expected_output", "slow_packages"),
    [
        ("--help", "demo", ["torch", "pydantic"]),
        ("list", "b2tpt-fast", ["torch"]),
        ("leaderboard", "zeroshot", ["torch"]),
    ],
)
def test_commands_without_a_model_do_not_import_slow_packages(run, tmp_path, command, expected_output, slow_packages):
    run("zeroshot", out=tmp_path / "results")
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tta_bench", command], cwd=tmp_path, capture_output=True, text=True
    )
    assert expected_output in process.stdout
    assert "typer" in process.stderr
    assert [package for package in slow_packages if package in process.stderr] == []


def test_serve_help_shows_default_limits(cli):
    help_text = " ".join(cli("serve", "--help").stdout.split())
    defaults = {
        name.replace("-", "_"): int(default)
        for name, default in re.findall(r"--max-(\S+) N .*?Default: (\d+)", help_text)
    }
    assert defaults == Limits().model_dump()
