"""Reading arrays from NumPy and PyTorch files, or from Python objects. No file can execute code."""

import pickle
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import UsageError, format_truncated_list

TORCH_SUFFIXES = (".pt", ".pth")
ARRAY_SUFFIXES = (".npz", ".npy", *TORCH_SUFFIXES)


@dataclass(frozen=True)
class InMemoryArrays:
    """A dataset argument that is a mapping of arrays. Two are equal if they were created from the same mapping."""

    mapping_id: int
    arrays: dict[str, Any] = field(compare=False, repr=False)


class ArrayReader:
    """Reads the arrays of one file or mapping. `content` is a mapping of arrays, or a single unnamed array."""

    def __init__(self, content: Any, description: str) -> None:
        self._content, self.description = content, description

    @classmethod
    def open(cls, path: Path) -> ArrayReader:
        if path.suffix.lower() not in ARRAY_SUFFIXES:
            raise UsageError(f"The name of {path} must end in one of {', '.join(ARRAY_SUFFIXES)}.")
        try:
            return cls(
                _load_torch_file(path) if path.suffix.lower() in TORCH_SUFFIXES else _load_numpy(path), str(path)
            )
        except pickle.UnpicklingError:
            reason = "it is damaged, or contains objects other than tensors, which are never unpickled"
        except Exception as error:  # The loaders raise many kinds of error on damaged data.
            reason = _describe_error(error)
        raise UsageError(f"Cannot read {path}: {reason}.")

    @property
    def has_named_arrays(self) -> bool:
        return isinstance(self._content, Mapping)

    def find_array(self, *keys: str) -> NDArray[Any] | None:
        """Return the array stored under the first of `keys` that is present, or None."""
        key = next((key for key in keys if self.has_named_arrays and key in self._content), None)
        return None if key is None else self._convert_to_array(self._content[key], f"`{key}` in {self.description}")

    def read_array(self, *keys: str) -> NDArray[Any]:
        """Return the unnamed array, or the result of `find_array`. Raise `UsageError` if there is none."""
        if not self.has_named_arrays:
            return self._convert_to_array(self._content, self.description)
        if (array := self.find_array(*keys)) is None:
            present_keys = format_truncated_list(list(map(str, self._content))) or "nothing"
            raise UsageError(
                f"Found no `{keys[0]}` in {self.description}, which has {present_keys}. Add or rename the array, or "
                "give its name in a card's `array_names`."
            )
        return array

    @staticmethod
    def _convert_to_array(value: Any, description: str) -> NDArray[Any]:
        try:
            if isinstance(value, Exception):
                raise value
            if hasattr(value, "detach"):  # A torch tensor. NumPy has no bfloat16.
                value = (value.float() if "bfloat" in str(value.dtype) else value).numpy(force=True)
            array = np.asarray(value)
            array = np.array(array.tolist()) if array.dtype.kind in "OT" else array
            return np.strings.decode(array, "utf-8") if array.dtype.kind == "S" else array
        except Exception as error:
            raise UsageError(f"Cannot read {description}: {_describe_error(error)}.") from error


def _load_numpy(path: Path) -> Any:
    """Return the file's array, or its arrays by name. An unreadable array's value is the exception that it raised."""
    with path.open("rb") as file:
        content = np.load(file, allow_pickle=False)
        if not isinstance(content, Mapping):
            return content
        arrays = {}
        for key in content:
            try:
                arrays[key] = content[key]
            except ValueError as error:  # A pickled array is an error only if it is used.
                arrays[key] = error
        return arrays


def _load_torch_file(path: Path) -> Any:
    import torch

    with warnings.catch_warnings(action="ignore"):
        return torch.load(path, map_location="cpu", weights_only=True)


def _describe_error(error: Exception) -> str:
    # Replace NumPy's messages about pickles, because they recommend loading the file unsafely.
    if "Object arrays" in str(error):
        return (
            "it has dtype=object, which is stored as a pickle, and pickles are never loaded. Save it with a numeric "
            "dtype or `np.array(names, dtype=str)`, or list the names in a card's `class_names`"
        )
    if "pickle" in str(error):
        return "it is not in NumPy's format, and pickles are never loaded"
    return (
        getattr(error, "strerror", None)
        or f"it is damaged or is not an array ({str(error)[:100].strip() or repr(error)})"
    )
