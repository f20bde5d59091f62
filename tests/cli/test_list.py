"""`tta-bench list methods NAME`."""

import re

import pytest

METHOD_SOURCE = """
from pathlib import Path

from pydantic import Field

from tta_bench import Method, MethodConfig

class Mine(Method):
    class Config(MethodConfig):
        table: Path = Field(description="The lookup table.")
        strength: float = Field(0.5, description="The penalty's weight.")
        clamp: bool = True
        steps: int | None = None
        layers: list[int] = Field(default_factory=list)

    def __init__(self, config, model, task):
        raise AssertionError("Listing must not construct the method")

    def predict(self, batch): ...
"""


def test_list_method_prints_option_names_defaults_and_descriptions(cli, tmp_path):
    (tmp_path / "mine.py").write_text(METHOD_SOURCE)
    exit_code, output, _ = cli("list", "methods", "mine.py:Mine")
    assert exit_code == 0
    assert [re.split(r"  +", line.strip()) for line in output.splitlines()] == [
        ["Mine options:"],
        ["Option", "Default", "Description"],
        ["table", "required", "The lookup table."],
        ["strength", "0.5", "The penalty's weight."],
        ["clamp", "true"],
        ["steps", "none"],
        ["layers", "computed"],
    ]


def test_list_method_prints_training_options_separately(cli):
    run_options, training_options = cli("list", "methods", "coop").stdout.split("coop training options:")
    assert "checkpoint" in run_options
    assert re.search(r"epochs +50", training_options)


def test_list_method_reports_method_without_options(cli):
    exit_code, output, _ = cli("list", "methods", "zeroshot")
    assert (exit_code, output) == (0, "zeroshot has no options.\n")


@pytest.mark.parametrize(
    ("arguments", "message"), [("methods b2pt", "Did you mean b2tpt"), ("datasets dtd", "Only `list methods`")]
)
def test_list_rejects_invalid_name(cli, arguments, message):
    exit_code, output, stderr = cli("list", *arguments.split())
    assert (exit_code, output) == (2, "")
    assert message in stderr
