"""The manual's examples run, its links resolve, and its generated reference matches the code."""

import ast
import re
import runpy
import shlex
from importlib.metadata import distribution
from pathlib import Path

import pytest
import torch
from helpers import build, make_batch, pip_install, write_image

import tta_bench
from tta_bench import Views, testing
from tta_bench.config.method_spec import resolve_method_entry
from tta_bench.documents import read_mapping
from tta_bench.testing.contract import check_state_restoration

ROOT = Path(__file__).parents[2]
DOCS_DIRECTORY = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "leaderboard" / "README.md", *sorted(DOCS_DIRECTORY.rglob("*.md"))]
TUTORIAL_SECTION = re.compile(r"^## Tutorial: ([^\n]*)\n(.*?)(?=^## |\Z)", re.M | re.S)
REFERENCE_GENERATOR = runpy.run_path(str(DOCS_DIRECTORY / "generate_reference.py"))


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def find_code_blocks(text, language):
    return re.findall(f"```{language}\n(.*?)```", text, re.S)


def collect_examples(language):
    """Return a test parameter for each code block in `language` that is not part of a tutorial."""
    return [
        pytest.param(code, id=get_page_id(page))
        for page in PAGES
        for code in find_code_blocks(TUTORIAL_SECTION.sub("", page.read_text("utf-8")), language)
    ]


def read_tutorial(title):
    """Return a tutorial's file contents by file name, and its commands."""
    sections = dict(section for page in PAGES for section in TUTORIAL_SECTION.findall(page.read_text("utf-8")))
    files = dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", sections[title], re.S))
    (commands,) = find_code_blocks(sections[title], "sh")
    return files, [shlex.split(line) for line in commands.splitlines()]


@pytest.fixture
def tiny_default_backbone(tiny_vit, monkeypatch):
    monkeypatch.setattr("tta_bench.model.backbones.hub.try_to_load_from_cache", lambda *_, **__: str(tiny_vit))


@pytest.fixture
def run_tutorial(cli, tiny_default_backbone, tmp_path, monkeypatch):
    """Return a function that writes a tutorial's files, runs its commands and returns the last command's output."""

    def run_steps(title):
        files, commands = read_tutorial(title)
        for filename, text in files.items():
            Path(filename).parent.mkdir(parents=True, exist_ok=True)
            Path(filename).write_text(text, "utf-8")
        for program, *arguments in commands:
            if program == "pip":
                pip_install(arguments[-1], tmp_path / "site")
                monkeypatch.syspath_prepend(tmp_path / "site")
            elif program == "pytest":
                (test,) = [value for name, value in runpy.run_path(arguments[0]).items() if name.startswith("test_")]
                test()
            else:
                exit_code, output, stderr = cli(*arguments)
                assert (program, exit_code) == ("tta-bench", 0), stderr
        return output

    return run_steps


def test_first_tutorial_writes_leaderboard_in_under_40_lines(run_tutorial):
    run_tutorial("a first method")
    assert "CropVote:crops=4" in Path("leaderboard.md").read_text("utf-8")
    files, commands = read_tutorial("a first method")
    assert sum(text.count("\n") for text in files.values()) + len(commands) < 40


def test_lora_tutorial_reduces_entropy_and_resumes(run_tutorial):
    assert "LoRA" in run_tutorial("tuning weights with LoRA")
    testing.check_contract("lora.py:LoRA", check_state_restoration)
    lora = build(resolve_method_entry("lora.py:LoRA")[1])
    first_entropy, second_entropy = (
        torch.distributions.Categorical(logits=lora.predict(make_batch(range(4), lora.views))).entropy().mean()
        for _ in range(2)
    )
    assert second_entropy < first_entropy


def test_optimizer_tutorial_runs_registered_optimizer(run_tutorial):
    assert "optimizer=hill-climber" in run_tutorial("an optimizer")


def test_dataset_tutorial_runs_registered_dataset(run_tutorial, tmp_path):
    for index in range(4):
        write_image(tmp_path / "data" / "traps" / f"n0{1 + index % 2}" / f"{index}.png", index)
    assert "traps (4 images)" in run_tutorial("a dataset")


def test_toolkits_example_computes_accuracy(reference_model):
    (code,) = find_code_blocks((DOCS_DIRECTORY / "guides" / "toolkits.md").read_text("utf-8"), "python")
    exec(code, namespace := {})
    pixels = make_batch([0], Views()).images.pixels.expand(3, -1, -1, -1)
    assert namespace["compute_accuracy"](reference_model, ["cat", "dog", "cow"], [(pixels, torch.arange(3))]) == 1 / 3


@pytest.mark.parametrize("code", collect_examples("python"))
def test_python_example_runs(code, tiny_default_backbone, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "example"})
    assert ("zeroshot" in capsys.readouterr().out) == ("print(" in code)


@pytest.mark.parametrize("text", collect_examples("yaml"))
def test_yaml_example_parses(text, cli, tmp_path):
    (tmp_path / "example.yaml").write_text(text, "utf-8")
    if "methods" in read_mapping(tmp_path / "example.yaml", "example"):
        assert cli("run", "--config", "example.yaml", "--dry-run").exit_code == 0


def test_python_examples_and_tutorials_use_only_public_names():
    used_names = set()
    for code in (code for page in PAGES for code in find_code_blocks(page.read_text("utf-8"), "python")):
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.ImportFrom):
                used_names.update(f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Import):
                used_names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.Attribute):
                used_names.add(ast.unparse(node))
    public_names = {f"{module.__name__}.{name}" for module in (tta_bench, testing) for name in module.__all__}
    project_names = {name for name in used_names if name.startswith(("tta_bench.", "tta_baselines", "b2tpt"))}
    assert "tta_bench.evaluate" in project_names
    assert project_names <= public_names


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=get_page_id)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_readme_links_to_every_page_within_80_lines():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page for page in PAGES[1:] if f"({get_page_id(page)})" not in readme] == []
    assert len(readme.splitlines()) <= 80


@pytest.mark.parametrize("page", REFERENCE_GENERATOR["PAGES"], ids=get_page_id)
def test_generated_reference_is_up_to_date(page):
    assert page.read_text("utf-8") == REFERENCE_GENERATOR["render_page"](page), "Run docs/generate_reference.py."


def test_method_reference_has_section_for_every_built_in_method():
    built_in_names = distribution("tta-bench").entry_points.select(group="tta_bench.methods").names
    headings = re.findall(r"^## ([a-z\d-]+)$", (DOCS_DIRECTORY / "reference" / "methods.md").read_text("utf-8"), re.M)
    assert set(headings) == built_in_names
