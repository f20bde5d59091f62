"""A plugin method's stored result is not reused after an input that the method read has changed."""

import importlib
import json
import os
import random
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from stored_results import read_leaderboard_records

from tta_bench import RunsFailed
from tta_bench.runs.resume import PROGRESS_FILENAME

PLUGIN = """
import functools, importlib, json, logging, os, runpy, sqlite3, subprocess, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import numpy as np, safetensors, safetensors.torch, torch
from tta_bench import Method, MethodConfig

log = logging.getLogger(__name__)
CACHE = {{}}

def read_scale():
    return {expression}

read_cached = functools.lru_cache(read_scale)
{module_code}

class Scaled(Method):
    class Config(MethodConfig):
        file: str = ""

    batch_size = 4

    def __init__(self, config, model, task):
        super().__init__(config, model, task)
        {init_code}

    def predict(self, batch):
        return {scale} * self.model.logits(batch.images, self.task.texts)
"""
READERS = {
    "json": 'json.load(open("scale.json"))',
    "pathlib": 'float((Path(__file__).parent / "scale.json").read_text())',
    "numpy": 'float(np.load("scale.npy"))',
    "torch": 'torch.load("scale.pt")',
    "safetensors": 'safetensors.safe_open("scale" + ".safetensors", "pt").get_tensor("scale")',
    "sqlite": 'sqlite3.connect("scale.db").execute("select * from scale").fetchone()[0]',
    "runpy": 'runpy.run_path("settings.py")["SCALE"]',
    "thread": 'float(ThreadPoolExecutor().submit(np.load, "scale.npy").result())',
    "listing": 'len(os.listdir("entries"))',
    "existence": '3 if Path("entries/2").exists() else 1',
    "glob": '3 if list(Path().glob("entries/2")) else 1',
    "environ": 'float(os.environ["SCALE"])',
    "getenv": 'float(os.getenv("OPTIONAL_SCALE", "1"))',
}
READ_PHASES = {
    "import": {"module_code": "SETTINGS = {'scale': read_scale()}", "scale": "SETTINGS['scale']"},
    "bound method": {
        "module_code": "class Scale(float):\n    @torch.no_grad()\n    def get(self): return +self\n"
        "get = Scale(read_scale()).get",
        "scale": "get()",
    },
    "function attribute": {"module_code": "read_scale.value = read_scale()", "scale": "read_scale.value"},
    "init": {"init_code": "self.scale = read_scale()", "scale": "self.scale"},
    "predict": {"scale": "read_scale()"},
    "lru_cache": {"scale": "read_cached()"},
    "dictionary": {"scale": "(CACHE[0] if CACHE else CACHE.setdefault(0, read_scale()))"},
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def set_scale(monkeypatch):
    def write_inputs(scale):
        Path("scale.json").write_text(str(scale))
        Path("settings.py").write_text(f"SCALE = {scale}")
        np.save("scale.npy", scale)
        torch.save(scale, "scale.pt")
        save_file({"scale": torch.tensor(scale)}, "scale.safetensors")
        Path("scale.db").unlink(missing_ok=True)
        with closing(sqlite3.connect("scale.db")) as database:
            database.executescript(f"create table scale as select {scale}")
        shutil.rmtree("entries", ignore_errors=True)
        for index in range(scale):
            Path("entries", str(index)).mkdir(parents=True)
        monkeypatch.setenv("SCALE", str(scale))
        monkeypatch.setenv("OPTIONAL_SCALE", str(scale))
        if scale == 1:
            monkeypatch.delenv("OPTIONAL_SCALE")

    return write_inputs


def write_plugin(expression, module_code="", init_code="", scale="read_scale()"):
    Path("scaled.py").write_text(PLUGIN.format(**locals()))
    return "scaled.py:Scaled"


def assert_rerun_only_after_change(run, method, set_scale):
    set_scale(1)
    (first_result,) = run(method, out="out")
    assert first_result.ece == run("zeroshot")[0].ece
    assert run(method, out="out") == [first_result]
    set_scale(3)
    (second_result,) = run(method, out="out")
    assert second_result.ece != first_result.ece
    assert run(method, out="out") == [second_result]
    set_scale(1)
    assert run(method, out="out") == [first_result]
    assert len(read_leaderboard_records("out")) == 2


@pytest.mark.parametrize("reader", READERS)
def test_changed_input_reruns_the_method(run, set_scale, reader):
    assert_rerun_only_after_change(run, write_plugin(READERS[reader]), set_scale)


@pytest.mark.parametrize("reader", ["json", "environ"])
@pytest.mark.parametrize("read_phase", READ_PHASES)
def test_input_is_tracked_in_each_read_phase(run, set_scale, reader, read_phase):
    assert_rerun_only_after_change(run, write_plugin(READERS[reader], **READ_PHASES[read_phase]), set_scale)


def test_file_named_by_a_string_option_is_tracked(run, set_scale):
    method = write_plugin("", init_code="self.scale = json.load(open(config.file))", scale="self.scale")
    assert_rerun_only_after_change(run, f"{method}:file=scale.json", set_scale)


def test_file_that_the_method_created_and_read_back_is_tracked(run):
    init_code = "os.path.exists('c.json') or Path('c.json').write_text('1'); self.scale = json.load(open('c.json'))"
    method = write_plugin("", init_code=init_code, scale="self.scale")
    (first_result,) = run(method, out="out")
    Path("c.json").write_text("3")
    assert run(method, out="out")[0].ece != first_result.ece


def test_file_that_a_native_reader_did_not_find_is_tracked(run, set_scale):
    module_code = dedent("""
        def read_or_default():
            try:
                return read_scale()
            except FileNotFoundError:
                return 1
    """)
    method = write_plugin(READERS["safetensors"], module_code, scale="read_or_default()")
    (first_result,) = run(method, out="out")
    set_scale(3)
    assert run(method, out="out")[0].ece != first_result.ece


def test_importing_global_rng_functions_does_not_prevent_result_reuse(run):
    method = write_plugin("1 + random() + beta(1, 1)", "from random import random\nfrom numpy.random import beta")
    (first_result,) = run(method, out="out")
    random.seed()
    np.random.seed()
    assert run(method, out="out") == [first_result]


@pytest.mark.parametrize("read_phase", READ_PHASES)
def test_changed_input_reruns_every_seed_of_an_imported_class(run, set_scale, read_phase, monkeypatch):
    write_plugin(READERS["json"], **READ_PHASES[read_phase])
    monkeypatch.syspath_prepend(Path.cwd())

    def run_script(scale):
        set_scale(scale)
        try:
            return run(importlib.import_module("scaled").Scaled, seeds=[0, 1], out="out")
        finally:
            del sys.modules["scaled"]

    first_results, second_results = run_script(1), run_script(3)
    assert {result.ece for result in first_results}.isdisjoint(result.ece for result in second_results)
    assert run_script(1) == first_results


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("float(subprocess.check_output([sys.executable, '-S', '-c', 'print(2)']))", "a subprocess"),
        ("1 + len(dict(os.environ)) * 0", "the whole environment"),
    ],
)
def test_result_with_untrackable_input_is_not_reused(run, caplog, expression, reason):
    method = write_plugin(expression, **READ_PHASES["init"])
    assert run(method, out="out")[0].seconds != run(method, out="out")[0].seconds
    assert f"it used {reason}, which cannot be checked" in caplog.text


