"""Methods specified as `file.py:Class`, and plugins that fail to load."""

import os
import pickle
import shutil
import sys

import pytest
import torch
from helpers import CLASS_NAMES

import tta_bench
from tta_bench import UsageError
from tta_bench.config.method_spec import parse_methods, resolve_method_entry
from tta_bench.entries import split_entry

METHOD_SOURCE = '''
import torch
from tta_bench import Method, MethodConfig
{imports}

class Mine(Method):
    """Scales the logits."""

    class Config(MethodConfig):
        gain: float = 1

    def predict(self, batch):
        assert type(self).__name__ == "Mine"
        return self.scale() * self.config.gain * self.model.logits(batch.images, self.task.texts)

    @staticmethod
    def scale():
        {body}
'''
SUPERVISED_SOURCE = """
import torch
from tta_bench import Checkpoint, MethodConfig, TrainableMethod

class Biased(TrainableMethod):
    class Config(MethodConfig):
        checkpoint: Checkpoint

    class TrainConfig(MethodConfig):
        class_index: int = 0

    @classmethod
    def train(cls, config, model, task, shots):
        return {"bias": 1000 * torch.eye(len(task.class_names))[config.class_index]}

    def predict(self, batch):
        return self.model.logits(batch.images, self.task.texts) + self.config.checkpoint.tensors["bias"]
"""


def create_method_source(imports="", body="return 1"):
    return METHOD_SOURCE.format(imports=imports, body=body)


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, "utf-8")
            os.utime(tmp_path / name, (1e9, 1e9))  # Simulate edits within the same second.

    return write_files


def load_scale(entry):
    return resolve_method_entry(entry)[1].scale()


@pytest.mark.parametrize(
    ("entry", "parts"),
    [
        ("mine.py:Mine", ("mine.py", "Mine", "")),
        (r"C:\my work\mine.py:Mine:gain=2,file=D:\x.py", (r"C:\my work\mine.py", "Mine", r"gain=2,file=D:\x.py")),
        ("C:/lr=1/mine.py:Mine", ("C:/lr=1/mine.py", "Mine", "")),
        ("runs/12:30/a.python/mine.py:Mine", ("runs/12:30/a.python/mine.py", "Mine", "")),
        ("mine.py:gain=2", ("mine.py", "", "gain=2")),
        ("tpt:file=other.py:Other", (None, "tpt", "file=other.py:Other")),
        ("tpt:template=a {}.py", (None, "tpt", "template=a {}.py")),
    ],
)
def test_entry_splits_into_path_class_name_and_options(entry, parts):
    assert split_entry(entry) == parts


def test_file_plugin_runs_from_the_command_line_and_from_yaml(cli, write_files, tiny_vit, dataset_directory):
    yaml_text = "methods:\n  - my code/mine.py:Mine:gain=3\n  - {name: 'my code/mine.py:Mine', gain: 4}\n"
    write_files({"my code/mine.py": create_method_source(), "run.yaml": yaml_text})
    common_options = ["-d", dataset_directory, "--backbone", tiny_vit]
    _, stdout, _ = cli("run", "-m", "my code/mine.py:Mine:gain=2", *common_options)
    assert "Mine:gain=2.0" in stdout
    _, table, _ = cli("run", "--config", "run.yaml", *common_options)
    assert "Mine:gain=3.0" in table
    assert "Mine:gain=4.0" in table


def test_file_plugin_trains_and_predicts(write_files, tiny_vit, dataset_directory):
    write_files({"biased.py": SUPERVISED_SOURCE})
    settings = {"backbone": tiny_vit, "device": "cpu", "progress": False}
    tta_bench.train("biased.py:Biased:class_index=2", dataset_directory, "bias.safetensors", shots=1, **settings)
    predictions = tta_bench.predict(
        dataset_directory, CLASS_NAMES, "biased.py:Biased:checkpoint=bias.safetensors", **settings
    )
    assert {prediction.name for prediction in predictions} == {CLASS_NAMES[2]}


@pytest.mark.parametrize(
    ("imports", "body", "files"),
    [
        ("import constants", "return constants.SCALE", {"constants.py": "SCALE = {}"}),
        ("from .constants import SCALE", "return SCALE", {"constants.py": "SCALE = {}"}),
        (
            "",
            "from constants import SCALE; return SCALE",
            {"constants.py": "from deep import *", "deep.py": "SCALE = {}"},
        ),
        ("import parts.constants", "return parts.constants.SCALE", {"parts/constants.py": "SCALE = {}"}),
        (
            "import parts.constants as k",
            "return k.SCALE",
            {"parts/__init__.py": "", "parts/constants.py": "SCALE = {}"},
        ),
        ("from . import SCALE", "return SCALE", {"__init__.py": "SCALE = {}"}),
        ("from work.constants import SCALE", "return SCALE", {"__init__.py": "", "constants.py": "SCALE = {}"}),
        ("from ..constants import SCALE", "return SCALE", {"__init__.py": "", "../constants.py": "SCALE = {}"}),
    ],
)
def test_sibling_modules_are_imported_and_fingerprinted(write_files, imports, body, files):
    fingerprints = []
    for scale in (2, 3, 2):
        write_files(
            {"work/mine.py": create_method_source(imports, body)}
            | {f"work/{name}": text.format(scale) for name, text in files.items()}
        )
        (spec,) = parse_methods(["work/mine.py:Mine"], {})
        assert spec.cls.scale() == scale
        fingerprints.append(spec.fingerprint)
    assert fingerprints[0] == fingerprints[2] != fingerprints[1]


