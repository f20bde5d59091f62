"""`--backbone` and `--architecture` select the right architecture, and never a guessed one."""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import randn, read_outcomes
from safetensors.torch import load_file, save_file
from tiny_libraries import write_model

from tta_bench import Images, UsageError
from tta_bench.clip_package import clip
from tta_bench.model.backbones import hub
from tta_bench.model.backbones.lookup import resolve_backbone
from tta_bench.model.backbones.state_dicts import convert_to_openai_names, read_state_dict
from tta_bench.model.devices import select_device_config

PLUGIN = """
from pathlib import Path
from tta_bench import Backbone, BackboneConfig
from tta_bench.model.backbones.openai_models import load_clip

class FileConfig(BackboneConfig):
    path: Path

class FileBackbone(Backbone):
    '''A backbone for tests.'''
    Config = FileConfig

    def load(self):
        return load_clip(self.config.path)
"""


@pytest.fixture(scope="module")
def transformers_directory(tmp_path_factory):
    return write_model("transformers-clip", tmp_path_factory.mktemp("transformers"))


def embed_pixels(*arguments):
    backend = resolve_backbone(*arguments).create_backend(select_device_config("cpu"))
    return backend.embed_images(Images.from_pixels(randn(2, 3, 32, 32)))


def add_prefix(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda tensors: {
            "state_dict": add_prefix("module.", tensors),
            "epoch": 3,
            "args": argparse.Namespace(lr=np.float64(1), out=Path("a")),
        },
        lambda tensors: {"model_state_dict": tensors, "optimizer": {"state": {0: {"step": torch.ones([])}}}},
        lambda tensors: {"model": add_prefix("_orig_mod.module.", tensors)},
        lambda tensors: add_prefix("clip.", tensors),
    ],
)
def test_training_checkpoint_gives_embeddings_of_its_weights(wrap, tiny_vit, tmp_path):
    torch.save(wrap(load_file(tiny_vit)), tmp_path / "epoch_3.pt")
    assert torch.equal(embed_pixels(tmp_path / "epoch_3.pt"), embed_pixels(tiny_vit))


def test_checkpoint_with_two_models_is_refused(tiny_vit, tmp_path):
    tensors = load_file(tiny_vit)
    torch.save(add_prefix("student.", tensors) | add_prefix("teacher.", tensors), tmp_path / "a.pt")
    with pytest.raises(UsageError, match=r"several models \(student\., teacher\.\)"):
        resolve_backbone(tmp_path / "a.pt")


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda tensors: add_prefix("clip.", tensors) | {"adapter.weight": torch.ones(2)}, "lost: adapter.weight"),
        (lambda tensors: add_prefix("clip.", tensors) | {"logit_scale": torch.ones(())}, "lost: logit_scale"),
        (lambda tensors: {name: x for name, x in tensors.items() if name.startswith("visual.")}, "a text encoder"),
        (lambda tensors: {name: x for name, x in tensors.items() if not name.startswith("trans")}, "a text encoder"),
    ],
)
def test_checkpoint_with_extra_or_missing_modules_is_refused(modify, message, tiny_vit, tmp_path):
    torch.save(modify(load_file(tiny_vit)), tmp_path / "a.pt")
    with pytest.raises(UsageError, match=message):
        resolve_backbone(tmp_path / "a.pt")


def test_only_a_complete_set_of_numbered_files_counts_as_shards():
    shards = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
    assert hub.select_model_files(["config.json", *shards]) == ("config.json", shards)
    assert hub.select_model_files(["config.json", shards[0]]) is None
    assert hub.select_model_files(["config.json", "model-best.safetensors", "model-last.safetensors"]) is None


def test_fine_tuned_weights_are_recognized(tiny_vit, tmp_path):
    tensors = {
        name: (x + 0.3 * x.abs().mean() * randn(1, *x.shape)[0]).half() for name, x in load_file(tiny_vit).items()
    }
    save_file(tensors, tmp_path / "tuned.safetensors")
    assert resolve_backbone(tmp_path / "tuned.safetensors").spec.loader == "clip-anytorch"


@pytest.mark.parametrize("replaced_prefix", ["", "visual.", "token_embedding"])
def test_unrelated_weights_require_an_architecture(replaced_prefix, tiny_vit, tmp_path):
    with torch.random.fork_rng([]):
        torch.manual_seed(1)
        tensors = clip.model.CLIP(32, 32, 3, 128, 8, 77, 49408, 128, 2, 2).state_dict()
    tensors = load_file(tiny_vit) | {name: x for name, x in tensors.items() if name.startswith(replaced_prefix)}
    save_file(tensors, path := tmp_path / "laion.safetensors")
    with pytest.raises(UsageError, match="not one of OpenAI's models"):
        resolve_backbone(path)
    with pytest.raises(UsageError, match="not fine-tuned from OpenAI's ViT-B/32"):
        resolve_backbone(path, "ViT-B/32")
    assert resolve_backbone(path, "openai").spec.loader == "clip-anytorch"


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"quick_gelu": True}, "clip-anytorch"),
        ({}, "open_clip"),
        ({"quick_gelu": True, "vision_cfg": {"pool_type": "avg"}}, "open_clip"),
        ({"quick_gelu": True, "text_cfg": {"width": 128, "heads": 4}}, "open_clip"),
    ],
)
def test_adjacent_configuration_overrides_recognition(config, expected, tiny_vit, tmp_path):
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    assert resolve_backbone(shutil.copy(tiny_vit, tmp_path)).spec.loader == expected


