"""Reading a model's tensors from a weights file or a training checkpoint, without executing code from the file."""

import argparse
import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from ...errors import UsageError, format_truncated_list, truncate_text

StateDict = dict[str, Tensor]

WRAPPER_KEYS = ("state_dict", "model_state_dict", "model")
# Training scripts store these beside the weights, for example as a learning rate or as hyperparameters.
NUMPY_SCALAR = np.float64().__reduce__()[0]
SAFE_GLOBALS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    *(type(np.dtype(code)) for code in "?ilqefd"),
    *((NUMPY_SCALAR, f"numpy.{module}.multiarray.scalar") for module in ("core", "_core")),
    *((PurePosixPath, f"{module}.PosixPath") for module in ("pathlib", "pathlib._local")),
    *((PureWindowsPath, f"{module}.WindowsPath") for module in ("pathlib", "pathlib._local")),
]
MAX_CAUSE_LENGTH = 300
# Each pattern maps part of a tensor name in transformers' CLIP to OpenAI's, which open_clip also uses.
OPENAI_NAMES = {
    r"^vision_model\.": "visual.",
    r"^text_model\.": "",
    r"encoder\.layers": "transformer.resblocks",
    r"embeddings\.patch_embedding": "conv1",
    r"embeddings\.position_embedding\.weight": "positional_embedding",
    r"embeddings\.": "",
    "pre_layrnorm": "ln_pre",
    "post_layernorm": "ln_post",
    "final_layer_norm": "ln_final",
    "layer_norm": "ln_",
    "self_attn": "attn",
    "fc1": "c_fc",
    "fc2": "c_proj",
}


@contextmanager
def convert_load_errors(source: object, hint: str = "") -> Iterator[None]:
    """Convert any error that a library raises while it loads `source` to a short `UsageError`."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        # Replace PyTorch's message, which recommends disabling `weights_only`.
        if isinstance(error, pickle.UnpicklingError):
            cause = "it contains more than tensors, is damaged, or is in the format from before PyTorch 1.6"
            hint = "If you trust it, load it with torch and save the model's `state_dict()` alone."
        message = f"Cannot load {source}: {truncate_text(cause or repr(error), MAX_CAUSE_LENGTH).rstrip('.')}. {hint}"
        raise UsageError(message.strip()) from error


def read_state_dict(*paths: Path) -> StateDict:
    """Return the tensors in `paths`, which are one file or its shards, without wrapper keys and name prefixes."""
    tensors: StateDict = {}
    for path in paths:
        with convert_load_errors(path):
            tensors |= _unwrap_checkpoint(_read_file(path))
    # torch.compile adds `_orig_mod.`, and transformers used to store constant `position_ids`.
    tensors = {name.replace("_orig_mod.", ""): x for name, x in tensors.items() if not name.endswith(".position_ids")}
    # `logit_scale` and the image encoder are siblings, so their names reveal a wrapper's prefix, such as `module.`.
    scale_prefixes = [name.removesuffix("logit_scale") for name in tensors if name.split(".")[-1] == "logit_scale"]
    prefixes = [prefix for prefix in scale_prefixes if any(name.startswith(f"{prefix}vis") for name in tensors)]
    if len(prefixes) > 1:
        raise UsageError(f"{paths[0]} contains several models ({', '.join(prefixes)}). Save one of them separately.")
    if not prefixes or not any(
        name.startswith((f"{prefixes[0]}text", f"{prefixes[0]}transformer")) and "projection" not in name
        for name in tensors
    ):
        raise UsageError(f"{paths[0]} must contain an image encoder, a text encoder and `logit_scale`.")
    if other_names := [name for name in tensors if not name.startswith(prefixes[0])]:
        raise UsageError(
            f"{paths[0]} has tensors outside `{prefixes[0]}` that would be lost: {format_truncated_list(other_names)}. "
            "Save the model's state dict alone, or write a backbone plugin that uses them."
        )
    return {name.removeprefix(prefixes[0]): tensor for name, tensor in tensors.items()}


def has_transformers_names(tensors: StateDict) -> bool:
    return any(name.startswith("vision_model.") for name in tensors)


def convert_to_openai_names(tensors: StateDict) -> StateDict:
    """Rename the tensors of transformers' CLIP to OpenAI's names. Return any other `tensors` unchanged."""
    if "vision_model.embeddings.class_embedding" not in tensors or "text_projection.weight" not in tensors:
        return tensors
    renamed_tensors = {}
    for name, tensor in tensors.items():
        for pattern, replacement in OPENAI_NAMES.items():
            name = re.sub(pattern, replacement, name)
        renamed_tensors[name] = tensor
    for name in [name for name in renamed_tensors if ".q_proj." in name]:
        parts = [renamed_tensors.pop(name.replace("q_proj", f"{letter}_proj")) for letter in "qkv"]
        renamed_tensors[name.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    renamed_tensors["visual.proj"] = renamed_tensors.pop("visual_projection.weight").T.contiguous()
    renamed_tensors["text_projection"] = renamed_tensors.pop("text_projection.weight").T.contiguous()
    return renamed_tensors


def is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _read_file(path: Path) -> object:
    if path.suffix.lower() == ".safetensors":
        return safetensors.torch.load_file(path)
    if is_torchscript(path):
        from torch.jit._serialization import load  # PyTorch has no public reader of TorchScript.

        with warnings.catch_warnings(action="ignore"):
            return load(path, map_location="cpu").state_dict()
    with torch.serialization.safe_globals(SAFE_GLOBALS):
        return torch.load(path, map_location="cpu", weights_only=True)


def _unwrap_checkpoint(content: object) -> StateDict:
    if not isinstance(content, dict):
        raise ValueError(f"it contains a {type(content).__name__}, not a state dict")
    for key in WRAPPER_KEYS:
        if isinstance(content.get(key), dict):
            return _unwrap_checkpoint(content[key])
    if not (tensors := {str(name): value for name, value in content.items() if isinstance(value, Tensor)}):
        raise ValueError(f"it has no tensors at the top level or under {', '.join(WRAPPER_KEYS)}")
    return tensors
