"""The backbone of an object that the caller passes in Python."""

import hashlib
import logging
import uuid
from functools import cached_property, partial
from pathlib import Path

import torch

from ...hashing import compute_digest, content_digest
from .base import Backbone
from .library import find_tokenizer_files
from .spec import BackboneSpec

# A module whose code is entirely in these packages is determined by its classes, attributes and tensors.
MODEL_LIBRARIES = {"clip", "open_clip", "timm", "torch", "torchvision", "transformers"}
UNHASHED_MODULE_ATTRIBUTES = {"training", "_modules", "_parameters", "_buffers"}

log = logging.getLogger(__name__)


class ObjectBackbone(Backbone):
    """An object that is identified by its `model_id`, or else by its contents if it is a library's torch module.

    Any other object can depend on state that cannot be inspected, so its identity is random.
    """

    def __init__(self, model: object) -> None:
        super().__init__(str(getattr(model, "name", None) or type(model).__name__))
        self._model = model

    def load(self) -> object:
        return self._model

    @cached_property
    def spec(self) -> BackboneSpec:
        model, digest = self._model, None
        if model_id := getattr(model, "model_id", None):
            attributes = [repr(getattr(model, name, None)) for name in ("logit_scale", "resolution")]
            digest = compute_digest(type(model).__module__, type(model).__qualname__, str(model_id), attributes)
        elif isinstance(model, torch.nn.Module) and all(map(_has_only_library_code, model.modules())):
            digest = compute_digest(_compute_module_digest(model), _compute_processor_digests(model))
        else:
            log.info("%s has no model_id, so later calls will not reuse its results or embeddings.", self.name)
        return BackboneSpec(
            name=self.name, weights=digest or uuid.uuid4().hex, loader="object", tokenizer=None, preprocessing=None
        )


def _has_only_library_code(module: torch.nn.Module) -> bool:
    """Return whether the class, forward hooks and function attributes of `module` are from `MODEL_LIBRARIES`."""
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    functions = [
        value.func if isinstance(value, partial) else value for value in filter(callable, vars(module).values())
    ]
    return not isinstance(module, torch.jit.ScriptModule) and all(
        str(getattr(code, "__module__", "")).partition(".")[0] in MODEL_LIBRARIES
        for code in [type(module), *hooks, *functions]
    )


def _compute_processor_digests(model: object) -> dict[str, str]:
    """Return the digests of a transformers model's tokenizer and image processor files, if they are local."""
    if not (source := getattr(model, "name_or_path", None)):
        return {}
    paths = [*find_tokenizer_files(Path(source)), *Path(source).glob("*processor_config.json")]
    return {path.name: content_digest(path) for path in paths}


def _compute_module_digest(model: torch.nn.Module) -> str:
    """Return a digest of each submodule's class, attributes (which include any `config`), parameters and buffers."""
    sha256 = hashlib.sha256()
    for module_name, module in model.named_modules():
        attributes = {name: value for name, value in vars(module).items() if name not in UNHASHED_MODULE_ATTRIBUTES}
        sha256.update(repr((module_name, type(module))).encode())
        for name, value in sorted((attributes | module._parameters | module._buffers).items()):
            if isinstance(value, torch.Tensor):
                sha256.update(value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
                value = (value.dtype, value.shape)
            sha256.update(repr((name, sorted(map(repr, value)) if isinstance(value, set) else value)).encode())
    return sha256.hexdigest()
