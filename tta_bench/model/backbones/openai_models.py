"""OpenAI's CLIP: downloading its weights, recognizing them in a file, and loading them with clip-anytorch."""

import warnings
import zipfile
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...clip_package import clip
from ...hashing import content_digest
from ...prompts.tokenizer import ClipTokenizer
from ...views.spec import PreprocessConfig
from .base import Backbone
from .catalog import OPENAI_SIGNATURES, REPOSITORIES, WEIGHTS_FILENAME
from .dual_encoder import DualEncoder, extract_optional_tower
from .hub import download_file
from .spec import BackboneSpec
from .state_dicts import StateDict, convert_load_errors, convert_to_openai_names, is_torchscript, read_state_dict
from .towers import extract_clip_text, extract_clip_vision

SIGNATURE_TENSORS = ("token_embedding.weight", "visual.conv1.weight")
SIGNATURE_BIT_COUNT = 256
# Fine-tuning changes the sign of few weights. An unrelated model agrees on 50% of the signs, with a deviation of 3%.
MIN_SIGN_AGREEMENT = 0.75


class OpenAIBackbone(Backbone):
    def __init__(self, name: str, weights_path: Path) -> None:
        super().__init__(name)
        self._weights_path = weights_path

    @cached_property
    def spec(self) -> BackboneSpec:
        return BackboneSpec(name=self.name, weights=content_digest(self._weights_path))

    def load(self) -> DualEncoder:
        return wrap_openai_clip(load_clip(self._weights_path))


def find_weights(backbone: str) -> Path:
    """Return the weights file of a named backbone, downloading it if needed."""
    return download_file(REPOSITORIES[backbone], WEIGHTS_FILENAME)


def load_clip(path: Path) -> Any:
    """Return a frozen fp32 CLIP model on the CPU, without advancing the global random generator."""
    with convert_load_errors(f"{path} as OpenAI's architecture", "It must be a complete checkpoint."):
        return build_clip(convert_to_openai_names(read_state_dict(path)))


def build_clip(state_dict: StateDict) -> Any:
    # Build on the meta device, so that `build_model` neither initializes weights nor rounds `state_dict` to fp16.
    with torch.device("meta"), warnings.catch_warnings(action="ignore"):
        model = clip.model.build_model(state_dict)
    model.load_state_dict(state_dict, assign=True)
    causal_mask = model.build_attention_mask()
    for block in model.transformer.resblocks:
        block.attn_mask = causal_mask
    return model.float().requires_grad_(False)


def wrap_openai_clip(model: Any) -> DualEncoder:
    return DualEncoder(
        model,
        ClipTokenizer(model.context_length),
        PreprocessConfig(model.visual.input_resolution),
        model.token_embedding,
        extract_optional_tower(extract_clip_vision, model.visual),
        extract_clip_text(model),
        are_towers_verified=True,
    )


def compute_signature(tensors: StateDict) -> str:
    """Return the signs of `SIGNATURE_BIT_COUNT` evenly spaced values from each tower, in hexadecimal."""
    flat_tensors = [tensors[name].flatten() for name in SIGNATURE_TENSORS]
    samples = [values[np.linspace(0, len(values) - 1, SIGNATURE_BIT_COUNT, dtype=int)] for values in flat_tensors]
    return np.packbits(torch.cat(samples).signbit().numpy()).tobytes().hex()


def identify_openai_model(path: Path, tensors: StateDict) -> str | None:
    """Return the name of the OpenAI model that `tensors`, read from `path`, equal or were fine-tuned from, or None."""
    if name := _match_signature(convert_to_openai_names(tensors)):
        return name
    if is_torchscript(path):  # The archive contains the model's code, and so its activation.
        with zipfile.ZipFile(path) as archive:
            if any(b"class QuickGELU" in archive.read(name) for name in archive.namelist() if name.endswith(".py")):
                return "TorchScript model"
    return None


def _match_signature(tensors: StateDict) -> str | None:
    if not all(name in tensors and tensors[name].numel() for name in SIGNATURE_TENSORS):
        return None
    signs, *known_signs = (
        np.unpackbits(np.frombuffer(bytes.fromhex(signature), np.uint8)).reshape(len(SIGNATURE_TENSORS), -1)
        for signature in (compute_signature(tensors), *OPENAI_SIGNATURES.values())
    )
    agreements = {
        name: (signs == other).mean(1).min() for name, other in zip(OPENAI_SIGNATURES, known_signs, strict=True)
    }
    return next((name for name, agreement in agreements.items() if agreement >= MIN_SIGN_AGREEMENT), None)