def test_files_that_the_method_writes_and_library_settings_are_not_inputs(run):
    module_code = dedent("""
        def write_log():
            os.makedirs("logs", exist_ok=True)
            with open("logs/log.txt", "a") as file:
                file.write("line")
            torch.optim.AdamW([torch.zeros(1, requires_grad=True)]).step()
            return 1
    """)
    assert run(write_plugin("write_log()", module_code))[0].dependencies == {}


def test_result_is_not_reused_for_plugin_copy_that_reads_another_file(run, set_scale):
    set_scale(1)
    (first_result,) = run(write_plugin(READERS["pathlib"]), out="out")
    Path("copy").mkdir()
    shutil.copy("scaled.py", "copy")
    Path("copy/scale.json").write_text("3")
    assert run("copy/scaled.py:Scaled", out="out")[0].ece != first_result.ece


def test_result_does_not_store_the_value_of_an_environment_variable(run, monkeypatch):
    monkeypatch.setenv("PASSWORD", "hunter-two")
    (result,) = run(write_plugin("len(os.environ['PASSWORD'])"))
    assert list(result.dependencies) == ["environment:PASSWORD"]
    assert "hunter" not in (result.folder / "result.json").read_text()
    assert type(os.environ).__getitem__.__module__ == "os"


@pytest.mark.parametrize(("scale", "lost_query_count"), [(1, 0), (3, 8)])
def test_progress_is_resumed_only_if_inputs_are_unchanged(run, set_scale, scale, lost_query_count):
    set_scale(1)
    method = write_plugin(READERS["json"])
    with pytest.raises(RunsFailed):
        run(method, out="out", max_queries=8)
    set_scale(scale)
    (result,) = run(method, out="out")
    assert (result.lost_queries, result.ece) == (lost_query_count, run(method)[0].ece)


def test_plugin_result_without_recorded_dependencies_is_not_reused(run):
    (first_result,) = run(write_plugin("1"), out="out")
    (first_result.folder / "result.json").write_text(first_result.model_dump_json(exclude={"dependencies"}))
    assert run("scaled.py:Scaled", out="out")[0].seconds != first_result.seconds


def test_progress_with_zeroed_tensor_data_is_discarded(run, caplog):
    with pytest.raises(RunsFailed):
        run("tent:batch_size=4", out="out", max_queries=8)
    (path,) = Path("out").glob(f"*/{PROGRESS_FILENAME}")
    path.write_bytes(path.read_bytes()[:-4096] + bytes(4096))
    assert run("tent:batch_size=4", out="out")[0].ece == run("tent:batch_size=4")[0].ece
    assert "checksum" in caplog.text


@pytest.mark.parametrize(
    ("name", "corrupt_text"),
    [
        ("predictions.csv", lambda text: text[: len(text) // 2]),
        ("predictions.csv", lambda text: text.replace("0.png", "X.png")),
        ("predictions.csv", lambda text: ""),
        ("curves.json", lambda text: json.dumps({"batch_accuracy": [1]})),
        ("result.json", lambda text: text[:100]),
    ],
)
def test_corrupt_result_is_recomputed(run, name, corrupt_text):
    (first_result,) = run("tda", out="out")
    predictions = (first_result.folder / "predictions.csv").read_text()
    (first_result.folder / name).write_text(corrupt_text((first_result.folder / name).read_text()))
    (second_result,) = run("tda", out="out")
    assert (second_result.folder, (second_result.folder / "predictions.csv").read_text()) == (
        first_result.folder,
        predictions,
    )
    assert second_result.seconds != first_result.seconds
