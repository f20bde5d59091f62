"""Datasets of supplied image embeddings: validating their arrays, and the file that `embed` writes."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, PositiveInt, ValidationError

from ..errors import UsageError, format_truncated_list
from .arrays import ArrayReader
from .card import PROMPT_FIELDS, Card
from .class_names import get_comparison_key
from .decoding.encoded_image import EncodedImage
from .labels import assign_labels
from .layouts import Sample

RECORD_KEY = "tta_bench"
ALTERNATIVE_KEYS = {
    "embeddings": ("features", "image_features", "image_embeddings", "feats"),
    "labels": ("targets",),
    "class_names": ("classnames", "classes"),
}
UNIT_NORM_TOLERANCE = 1e-5
"""An embedding whose norm is this close to 1 is not normalized again, which would change its last bits."""


class EmbeddingsRecord(BaseModel, frozen=True):
    """The provenance that `embed` stores as JSON under `RECORD_KEY`."""

    format_version: Literal[1] = 1
    backbone: str
    backbone_digest: str
    backbone_spec: dict[str, Any]
    precision: str
    dataset: str
    dataset_size: PositiveInt
    """The number of images in the dataset, which exceeds the file's row count after `embed --limit`."""
    card: Card
    """The dataset's template and tags."""


@dataclass(frozen=True, eq=False)
class SuppliedEmbedding(EncodedImage):
    """Represents an image of which only the embedding is known. `encoded` is the embedding's fp32 bytes."""

    def open_decoded(self, min_jpeg_reduction: int = 1) -> NoReturn:
        raise UsageError("The method reads pixels, but the dataset has only embeddings. Run it on the images.")


def read_record(reader: ArrayReader) -> EmbeddingsRecord | None:
    if (text := reader.find_array(RECORD_KEY)) is None:
        return None
    try:
        return EmbeddingsRecord.model_validate_json(str(text))
    except ValidationError:
        raise UsageError(
            f"`{RECORD_KEY}` in {reader.description} is damaged, or is from a newer tta-bench. Run `embed` again."
        ) from None


def serialize_embeddings(
    embeddings: NDArray[np.float32], samples: Sequence[Sample], class_names: Sequence[str], record: EmbeddingsRecord
) -> bytes:
    """Return an .npz file with one row per sample. Each of `samples` must have its `file_digest`."""
    record_values = record.model_dump() | {"card": record.card.model_dump(include=PROMPT_FIELDS)}
    np.savez(
        buffer := io.BytesIO(),
        embeddings=embeddings,
        labels=np.array([sample.label for sample in samples]),
        class_names=np.array(class_names),
        ids=np.array([sample.id for sample in samples]),
        file_digests=np.array([sample.file_digest for sample in samples], "S64"),
        tta_bench=np.array(json.dumps(record_values)),
    )
    return buffer.getvalue()


def get_array_keys(card: Card, role: Literal["embeddings", "labels", "class_names"]) -> tuple[str, ...]:
    return (card.array_names[role],) if role in card.array_names else (role, *ALTERNATIVE_KEYS[role])


def read_samples(
    card: Card, reader: ArrayReader, label_reader: ArrayReader, is_recorded: bool
) -> tuple[list[str], list[Sample]]:
    """Return the class keys (the card's) or unconverted class names (the file's), and one sample per embedding."""
    if not (reader.has_named_arrays or card.labels):
        raise UsageError(
            f"{reader.description} has no labels or class names. Write a YAML card with `embeddings` and `labels`, "
            "which name the two files, and either `class_names` or `benchmark`."
        )
    embeddings = reader.read_array(*get_array_keys(card, "embeddings"))
    raw_labels = _flatten_labels(label_reader.read_array(*get_array_keys(card, "labels")), label_reader.description)
    embeddings = _normalize_embeddings(embeddings, len(raw_labels), reader.description)
    keys, labels = _assign_labels(raw_labels, card, reader, label_reader.description)
    ids = [f"{index:06d}" for index in range(len(labels))]
    file_digests: Sequence[str | None] = [None] * len(labels)
    if is_recorded:
        ids, file_digests = (reader.read_array(key).ravel().astype(str).tolist() for key in ("ids", "file_digests"))
        if not len(ids) == len(file_digests) == len(labels):
            raise UsageError(f"`ids` and `file_digests` in {reader.description} must have {len(labels):,} rows.")
    return keys, list(map(Sample, ids, labels, map(np.ndarray.tobytes, embeddings), file_digests, strict=True))


