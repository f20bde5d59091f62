"""Test utilities that need no download: the contract that the built-in methods satisfy, and a tiny CLIP."""

from .contract import CONTRACT, check_contract
from .samples import CLASS_NAMES, build, make_batch
from .tiny import tiny_checkpoint, tiny_clip, tiny_weights

__all__ = [
    "CLASS_NAMES",
    "CONTRACT",
    "build",
    "check_contract",
    "make_batch",
    "tiny_checkpoint",
    "tiny_clip",
    "tiny_weights",
]
