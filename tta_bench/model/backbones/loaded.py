"""Wrapping a model that the caller has already loaded. The caller's model is copied, and is not modified."""

import copy
import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ...errors import UsageError
from ...prompts.tokenizer import ClipTokenizer
from ..optimized.selection import Modality, embed_with_encoder, embed_with_library
from .dual_encoder import DualEncoder
from .open_clip_models import wrap_open_clip
from .openai_models import build_clip, wrap_openai_clip
from .state_dicts import convert_load_errors
from .transformers_models import wrap_transformers_model

# The largest difference allowed between normalized fp32 embeddings. Rounding error is about 1e-6.
REBUILD_TOLERANCE = 1e-4

log = logging.getLogger(__name__)


def wrap_loaded_model(model: Any) -> DualEncoder:
    """Return a `DualEncoder` for a copy of a model of the `clip`, `open_clip` or `transformers` package."""
    packages = {cls.__module__.partition(".")[0] for cls in type(model).__mro__}
    if not (isinstance(model, nn.Module) and (hasattr(model, "visual") or "transformers" in packages)):
        raise UsageError(
            f"This must be an unwrapped model of `clip`, `open_clip` or `transformers`, not a {type(model).__name__}."
        )
    if getattr(model, "transformer", True) is None:
        raise UsageError("This model's text encoder has been removed, and methods need it. Load the complete model.")
    model = copy.deepcopy(model).to("cpu", torch.float32).eval()
    if "transformers" in packages:
        with convert_load_errors(f"the processor of {model.name_or_path!r}", "Load the model with `from_pretrained`."):
            return wrap_transformers_model(model, model.name_or_path)
    if "open_clip" not in packages:
        return _rebuild_openai_model(model)
    dual_encoder = wrap_open_clip(model)
    # With OpenAI's architecture, `weights` access provides the same class as in a run.
    with suppress(UsageError):
        if isinstance(dual_encoder.tokenizer, ClipTokenizer):
            return replace(_rebuild_openai_model(model), preprocess=dual_encoder.preprocess)
    return dual_encoder


@torch.no_grad()
def _rebuild_openai_model(model: Any) -> DualEncoder:
    """Rebuild `model` with clip-anytorch. Raise `UsageError` unless both compute the same embeddings.

    Models with equal weights can still differ in their activation, head count, pooling or `forward` code.
    """
    # TorchScript modules keep their class's name in `original_name`.
    if any(getattr(module, "original_name", type(module).__name__) == "GELU" for module in model.modules()):
        raise UsageError("This model uses GELU, unlike OpenAI's architecture. Load it with `open_clip`.")
    with convert_load_errors("this model as OpenAI's architecture"):
        tensors = {name: tensor.detach() for name, tensor in model.state_dict().items() if name != "attn_mask"}
        rebuilt_model = wrap_openai_clip(build_clip(tensors))
    if (vocabulary_size := rebuilt_model.module.vocab_size) != ClipTokenizer.vocabulary_size:
        raise UsageError(f"This model has vocab_size={vocabulary_size}, not OpenAI's {ClipTokenizer.vocabulary_size}.")
    _compare_embeddings("image", model, rebuilt_model)
    _compare_embeddings("text", model, rebuilt_model)
    return rebuilt_model


def _compare_embeddings(modality: Modality, model: Any, rebuilt_model: DualEncoder) -> None:
    try:
        expected = embed_with_library(model, rebuilt_model, modality)
    except Exception as error:  # A TorchScript model can require a GPU, and some CLIP forks' encoders raise errors.
        log.warning(
            "Cannot run the %s encoder to verify it. Assuming that it matches OpenAI's: %.100r", modality, error
        )
        return
    actual = embed_with_encoder(rebuilt_model, modality)
    if actual.shape != expected.shape or not torch.allclose(actual, expected, rtol=0, atol=REBUILD_TOLERANCE):
        raise UsageError(
            f"This model's {modality} encoder does not match OpenAI's with the same weights, so the predictions would "
            "be wrong. Use an unmodified model."
        )