def test_result_is_reused_after_plugin_is_moved_but_not_after_it_is_edited(run, write_files, tmp_path):
    write_files(
        {"a/mine.py": create_method_source("import constants", "return constants.SCALE"), "a/constants.py": "SCALE = 1"}
    )
    (first_result,) = run("a/mine.py:Mine", out=tmp_path / "out")
    shutil.copytree("a", "b")
    (tmp_path / "b/mine.py").rename(tmp_path / "b/re-named.v2.py")
    write_files({"b/unrelated.py": "raise SystemExit"})
    assert run(f"{tmp_path}/b/re-named.v2.py:Mine", out=tmp_path / "out") == [first_result]

    write_files({"a/mine.py": create_method_source("import constants", "return 0 * constants.SCALE")})
    assert run("a/mine.py:Mine", out=tmp_path / "out")[0].ece != first_result.ece


def test_plugin_that_modifies_sys_path_at_run_time_gets_random_fingerprint(write_files):
    write_files(
        {
            "lazy.py": create_method_source("import sys", "sys.path.append('lib'); import found_late"),
            "lib/found_late.py": "",
        }
    )
    assert len({resolve_method_entry("lazy.py:Mine")[1].fingerprint() for _ in range(2)}) == 2


@pytest.mark.parametrize(
    ("body", "failure_count"),
    [("raise SystemExit(0)", 1), ("return 1\n\n    def expected_queries(self, config, images): pass", 0)],
)
def test_run_time_error_does_not_stop_other_methods(cli, write_files, tiny_vit, dataset_directory, body, failure_count):
    write_files({"faulty.py": create_method_source(body=body)})
    status, stdout, stderr = cli(
        "run", "-m", "faulty.py:Mine", "-m", "zeroshot", "-d", dataset_directory, "--backbone", tiny_vit
    )
    assert (status, "zeroshot" in stdout) == (failure_count, True)
    assert ("called sys.exit(0)" if failure_count else "Ignoring Mine.expected_queries") in stderr


def test_edit_during_import_changes_the_fingerprint(write_files):
    self_editing_code = "import pathlib; p = pathlib.Path(__file__); p.write_text(p.read_text().replace('7' * 2, '8'))"
    write_files({"mine.py": create_method_source(self_editing_code, "return 77")})
    original_class, edited_class = (resolve_method_entry("mine.py:Mine")[1] for _ in range(2))
    assert (original_class.scale(), edited_class.scale()) == (77, 8)
    assert original_class.fingerprint() != edited_class.fingerprint()


def test_plugins_with_same_filename_load_as_separate_modules(run, write_files, monkeypatch, tmp_path):
    for name, scale in [("a", 1), ("b", 5)]:
        write_files(
            {
                f"{name}/mine.py": create_method_source("import constants", "return constants.SCALE"),
                f"{name}/constants.py": f"SCALE = {scale}",
            }
        )
    monkeypatch.syspath_prepend(tmp_path / "a")
    first_result, second_result = run(["a/mine.py:Mine", "b/mine.py:Mine"])
    assert first_result.ece != second_result.ece
    assert tta_bench.leaderboard([first_result, second_result], format="csv").count("Mine [") == 2
    assert not {"mine", "constants"} & sys.modules.keys()


@pytest.mark.parametrize("library", ["torch", "colorsys", "tta_bench", "b2tpt"])
def test_plugin_named_like_a_library_imports_the_library(write_files, library, tmp_path):
    write_files({f"{library}.py": create_method_source(f"import {library}", f"return {library}")})
    assert load_scale(f"{library}.py:Mine") is sys.modules[library]
    assert not sys.modules[library].__file__.startswith(str(tmp_path))


def test_sibling_named_like_a_library_requires_a_relative_import(write_files, caplog):
    write_files(
        {"torch.py": "SCALE = 4", "mine.py": create_method_source("from .torch import SCALE", "return SCALE, torch")}
    )
    assert load_scale("mine.py:Mine") == (4, torch)
    assert "from . import torch" in caplog.text


def test_plugin_in_a_clone_of_tta_bench_logs_no_warning(write_files, caplog):
    write_files({"tta_bench/__init__.py": "", "mine.py": create_method_source("import tta_bench", "return tta_bench")})
    assert load_scale("mine.py:Mine") is sys.modules["tta_bench"]
    assert not caplog.text


def use_pickled_method(pickled_spec):
    spec = pickle.loads(pickled_spec)
    sys.exit(spec.cls.scale() * int(spec.config.gain))


