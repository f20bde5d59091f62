"""Safetensors files with a checksum in their metadata. The files remain readable by any safetensors library."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

CHECKSUM_KEY = "tta-bench-sha256"
METADATA_FIELD = "__metadata__"
HEADER_LENGTH_BYTES = 8


class CorruptFileError(ValueError):
    """The file is not valid safetensors, or its content does not match its checksum."""


def serialize_tensors(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> bytes:
    """Return a safetensors file whose checksum covers `tensors` and `metadata`. Equal inputs give equal bytes."""
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header, data = _split_header_and_data(safetensors.torch.save(cpu_tensors))
    header[METADATA_FIELD] = dict(metadata)
    header[METADATA_FIELD][CHECKSUM_KEY] = _compute_checksum(header, data)
    # Encode the header with sorted keys, because the safetensors library writes metadata keys in a random order.
    return _encode_header(header) + data


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the file's tensors and metadata, or raise CorruptFileError. A file with no checksum is not verified."""
    content = path.read_bytes()
    try:
        tensors = safetensors.torch.load(content)
    except safetensors.SafetensorError as error:
        raise CorruptFileError(f"the file is damaged or is not safetensors ({error})") from error
    header, data = _split_header_and_data(content)
    metadata = header.get(METADATA_FIELD) or {}
    checksum = metadata.pop(CHECKSUM_KEY, None)
    if checksum is not None and checksum != _compute_checksum(header, data):
        raise CorruptFileError("the file is damaged (its content does not match its SHA-256 checksum)")
    return tensors, metadata


def _split_header_and_data(content: bytes) -> tuple[dict[str, Any], memoryview]:
    data_offset = HEADER_LENGTH_BYTES + int.from_bytes(content[:HEADER_LENGTH_BYTES], "little")
    return json.loads(content[HEADER_LENGTH_BYTES:data_offset]), memoryview(content)[data_offset:]


def _encode_header(header: dict[str, Any]) -> bytes:
    header_bytes = json.dumps(header, sort_keys=True, separators=(",", ":")).encode()
    header_bytes += b" " * (-len(header_bytes) % HEADER_LENGTH_BYTES)
    return len(header_bytes).to_bytes(HEADER_LENGTH_BYTES, "little") + header_bytes


def _compute_checksum(header: dict[str, Any], data: memoryview) -> str:
    checksum = hashlib.sha256(_encode_header(header))
    checksum.update(data)
    return checksum.hexdigest()
