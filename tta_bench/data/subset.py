"""Selecting the images that a run evaluates, and verifying that each image can be read and decoded."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from PIL import UnidentifiedImageError
from tqdm import tqdm

from ..errors import UsageError, format_truncated_list
from ..hashing import compute_digest
from .dataset import Dataset
from .decoding.encoded_image import EncodedImage, FileReference
from .decoding.verified_digests import load_verified_digests, save_verified_digests
from .embeddings import SuppliedEmbedding
from .layouts import Sample
from .sampling import shuffle_samples

# Bounds the thread pool's task queue, because an unbounded queue uses memory and delays the response to Ctrl-C.
MAX_QUEUED_IMAGE_COUNT = 256


@dataclass(frozen=True)
class Subset:
    dataset: Dataset
    samples: list[Sample]
    image_digests: dict[str, str]
    narrowed: bool = False
    """Whether a subset file or `skip_trained` excluded images before sampling."""

    @cached_property
    def content_digest(self) -> str:
        rows = sorted((sample.id, sample.label, self.image_digests[sample.id]) for sample in self.samples)
        return compute_digest(rows)

    def shuffle_samples(self, seed: int) -> list[Sample]:
        return shuffle_samples(self.samples, "order", seed)

    def encoded_image(self, sample: Sample) -> EncodedImage:
        if not isinstance(sample.source, Path):
            return _read_image(sample, self.dataset)
        return EncodedImage(FileReference(sample.source, self.image_digests[sample.id]), self.dataset.card.as_displayed)


def select_subset(dataset: Dataset, limit: int | None, subset_seed: int, progress: bool = False) -> Subset:
    """Select at most `limit` images, and raise `UsageError` if any is unreadable.

    The images selected with a smaller `limit` are a subset of those selected with a larger `limit`.
    """
    if len({sample.id for sample in dataset.samples}) < len(dataset.samples):
        raise UsageError(f"{dataset.name} lists an image more than once. Remove the duplicates.")
    samples = shuffle_samples(dataset.samples, "subset", subset_seed)[:limit]
    if dataset.has_embeddings:
        return Subset(dataset, samples, {sample.id: _read_image(sample, dataset).digest() for sample in samples})
    verified_digests = load_verified_digests(dataset.name)
    image_digests, failures = {}, []

    def verify_image(sample: Sample) -> None:
        try:
            image = _read_image(sample, dataset)
            if (image_digest := image.digest()) not in verified_digests:
                image.check()
            image_digests[sample.id] = image_digest
        except UnidentifiedImageError:
            failures.append(f"{sample.source!s}: not an image in a format that Pillow reads")
        except Exception as error:  # Decoders raise many kinds of error on damaged data.
            failures.append(f"{sample.source!s}: {getattr(error, 'strerror', None) or error}")

    with ThreadPoolExecutor() as pool:
        tasks = pool.map(verify_image, samples, buffersize=MAX_QUEUED_IMAGE_COUNT)
        list(tqdm(tasks, f"Checking {dataset.name}", len(samples), leave=False, delay=2, disable=not progress or None))
    if not verified_digests.issuperset(image_digests.values()):
        save_verified_digests(dataset.name, verified_digests.union(image_digests.values()))
    if failures:
        raise UsageError(
            f"Cannot read {len(failures)} of the images of {dataset.name}. Restore or remove them:\n  "
            + format_truncated_list(sorted(failures), "\n  ", max_item_count=20)
        )
    return Subset(dataset, samples, {sample.id: image_digests[sample.id] for sample in samples})


def _read_image(sample: Sample, dataset: Dataset) -> EncodedImage:
    content = sample.source.read_bytes() if isinstance(sample.source, Path) else sample.source
    return (
        SuppliedEmbedding(content, False)
        if dataset.has_embeddings
        else EncodedImage(content, dataset.card.as_displayed)
    )