def _normalize_embeddings(array: NDArray[Any], label_count: int, source: str) -> NDArray[np.float32]:
    """Return `array` as unit fp32 vectors of shape [label_count, dimension]."""
    if array.ndim > 2:  # Encoders often leave axes of size 1.
        array = array.squeeze(tuple(axis for axis in range(1, array.ndim) if array.shape[axis] == 1))
    if array.ndim != 2 or len(array) != label_count or not array.size or array.dtype.kind not in "fi":
        hint = " Transpose them." if array.ndim == 2 and array.shape[1] == label_count != len(array) else ""
        raise UsageError(
            f"The embeddings in {source} must be numbers of shape [images, dimension], with a row for each of the "
            f"{label_count:,} labels, not {array.dtype} of shape {list(array.shape)}.{hint}"
        )
    norms = np.sqrt(np.einsum("ij,ij->i", array, array, dtype=np.float64))
    if len(invalid_rows := np.flatnonzero(~np.isfinite(norms) | (norms == 0))):
        raise UsageError(
            f"{source} has embeddings that are zero, NaN or infinite, in rows "
            f"{format_truncated_list(list(map(str, invalid_rows)))}. Compute them again, or remove those rows."
        )
    norms[abs(norms - 1) <= UNIT_NORM_TOLERANCE] = 1
    return np.divide(array, norms[:, None], out=np.empty(array.shape, np.float32))


def _flatten_labels(array: NDArray[Any], source: str) -> NDArray[Any]:
    """Return one integer or string per image. `array` can also be a row, a column, one-hot or floating-point."""
    if array.ndim == 2 and 1 in array.shape:
        array = array.ravel()
    elif array.ndim == 2 and array.dtype.kind in "fiub" and ((array == 1).sum(1) == 1).all():
        array = array.argmax(1) if np.count_nonzero(array) == len(array) else array
    if array.ndim == 1 and array.dtype.kind == "U":
        return array
    if array.ndim != 1 or array.dtype.kind not in "fiub":
        raise UsageError(
            f"The labels in {source} must be one index, name or one-hot row per image, not {array.dtype} of shape "
            f"{list(array.shape)}."
        )
    with np.errstate(invalid="ignore"):
        indices = array.astype(np.int64)
    if len(invalid_rows := np.flatnonzero((indices != array) | (indices < 0))):
        row = invalid_rows[0]
        raise UsageError(f"The labels in {source} must be integers from 0, but row {row} has {array[row]}.")
    return indices


def _assign_labels(
    raw_labels: NDArray[Any], card: Card, reader: ArrayReader, source: str
) -> tuple[list[str], list[int]]:
    """Return the card's class keys or else the file's class names, and the index of each of `raw_labels` in them."""
    is_numeric, spellings = raw_labels.dtype.kind != "U", raw_labels.astype(str).tolist()
    if not card.names and (is_numeric or reader.find_array(*get_array_keys(card, "class_names")) is not None):
        names = _read_class_names(card, reader)
        if is_numeric:
            is_one_based = raw_labels.min() >= 1 and raw_labels.max() == len(names)
            first_label = int(is_one_based) if card.first_label is None else card.first_label
            if raw_labels.min() < first_label or raw_labels.max() >= first_label + len(names):
                raise UsageError(
                    f"The labels in {source} run from {raw_labels.min()} to {raw_labels.max()}, so they are not "
                    f"indices of its {len(names):,} class names."
                )
            return names, (raw_labels - first_label).tolist()
        card = card.model_copy(update={"class_names": dict(zip(names, names, strict=True))})
    elif is_numeric:
        _require_same_class_order(card, reader)
    keys, label_by_spelling = assign_labels(sorted(set(spellings)), card, "test", source)
    return keys, [label_by_spelling[spelling] for spelling in spellings]


def _require_same_class_order(card: Card, reader: ArrayReader) -> None:
    """Raise `UsageError` if the file has one of the card's class names under another label."""
    try:
        file_names = _read_class_names(card, reader)
    except UsageError:  # The card's names replace missing or unreadable ones.
        return
    card_keys = list(map(get_comparison_key, card.names.values()))
    for label, (name, card_key) in enumerate(zip(file_names, card_keys, strict=False)):
        if (key := get_comparison_key(name)) != card_key and key in card_keys:
            raise UsageError(
                f"{name!r} is class {label} in {reader.description}, but class {card_keys.index(key)} in the card. "
                "Remove the card's `class_names` or `benchmark`, or correct the order."
            )


def _read_class_names(card: Card, reader: ArrayReader) -> list[str]:
    if not reader.has_named_arrays:
        raise UsageError(f"{reader.description} has no class names. Add `class_names` or `benchmark` to the card.")
    names = reader.read_array(*get_array_keys(card, "class_names")).squeeze()
    if names.dtype.kind != "U" or names.ndim != 1 or not all(np.strings.strip(names)):
        raise UsageError(
            f"The class names in {reader.description} must be 2 or more non-empty strings, not {names.tolist()!r:.80}."
        )
    return list(names.tolist())
