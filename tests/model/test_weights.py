import sys
import warnings

import pytest
import safetensors.torch
import torch

from tta_bench import UsageError
from tta_bench.model.backbones.openai_models import load_clip
from tta_bench.model.devices import select_device_config


def save_torchscript(state, path):
    root = torch.nn.Module()
    for name, tensor in state.items():
        module, (*parents, leaf) = root, name.split(".")
        for parent in parents:
            if not hasattr(module, parent):
                module.add_module(parent, torch.nn.Module())
            module = getattr(module, parent)
        module.register_buffer(leaf, tensor)
    root.register_buffer("input_resolution", torch.tensor(32))
    with warnings.catch_warnings(action="ignore"):
        torch.jit._script.script(root).save(path)


@pytest.mark.parametrize(
    ("name", "save"), [("a.safetensors", safetensors.torch.save_file), ("a.pt", torch.save), ("a.pt", save_torchscript)]
)
def test_each_format_loads_exact_frozen_weights_without_advancing_global_rng(tiny_vit, tmp_path, name, save):
    state = safetensors.torch.load_file(tiny_vit)
    save(state, str(tmp_path / name))
    rng_state = torch.get_rng_state()
    model = load_clip(tmp_path / name)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert all(torch.equal(tensor, state[key]) for key, tensor in model.state_dict().items())
    assert not any(parameter.requires_grad for parameter in model.parameters())


def test_checkpoint_code_is_not_executed(tmp_path):
    class FileCreator:
        def __reduce__(self):
            return (tmp_path / "touched").touch, ()

    torch.save({"weight": FileCreator()}, tmp_path / "a.pt")
    with pytest.raises(UsageError, match="Cannot load"):
        load_clip(tmp_path / "a.pt")
    assert not (tmp_path / "touched").exists()


def test_pickle_error_does_not_recommend_unsafe_loading(tmp_path):
    torch.save({"weight": torch.nn.Identity()}, tmp_path / "a.pt")
    with pytest.raises(UsageError, match="more than tensors") as error:
        load_clip(tmp_path / "a.pt")
    assert "weights_only" not in str(error.value)


def test_pkg_resources_stub_is_removed_after_import():
    assert "pkg_resources" not in sys.modules or hasattr(sys.modules["pkg_resources"], "__file__")


@pytest.mark.parametrize(
    ("has_cuda", "has_mps", "expected"),
    [(True, True, ("cuda", "fp16")), (False, True, ("mps", "fp32")), (False, False, ("cpu", "fp32"))],
)
def test_auto_selects_fastest_available_device(monkeypatch, has_cuda, has_mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
    device_config = select_device_config()
    assert (device_config.device.type, device_config.precision) == expected
