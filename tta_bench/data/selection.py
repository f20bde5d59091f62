"""Filtering samples by an id list file, and excluding a checkpoint's training images."""

import hashlib
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

from ..errors import UsageError, format_truncated_list
from ..files import read_text
from ..hashing import content_digest
from .layouts import Sample


def select_listed_samples(path: Path, samples: Sequence[Sample], dataset_name: str) -> list[Sample]:
    """Return the samples listed in the file `path`. Each line is a sample id, or a path that ends with a sample id."""
    try:
        text = unicodedata.normalize("NFC", read_text(path))
    except OSError as error:
        raise UsageError(f"Cannot read the image list file {path}: {error.strerror}.") from error
    sample_ids = {sample.id for sample in samples}
    id_by_line = {}
    for line in filter(None, map(str.strip, text.splitlines())):
        parts = line.replace("\\", "/").split("/")
        suffixes = ("/".join(parts[start:]) for start in range(len(parts)))
        id_by_line[line] = next((suffix for suffix in suffixes if suffix in sample_ids), None)
    if unknown_lines := [line for line, sample_id in id_by_line.items() if sample_id is None]:
        raise UsageError(
            f"{path} lists images that are not in {dataset_name}: {format_truncated_list(unknown_lines)}. "
            f"Each line must end in an image's id, such as {samples[0].id}."
        )
    if not id_by_line:
        raise UsageError(f"{path} lists no images. Write one per line, such as {samples[0].id}.")
    listed_ids = set(id_by_line.values())
    return [sample for sample in samples if sample.id in listed_ids]


def exclude_samples(excluded_digests: Collection[str], samples: Sequence[Sample]) -> list[Sample]:
    if not excluded_digests:
        return list(samples)
    return [sample for sample in samples if compute_file_digest(sample) not in excluded_digests]


def compute_file_digest(sample: Sample) -> str:
    if sample.file_digest:
        return sample.file_digest
    source = sample.source
    return content_digest(source) if isinstance(source, Path) else hashlib.sha256(source).hexdigest()
