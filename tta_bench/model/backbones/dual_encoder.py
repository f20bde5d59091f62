"""`DualEncoder`: a loaded model of any library, with the tokenizer and the preprocessing that belong to it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import nn

from ...prompts.tokenizer import Tokenizer
from ...views.spec import PreprocessConfig
from .towers import TextTower, VisionTower


@dataclass(frozen=True)
class DualEncoder:
    module: Any
    """A frozen fp32 module on the CPU, with `visual`, `encode_image`, `encode_text` and `logit_scale`."""
    tokenizer: Tokenizer
    preprocess: PreprocessConfig
    token_embedding: nn.Embedding
    """The submodule of `module` whose output soft prompts replace."""
    vision_tower: VisionTower | None
    text_tower: TextTower | None
    """A tower is None if the optimized encoder cannot compute it. The library's forward pass then runs."""
    are_towers_verified: bool = False
    """Whether the towers are known to compute the same embeddings as `module`."""


def extract_optional_tower[Tower](extract: Callable[[Any], Tower], module: Any) -> Tower | None:
    """Return `extract(module)`, or None if `module` lacks a layer or a weight that `extract` reads."""
    try:
        return extract(module)
    except AttributeError, TypeError:
        return None
