"""Selecting and ordering the samples of a stream, as a function of only a seed, the sample ids and the labels."""

from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from ..errors import UsageError
from ..hashing import compute_digest, derive_seed
from .layouts import Sample
from .streams import Sampling, StreamSpec

MAX_TIME_SLOT_COUNT = 100


def shuffle_samples(samples: Sequence[Sample], seed_namespace: str, seed: int) -> list[Sample]:
    return sorted(samples, key=lambda sample: compute_digest(seed_namespace, seed, sample.id))


def order_samples(samples: Sequence[Sample], stream: StreamSpec, seed: int) -> list[Sample]:
    if stream.order == "dirichlet":
        assert stream.concentration is not None
        return order_by_dirichlet(samples, seed, stream.concentration)
    return sort_by_class(samples, seed) if stream.order == "class-sorted" else shuffle_samples(samples, "order", seed)


def sort_by_class(samples: Sequence[Sample], seed: int) -> list[Sample]:
    return [sample for class_samples in _group_by_class(samples, "order", seed) for sample in class_samples]


def order_by_dirichlet(samples: Sequence[Sample], seed: int, concentration: float) -> list[Sample]:
    """Order `samples` by dividing each class among consecutive time slots in Dirichlet-distributed proportions.

    Within a time slot, the samples of one class are contiguous.
    """
    samples_by_class = _group_by_class(samples, "order", seed)
    rng = np.random.default_rng(derive_seed("dirichlet", seed))
    slot_count, class_segments = min(len(samples_by_class), MAX_TIME_SLOT_COUNT), []
    for class_samples in samples_by_class:
        end_indices = np.rint(rng.dirichlet([concentration] * slot_count).cumsum() * len(class_samples)).astype(int)
        sort_keys = np.arange(slot_count) + rng.random(slot_count)
        class_segments += [
            (sort_key, class_samples[start:end])
            for sort_key, start, end in zip(sort_keys, [0, *end_indices], end_indices, strict=False)
        ]
    return [sample for _, class_segment in sorted(class_segments, key=itemgetter(0)) for sample in class_segment]


def select_imbalanced_subset(samples: Sequence[Sample], sampling: Sampling) -> list[Sample]:
    """Keep `few_classes` classes. The fraction kept per class decreases geometrically from 1 to 1 / `long_tail`."""
    if not sampling.is_imbalanced:
        return list(samples)
    samples_by_class = _group_by_class(samples, "uneven", sampling.seed)
    if sampling.few_classes and sampling.few_classes > len(samples_by_class):
        raise UsageError(
            f"--few-classes is {sampling.few_classes}, but only {len(samples_by_class)} classes have images."
        )
    samples_by_class = samples_by_class[: sampling.few_classes]
    fractions = np.geomspace(1, 1 / (sampling.long_tail or 1), len(samples_by_class))
    return [
        sample
        for class_samples, fraction in zip(samples_by_class, fractions, strict=True)
        for sample in class_samples[: max(1, round(fraction * len(class_samples)))]
    ]


def _group_by_class(samples: Sequence[Sample], seed_namespace: str, seed: int) -> list[list[Sample]]:
    """Return the samples of each class, with both the classes and their samples shuffled."""
    samples_by_label = defaultdict(list)
    for sample in shuffle_samples(samples, seed_namespace, seed):
        samples_by_label[sample.label].append(sample)
    return [
        samples_by_label[label]
        for label in sorted(samples_by_label, key=lambda label: compute_digest(seed_namespace, seed, label))
    ]
