"""Reference timings: the computation of the released code, unoptimized, on clip-anytorch's public API."""

import copy
import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from tta_bench.clip_package import clip

# On a CPU, the classes are processed in chunks, because one autograd graph for 1,000 classes takes over 20 GB. Chunking
# does not change the operation count.
CLASSES_PER_GRAPH = 100


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def copy_model(model: Any, device: torch.device, is_half: bool) -> Any:
    """Return a copy of `model` on `device`. With `is_half`, it has fp16 weights on a GPU, as after `clip.load`."""
    model = copy.deepcopy(model).to(device).eval()
    if is_half and device.type == "cuda":
        clip.model.convert_weights(model)
    return model


def _measure_median_seconds(function: Callable[[], object], pixels: torch.Tensor) -> float:
    """Return the median seconds of 11 calls on a GPU, where the first calls are slow, or of one call on a CPU."""
    return median(measure_seconds(function) for _ in range(11 if pixels.is_cuda else 1))


def _create_pixels(model: Any, count: int) -> torch.Tensor:
    size = model.visual.input_resolution
    return torch.randn(count, 3, size, size, device=model.logit_scale.device, dtype=model.dtype)


def _tokenize(model: Any, prefix: str, class_names: Sequence[str]) -> torch.Tensor:
    return clip.tokenize([f"{prefix}{name}." for name in class_names]).to(model.logit_scale.device)


class _ImageFiles(Dataset[torch.Tensor]):
    def __init__(self, paths: Sequence[Path], size: int) -> None:
        self.paths, self.transform = paths, clip.clip._transform(size)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(Image.open(self.paths[index]))


def _create_loader(model: Any, paths: Sequence[Path], batch_size: int, worker_count: int) -> DataLoader[torch.Tensor]:
    """Return a loader with CLIP's preprocessing. Like tta-bench, it has workers only for a GPU on Linux."""
    dataset = _ImageFiles(paths, model.visual.input_resolution)
    if not model.logit_scale.is_cuda or sys.platform != "linux":
        return DataLoader(dataset, batch_size)
    return DataLoader(dataset, batch_size, num_workers=worker_count, pin_memory=True, multiprocessing_context="fork")


@torch.no_grad()
def time_zero_shot_image(model: Any, class_names: Sequence[str], paths: Sequence[Path]) -> float:
    """Return the seconds per image of a whole stream, with a worker per core, pinned memory and one synchronization."""
    device = model.logit_scale.device

    def classify_images(image_paths: Sequence[Path]) -> None:
        classifier = F.normalize(model.encode_text(_tokenize(model, "a photo of a ", class_names)))
        loader = _create_loader(model, image_paths, 128, min(16, os.process_cpu_count()))
        embeddings = (F.normalize(model.encode_image(pixels.to(device, non_blocking=True))) for pixels in loader)
        torch.cat([(batch @ classifier.T).argmax(1) for batch in embeddings]).cpu()

    if device.type == "cuda":
        classify_images(paths[:128])  # Warm-up.
    return measure_seconds(lambda: classify_images(paths)) / len(paths)


@torch.no_grad()
def time_tda_image(model: Any, class_names: Sequence[str], paths: Sequence[Path]) -> float:
    """Return the seconds per image with one view, excluding the first image and the encoding of the classes.

    The released code keeps a list of entries per class, and concatenates all entries for each image. Its time thus
    grows until the caches are full, so they start full here, as they are late in a long stream.
    """
    classifier = F.normalize(model.encode_text(_tokenize(model, "a photo of a ", class_names)))
    class_count, device = len(classifier), classifier.device
    max_entropy, zeros = classifier.new_tensor([math.log(class_count)]), classifier.new_zeros(1, class_count)
    positive_cache, negative_cache = (
        [[(row[None], max_entropy, zeros)] * capacity for row in classifier] for capacity in (3, 2)
    )

    def update_entries(entries: list[Any], entry: Any) -> None:
        if entry[1] < entries[-1][1]:
            entries[-1] = entry
        entries.sort(key=lambda entry: entry[1])

    def compute_cache_logits(cache: list[Any], embedding: torch.Tensor, sharpness: float) -> torch.Tensor:
        keys = torch.cat([entry[0] for entries in cache for entry in entries])
        if cache is negative_cache:
            values = torch.cat([entry[2] for entries in cache for entry in entries]) > 0.03
        else:
            labels = torch.tensor([label for label, entries in enumerate(cache) for _ in entries])
            values = F.one_hot(labels, class_count).to(device)
        return (sharpness * (embedding @ keys.T - 1)).exp() @ values.to(keys.dtype)

    end_times = []
    for pixels in _create_loader(model, paths, 1, 8):
        embedding = F.normalize(model.encode_image(pixels.to(device)))
        logits = 100 * embedding @ classifier.T
        entropy, label = -(logits.softmax(1) * logits.log_softmax(1)).sum(1), int(logits.argmax())
        entry = embedding, entropy, logits.softmax(1)
        update_entries(positive_cache[label], entry)
        if 0.2 < float(entropy) / math.log2(class_count) < 0.5:
            update_entries(negative_cache[label], entry)
        logits += 2 * compute_cache_logits(positive_cache, embedding, 5)
        logits -= 0.117 * compute_cache_logits(negative_cache, embedding, 1)
        logits.argmax().item()
        end_times.append(time.perf_counter())
    return (end_times[-1] - end_times[0]) / (len(paths) - 1)


def time_b2tpt_candidate(model: Any, class_names: Sequence[str], batch_size: int) -> float:
    """Return the seconds per candidate. The released code encodes the classes and the batch with and without prompts.

    The released code also tokenizes the unprompted sentences for every candidate.
    """
    pixels, prompted_tokens = _create_pixels(model, batch_size), _tokenize(model, "X " * 8, class_names)
    prompt = pixels.new_ones(5, batch_size, model.visual.conv1.out_channels)

    def score_candidate() -> None:
        model.encode_text(_tokenize(model, "a photo of a ", class_names))
        model.encode_text(prompted_tokens)
        model.encode_image(pixels)
        with model.visual.transformer.register_forward_pre_hook(lambda _, inputs: torch.cat([inputs[0], prompt])):
            model.encode_image(pixels).cpu()

    return _measure_median_seconds(score_candidate, pixels)


def time_tpt_image(model: Any, class_names: Sequence[str]) -> float:
    """Return the seconds per image: encoding 64 views, one backward pass, then encoding the classes and view 0 again.

    Augmentation is excluded, because the released code runs it in other processes. A GPU run uses fp16 autocast.
    """
    pixels, tokens = _create_pixels(model, 64), _tokenize(model, "a photo of a ", class_names)
    shift = pixels.new_zeros(1, 77, model.token_embedding.embedding_dim).requires_grad_()

    @torch.autocast(pixels.device.type, enabled=pixels.is_cuda)
    def adapt_image() -> None:
        views = F.normalize(model.encode_image(pixels))
        with model.token_embedding.register_forward_hook(lambda _, inputs, embeddings: embeddings + shift):
            for token_chunk in tokens.split(len(tokens) if pixels.is_cuda else CLASSES_PER_GRAPH):
                (views[:6] @ F.normalize(model.encode_text(token_chunk)).T).logsumexp(1).sum().backward()
        (model.encode_image(pixels[:1]) @ model.encode_text(tokens).T).cpu()

    return _measure_median_seconds(adapt_image, pixels)
