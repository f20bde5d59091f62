"""A stored result is reused only when none of its inputs has changed."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import pytest
import safetensors.torch
from helpers import create_view_images, make_image, write_image

from tta_baselines.tda import TDA
from tta_bench import Method, MethodConfig, Views
from tta_bench.data.layouts import Sample
from tta_bench.data.subset import Subset
from tta_bench.hashing import compute_digest
from tta_bench.model.backends.torch_backend import ENGINE_VERSION
from tta_bench.optimizers.nevergrad_backend import CMA
from tta_bench.plugins.source_digests import METHOD_DIGESTS, OPTIMIZER_DIGESTS
from tta_bench.testing.samples import encode_image_file

SHARPNESS = 1
METHOD_SOURCE = """
from tta_bench import Method
from .constants import SCALE

class UserMethod(Method):
    def predict(self, batch):
        return SCALE * self.model.logits(batch.images, self.task.texts)
"""
OPTIMIZER_SOURCE = """
from tta_bench import Optimizer

class Walk(Optimizer):
    def start(self): pass
    def propose(self): return 1 * self.rng.standard_normal((self.population, self.dimension))
    def update(self, points, losses): pass
"""


def get_run_id(results):
    return results[0].identity.run_id


def unload_package(package):
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]


def test_identity_changes_with_each_setting_that_affects_results(run, tiny_vit, tmp_path):
    weights = safetensors.torch.load_file(tiny_vit)
    safetensors.torch.save_file(weights | {"logit_scale": weights["logit_scale"] + 1}, tmp_path / tiny_vit.name)
    changes = [
        {},
        {"seeds": 1},
        {"limit": 4},
        {"limit": 4, "subset_seed": 1},
        {"template": "a {}"},
        {"precision": "bf16"},
        {"backbone": tmp_path / tiny_vit.name},
        {"methods": "tpt:views=1"},
        {"methods": "tpt:views=1,lr=0.1"},
    ]
    assert len({get_run_id(run(**{"methods": "zeroshot"} | change)) for change in changes}) == len(changes)


def test_identity_ignores_option_spelling_and_dataset_location(run, dataset_directory, tmp_path):
    copied_directory = shutil.copytree(dataset_directory, tmp_path / "elsewhere" / dataset_directory.name)
    assert get_run_id(run("tpt:views=1")) == get_run_id(
        run([{"name": "tpt", "steps": 1, "views": "1"}], copied_directory, limit=99, subset_seed=5, cache=False)
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda dataset_directory: write_image(dataset_directory / "cat" / "0.png", 99),
        lambda dataset_directory: (dataset_directory / "cat" / "0.png").rename(
            dataset_directory / "sea-lion" / "0.png"
        ),
        lambda dataset_directory: (dataset_directory / "cat" / "0.png").unlink(),
        lambda dataset_directory: (dataset_directory / "cat").rename(dataset_directory / "dog"),
    ],
)
def test_identity_changes_with_the_dataset(run, dataset_directory, change):
    original_run_id = get_run_id(run("zeroshot"))
    change(dataset_directory)
    assert get_run_id(run("zeroshot")) != original_run_id


class FileOptionMethod(Method):
    scale = 1

    class Config(MethodConfig):
        file: Path | None = None
        files: tuple[Path, ...] = ()

    def predict(self, batch):
        return SHARPNESS * self.scale * self.model.logits(batch.images, self.task.texts)


@pytest.mark.parametrize("option", ["file", "files"])
def test_identity_includes_files_named_by_options(run, tmp_path, option):
    run_ids = []
    for text in ("1", "2", "1"):
        (path := tmp_path / "bias").write_text(text)
        run_ids.append(get_run_id(run([{"name": FileOptionMethod, option: path if option == "file" else [path]}])))
    assert run_ids[0] == run_ids[2] != run_ids[1]


def test_identity_includes_values_assigned_by_a_script(run, monkeypatch):
    first_run_id = get_run_id(run(FileOptionMethod))
    monkeypatch.setattr(FileOptionMethod, "scale", 2)
    second_run_id = get_run_id(run(FileOptionMethod))
    monkeypatch.setitem(globals(), "SHARPNESS", 2)
    assert len({first_run_id, second_run_id, get_run_id(run(FileOptionMethod))}) == 3


def test_classes_from_one_factory_have_separate_results(run):
    def create_scaled_method(factor):
        class Scaled(Method):
            def predict(self, batch):
                return factor * self.model.logits(batch.images, self.task.texts)

        return Scaled

    assert len({result.ece for result in run([create_scaled_method(1), create_scaled_method(5)])}) == 2


@pytest.mark.parametrize(
    ("metadata", "is_library"),
    [
        ({"outer-1.dist-info/RECORD": "outer.py,,\r\n\r\n"}, True),
        ({"outer-1.dist-info/RECORD": "outer.py,,", "outer-1.dist-info/direct_url.json": "{}"}, False),
        ({"outer.egg-info/SOURCES.txt": "outer.py"}, False),
    ],
)
def test_pip_target_package_is_excluded_from_identity_only_if_installed_from_an_index(
    run, install_package, metadata, is_library
):
    files = {
        "custom/__init__.py": "",
        "custom/method.py": METHOD_SOURCE,
        "custom/constants.py": "import outer\nSCALE = 1",
    }
    site_directory = install_package(files | {"outer.py": ""} | metadata, methods="custom = custom.method:UserMethod")
    first_run_id = get_run_id(run("custom"))
    (site_directory / "outer.py").write_text("VERSION = 2")
    unload_package("custom")
    unload_package("outer")
    assert (get_run_id(run("custom")) == first_run_id) == is_library
    (site_directory / "custom/constants.py").write_text("import outer\nSCALE = 20")
    assert get_run_id(run("custom")) != first_run_id


def test_result_after_a_partial_reload_is_not_reused_for_the_new_code(run, install_package, tmp_path):
    files = {
        "custom/__init__.py": "",
        "custom/method.py": METHOD_SOURCE,
        "custom/constants.py": "import torch\nSCALE = torch.tensor(1)",
    }
    site_directory = install_package(files, methods="custom = custom.method:UserMethod")
    (first_result,) = run("custom", out=tmp_path)
    (site_directory / "custom/constants.py").write_text("import torch\nSCALE = torch.tensor(0.1)")
    importlib.reload(sys.modules["custom.method"])
    assert run("custom", out=tmp_path)[0].ece == first_result.ece
    unload_package("custom")
    assert run("custom", out=tmp_path)[0].ece != first_result.ece


@pytest.mark.parametrize("cls", [TDA, CMA])
def test_editing_a_comment_in_a_bundled_class_keeps_its_fingerprint(cls, monkeypatch):
    read_bytes = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read_bytes(path) + b"# A comment.")
    assert cls.fingerprint() == f"version {cls.version}"


def test_reassigned_constant_changes_fingerprint_of_bundled_class(monkeypatch):
    fingerprints = {TDA.fingerprint()}
    for value in (0.1, 0.2):
        monkeypatch.setattr("tta_baselines.tda.PLAUSIBLE_PROBABILITY", value)
        fingerprints.add(TDA.fingerprint())
    assert len(fingerprints) == 3


def test_user_method_that_declares_a_version_is_identified_by_its_source(run, tmp_path):
    run_ids = set()
    for scale in (1, 2):
        source = (
            METHOD_SOURCE.replace("from .constants import SCALE", "").replace("SCALE", str(scale)) + "    version = 1"
        )
        (tmp_path / "custom.py").write_text(source)
        run_ids.add(get_run_id(run(f"{tmp_path}/custom.py:UserMethod")))
    assert len(run_ids) == 2


def test_editing_a_method_or_its_imports_never_reuses_a_stale_result(run, install_package, tmp_path):
    files = {
        "custom/__init__.py": "",
        "custom/method.py": METHOD_SOURCE,
        "custom/constants.py": "SCALE = 1",
        "custom/other.py": "",
    }
    site_directory = install_package(files, methods="custom = custom.method:UserMethod")
    (first_result,) = run("custom", out=tmp_path)

    (site_directory / "custom/other.py").write_text("unrelated = True")
    unload_package("custom")
    assert run("custom", out=tmp_path) == [first_result]

    (site_directory / "custom/constants.py").write_text("SCALE = 0.1")
    assert run("custom", out=tmp_path)[0].ece == first_result.ece  # The old code is still loaded.
    unload_package("custom")
    assert run("custom", out=tmp_path)[0].ece != first_result.ece  # The old code's result is not reused.


def test_editing_a_plugin_optimizer_reruns_b2tpt(run, install_package, tmp_path):
    site_directory = install_package({"walk.py": OPTIMIZER_SOURCE}, optimizers="walk = walk:Walk")
    method = "b2tpt-fast:optimizer=walk,population=2,iterations=1"
    (first_result,) = run(method, out=tmp_path)
    (site_directory / "walk.py").write_text(OPTIMIZER_SOURCE.replace("1 *", "9 *"))
    assert run(method, out=tmp_path)[0].ece == first_result.ece
    unload_package("walk")
    assert run(method, out=tmp_path)[0].ece != first_result.ece


def test_result_of_class_without_source_file_is_not_reused(run):
    namespace = {"__name__": "console_without_a_file"}
    exec(METHOD_SOURCE.replace("from .constants import SCALE", "SCALE = 1"), namespace)
    assert get_run_id(run(namespace["UserMethod"])) != get_run_id(run(namespace["UserMethod"]))
    assert len({result.identity.source for result in run(namespace["UserMethod"], seeds=[0, 1])}) == 1


def test_views_and_sample_order_change_only_with_the_engine_version():
    """If these values change, stored results are stale: increment ENGINE_VERSION and update the expected values."""
    image_file = encode_image_file(make_image(0), "PPM")
    _, views = create_view_images([image_file], Views(4, augmix=True), seed=0, size=32)
    samples = [Sample(str(index), 0, b"") for index in range(6)]
    order = [sample.id for sample in Subset(None, samples, {}).shuffle_samples(0)]
    assert (ENGINE_VERSION, order) == (1, list("352140"))
    assert views.pixels[0].mean((1, 2, 3)).tolist() == pytest.approx([0.1395, -0.0638, -0.0779, 0.2144], abs=1e-3)


@pytest.mark.parametrize("method", ["tda", "b2tpt-fast:population=2,iterations=1"])
def test_result_with_release_0_3_source_digest_is_reused(run, method, tmp_path):
    (first_result,) = run(method, out=tmp_path / "out")
    stored_fields = json.loads(first_result.model_dump_json(exclude={"dependencies", "predictions_checksum"}))
    stored_fields["identity"]["source"] = METHOD_DIGESTS[first_result.method]
    stored_fields["identity"]["files"] = dict.fromkeys(first_result.identity.files, OPTIMIZER_DIGESTS["cma"])
    del stored_fields["identity"]["supplied_embeddings"]
    (first_result.folder / "result.json").write_text(json.dumps(stored_fields))
    old_identity = {name: value for name, value in stored_fields["identity"].items() if name != "uneven"}
    old_run_id = compute_digest(old_identity)[:12]
    directory = first_result.folder.rename(str(first_result.folder).replace(first_result.identity.run_id, old_run_id))
    (reused_result,) = run(method, out=tmp_path / "out")
    assert (reused_result.folder, reused_result.seconds, reused_result.identity) == (
        directory,
        first_result.seconds,
        first_result.identity,
    )
