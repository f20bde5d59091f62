"""Creating the backend of `as_module`."""

import torch
from torch import nn

from ..model.backbones.loaded import wrap_loaded_model
from ..model.backbones.lookup import resolve_backbone
from ..model.backends.base import Backend
from ..model.backends.torch_backend import TorchBackend
from ..model.devices import select_device_config

BACKBONE_NAME = "this model"
PRECISION_NAMES = {torch.float16: "fp16", torch.bfloat16: "bf16"}


def create_module_backend(
    model: object, architecture: str | None, device: str | torch.device | None, precision: str | None
) -> Backend:
    """Return a backend for a loaded `model`, or for a value of `--backbone`.

    For a loaded model, `device` defaults to the model's. `precision` defaults to the model's on a GPU, else to fp32.
    """
    if not isinstance(model, nn.Module) or hasattr(model, "embed_images"):
        return resolve_backbone(model, architecture).create_backend(
            select_device_config(str(device or "auto"), precision or "auto")
        )
    dual_encoder, weights = wrap_loaded_model(model), list(getattr(model, "visual", model).parameters())
    target_device = select_device_config(str(device or weights[0].device).replace("mps:0", "mps")).device
    narrowest_dtype = min((weight.dtype for weight in weights), key=lambda dtype: dtype.itemsize)
    default_precision = "fp32" if target_device.type == "cpu" else PRECISION_NAMES.get(narrowest_dtype, "fp32")
    device_config = select_device_config(str(target_device), precision or default_precision)
    return TorchBackend(dual_encoder, BACKBONE_NAME, "", device_config)