def test_open_clip_name_supplies_preprocessing_unless_its_tags_differ(tiny_vit):
    assert json.loads(resolve_backbone(tiny_vit, "ViT-B-16-SigLIP").spec.preprocessing)["resize_mode"] == "squash"
    assert json.loads(resolve_backbone(tiny_vit, "ViT-L-14:laion2b_s32b_b82k").spec.preprocessing)["std"] == [0.5] * 3
    assert json.loads(resolve_backbone(tiny_vit, "ViT-B-32:metaclip_400m").spec.architecture)["quick_gelu"]
    with pytest.raises(UsageError, match="Write --architecture ViT-L-14:TAG"):
        resolve_backbone(tiny_vit, "ViT-L-14")
    with pytest.raises(UsageError, match="Did you mean ViT-B-32"):
        resolve_backbone(tiny_vit, "ViT-B32")


def test_transformers_checkpoint_loads_with_either_library(transformers_directory, tmp_path):
    tensors = read_state_dict(transformers_directory / "model.safetensors")
    torch.save({"state_dict": add_prefix("module.", tensors)}, path := tmp_path / "tuned.ckpt")
    expected = embed_pixels(transformers_directory)
    assert torch.equal(embed_pixels(path, str(transformers_directory)), expected)
    sizes = {"width": 16, "layers": 2, "mlp_ratio": 1.5}
    config = {
        "embed_dim": 16,
        "vision_cfg": sizes | {"image_size": 32, "patch_size": 8, "head_width": 8},
        "text_cfg": sizes | {"vocab_size": 80, "context_length": 32, "heads": 2},
    }
    import open_clip

    model = open_clip.CLIP(**config)
    model.load_state_dict(convert_to_openai_names(tensors))
    torch.testing.assert_close(model.encode_image(randn(2, 3, 32, 32), normalize=True), expected[0])


@pytest.mark.parametrize(
    ("filename", "modify", "message"),
    [
        ("model.safetensors", lambda path: path.unlink(), "has neither open_clip_config.json"),
        ("model.safetensors", lambda path: path.write_bytes(path.read_bytes()[:-9]), "Cannot load"),
        (
            "model.safetensors",
            lambda path: save_file(dict(list(load_file(path).items())[:-1]), path.with_name("model.safetensors")),
            "lacks the tensors",
        ),
        ("preprocessor_config.json", lambda path: path.unlink(), "has no image processor"),
        (
            "preprocessor_config.json",
            lambda path: path.write_text(path.read_text().replace("0.0039", "0.0078")),
            "is not supported",
        ),
        ("tokenizer.json", lambda path: path.unlink(), "has no tokenizer"),
        ("config.json", lambda path: path.write_text('{"model_type": "bert"}'), "image and text encoders"),
    ],
)
def test_incomplete_model_directory_is_refused(filename, modify, message, transformers_directory, tmp_path):
    modify(shutil.copytree(transformers_directory, tmp_path / "model") / filename)
    with pytest.raises(UsageError, match=message):
        embed_pixels(tmp_path / "model")


def test_hub_model_downloads_one_format_and_then_needs_no_network(transformers_directory, tmp_path, monkeypatch):
    filenames = [path.name for path in transformers_directory.iterdir()]
    monkeypatch.setattr(hub, "list_repo_files", lambda _: [*filenames, "pytorch_model.bin", "onnx/config.json"])
    monkeypatch.setattr(hub, "hf_hub_download", lambda _, name: shutil.copy(transformers_directory / name, tmp_path))
    monkeypatch.setattr(
        hub, "try_to_load_from_cache", lambda _, name: str(tmp_path / name) if (tmp_path / name).exists() else None
    )
    spec = resolve_backbone("hf-hub:owner/name").spec
    assert (spec.name, spec.digest) == ("hf-hub:owner/name", resolve_backbone(transformers_directory).spec.digest)
    monkeypatch.setattr(hub, "list_repo_files", lambda _: pytest.fail("The network was used."))
    assert resolve_backbone("hf-hub:owner/name").spec == spec


def test_plugin_backbone_runs_by_name_and_by_file(install_package, run, cli, tiny_vit, tmp_path):
    site_directory = install_package({"backbone_plugin.py": PLUGIN}, backbones="file = backbone_plugin:FileBackbone")
    assert "A backbone for tests." in cli("list", "backbones").stdout
    run("zeroshot", out=tmp_path / "expected")
    for index, name in enumerate(["file", f"{site_directory}/backbone_plugin.py:FileBackbone"]):
        run("zeroshot", backbone=f"{name}:path={tiny_vit}", out=tmp_path / str(index))
        assert list(read_outcomes(tmp_path / str(index)).values()) == list(
            read_outcomes(tmp_path / "expected").values()
        )