def test_worker_runs_source_read_by_parent_despite_later_edits(write_files, start_process):
    write_files(
        {"mine.py": create_method_source(body="import constants; return constants.SCALE"), "constants.py": "SCALE = 7"}
    )
    pickled_spec = pickle.dumps(parse_methods(["mine.py:Mine:gain=3"], {})[0])
    write_files({"mine.py": "gone", "constants.py": "SCALE = 0"})
    (worker := start_process(use_pickled_method, pickled_spec)).join()
    assert worker.exitcode == 21


@pytest.mark.parametrize(
    ("entry", "text", "message"),
    [
        ("absent.py:Mine", "", "absent.py does not exist"),
        ("mine.py", create_method_source(), "class name is missing after mine.py. Write mine.py:Mine$"),
        ("mine.py:Mien", create_method_source(), "Did you mean Mine"),
        ("mine.py:torch", create_method_source(), "must subclass tta_bench.Method"),
        ("mine.py:TPT", "from tta_baselines.tpt import TPT", "only imports TPT"),
        ("mine.py:Mine:gian=2", create_method_source(), "Did you mean gain"),
        ("mine.py:Mine", create_method_source().replace("predict", "guess"), "must define predict"),
        ("mine.py:Mine", create_method_source() + "    Config = 3", "must subclass tta_bench.MethodConfig"),
        ("mine.py:Mine", "\ndef (", r"SyntaxError: .*mine.py, line 2"),
        ("mine.py:Mine", "\0", "null bytes"),
        ("mine.py:Mine", "import faulty", r"ZeroDivisionError: .*faulty.py, line 3"),
        ("mine.py:Mine", "import not_installed", r"No module named 'not_installed' .*mine.py, line 1"),
        ("mine.py:Mine", "import sys\nsys.exit(0)", r"called sys.exit\(0\) .*mine.py, line 2"),
    ],
)
def test_invalid_plugin_reports_the_cause_and_loads_once_corrected(write_files, entry, text, message):
    write_files({"mine.py": text, "faulty.py": "\n\n1 / 0"})
    with pytest.raises(UsageError, match=message):
        parse_methods([entry], {})
    write_files({"mine.py": create_method_source()})
    assert load_scale("mine.py:Mine") == 1


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="Python itself rejects it, and then PyTorch cannot be imported")
def test_malformed_entry_point_is_reported(cli, install_package):
    install_package({}, methods="odd = a/b.py")
    _, stdout, _ = cli("list", "methods")
    assert "(broken: " in stdout
    status, _, stderr = cli("run", "-m", "odd")
    assert (status, "'a/b.py'" in stderr, "`module:name`" in stderr) == (2, True, True)


def test_option_type_may_be_a_forward_reference_but_must_be_defined(cli, install_package, tiny_vit, dataset_directory):
    source = create_method_source().replace("gain: float", "gain: Gain")
    install_package(
        {"later.py": source + "\nGain = float", "typo.py": source}, methods="later = later:Mine\ntypo = typo:Mine"
    )
    status, _, _ = cli("run", "-m", "later:gain=2", "-d", dataset_directory, "--backbone", tiny_vit)
    assert status == 0
    status, _, stderr = cli("run", "-m", "typo")
    assert (status, "the type Gain, which is not defined" in stderr) == (2, True)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="No lazy imports")
def test_lazy_imports_do_not_change_the_run_identity(cli, install_package, run, tmp_path):
    imports = "lazy from constants import SCALE\nlazy import not_installed"
    files = {"idle.py": create_method_source(imports, "return SCALE or not_installed"), "constants.py": "SCALE = 2"}
    install_package(files, methods="idle = idle:Mine")
    assert run("idle", out=tmp_path / "out") == run("idle", out=tmp_path / "out")


def test_invalid_packages_are_reported_and_do_not_affect_other_methods(
    cli, install_package, tiny_vit, dataset_directory
):
    files = {"bad_syntax.py": "def (", "bad_import.py": "import not_installed", "exits.py": "raise SystemExit(0)"}
    files |= {"valid/__init__.py": "from .inner import Mine", "valid/inner.py": create_method_source()}
    names = ["bad_syntax", "bad_import", "exits", "valid", "absent"]
    install_package(files, methods="\n".join([*(f"{name} = {name}:Mine" for name in names), "tpt = valid:Mine"]))
    _, stdout, _ = cli("list", "methods")
    summaries = dict(line.split(maxsplit=1) for line in stdout.splitlines() if " " in line)
    assert summaries["valid"] == "Scales the logits."
    assert summaries["tpt"].startswith("(broken: ")
    assert "more than once" in summaries["tpt"]
    causes = {"bad_syntax": "SyntaxError", "bad_import": "not_installed", "absent": "absent", "exits": "sys.exit(0)"}
    for name, cause in causes.items():
        status, _, stderr = cli("run", "-m", name)
        assert (status, cause in stderr) == (2, True)
    status, _, _ = cli("run", "-m", "zeroshot", "-m", "valid", "-d", dataset_directory, "--backbone", tiny_vit)
    assert status == 0
