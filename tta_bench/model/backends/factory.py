"""Choosing the backend for a loaded model."""

from ..backbones.dual_encoder import DualEncoder
from ..backbones.loaded import wrap_loaded_model
from ..backbones.spec import BackboneSpec
from ..devices import DeviceConfig
from .base import Backend
from .embedder import EmbedderBackend
from .torch_backend import TorchBackend


def create_backend(model: object, spec: BackboneSpec, device_config: DeviceConfig) -> Backend:
    if hasattr(model, "embed_images"):
        return EmbedderBackend(model, spec, device_config)
    dual_encoder = model if isinstance(model, DualEncoder) else wrap_loaded_model(model)
    return TorchBackend(dual_encoder, spec.name, spec.digest, device_config)
