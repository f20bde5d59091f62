"""The few labelled images that a supervised method trains on."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import batched, filterfalse, islice
from pathlib import Path

import torch
from torch import Tensor

from ..data.dataset import Dataset
from ..data.layouts import Sample
from ..data.selection import compute_file_digest
from ..data.subset import Subset
from ..errors import UsageError, format_truncated_list
from ..hashing import compute_digest, derive_seed
from .images import Images, create_training_views
from .spec import PreprocessConfig


class Shots:
    """Labelled training images. Each epoch has its own order and its own random crops."""

    def __init__(
        self, subset: Subset, seed: int, preprocess: PreprocessConfig, report: Callable[[float, float], None]
    ) -> None:
        self._subset, self._seed, self._preprocess = subset, seed, preprocess
        self.report = report
        """Updates the progress bar. Call it with the completed fraction of the training and the latest loss."""

    def __len__(self) -> int:
        return len(self._subset.samples)

    def batches(self, epoch: int, size: int) -> Iterator[tuple[Images, Tensor]]:
        """Yield batches of `size` images and labels. An incomplete batch is dropped unless it is the only one."""
        seed = derive_seed("epoch", self._seed, epoch)
        for samples in batched(self._subset.shuffle_samples(seed), size, strict=False):
            if len(samples) < min(size, len(self)):
                break
            images = create_training_views(list(map(self._subset.encoded_image, samples)), seed, self._preprocess)
            yield images, torch.tensor([sample.label for sample in samples])


def select_shots(dataset: Dataset, shot_count: int, seed: int, test_samples: Sequence[Sample]) -> list[Sample]:
    """Return `shot_count` samples per class, determined by `seed` and the sample ids.

    Files identical to one of `test_samples` are excluded, because some benchmarks have test images in the training set.
    """
    test_samples_by_size = defaultdict(list)
    for sample in test_samples:
        test_samples_by_size[_get_file_size(sample)].append(sample)
    samples_by_class: list[list[Sample]] = [[] for _ in dataset.class_names]
    for sample in sorted(dataset.samples, key=lambda sample: compute_digest("shots", seed, sample.id)):
        samples_by_class[sample.label].append(sample)

    def is_test_image(sample: Sample) -> bool:
        candidates = test_samples_by_size.get(_get_file_size(sample), [])
        return any(compute_file_digest(sample) == compute_file_digest(candidate) for candidate in candidates)

    shots_by_class = [list(islice(filterfalse(is_test_image, samples), shot_count)) for samples in samples_by_class]
    class_sizes = zip(dataset.class_names, map(len, shots_by_class), strict=True)
    if small_classes := [f"{name} ({count})" for name, count in class_sizes if count < shot_count]:
        raise UsageError(
            f"{dataset.name} has fewer than {shot_count} training images of {format_truncated_list(small_classes)}. "
            "Lower --shots."
        )
    return [sample for samples in shots_by_class for sample in samples]


def _get_file_size(sample: Sample) -> int:
    try:
        return sample.source.stat().st_size if isinstance(sample.source, Path) else len(sample.source)
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from error
