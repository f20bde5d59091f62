"""`tta-bench new method`."""

import os
import subprocess
import sys
import tomllib

import pytest
from helpers import pip_install

from tta_bench.config.method_spec import resolve_method_entry


def test_new_package_installs_and_passes_its_tests(cli, tmp_path, monkeypatch):
    assert cli("new", "method", "even-out").exit_code == 0
    pip_install("./even-out", "site")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "no weights")}
    subprocess.run([sys.executable, "-m", "pytest", "even-out"], env=environment, check=True)

    monkeypatch.syspath_prepend(tmp_path / "site")
    assert "Lowers the logits of the classes" in cli("list", "methods").stdout


@pytest.mark.parametrize("name", ["torch", "none", "method", "My_TTA2"])
def test_reserved_or_mixed_case_name_gives_importable_class(cli, tmp_path, name):
    assert cli("new", "method", name, "--output", "a/b").exit_code == 0
    project = tomllib.loads((tmp_path / "a/b/pyproject.toml").read_text())["project"]
    module, class_name = project["entry-points"]["tta_bench.methods"][name].split(":")
    assert resolve_method_entry(f"a/b/src/{module.replace('.', '/')}.py:{class_name}")[1].protocol == "online"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("../up", "Invalid method name"),
        ("2fast", "Invalid method name"),
        ("tpt", "already installed"),
        ("bench", "tta_bench is already installed"),
        ("mine", "mine exists"),
    ],
)
def test_rejected_name_writes_no_files(cli, tmp_path, name, message):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/README.md").write_text("notes")
    exit_code, _, stderr = cli("new", "method", name)
    assert (exit_code, message in stderr) == (2, True)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["notes"]
