"""The `embed` command: writing a dataset's image embeddings to a file that is itself a dataset."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ..config.settings import EmbedSettings
from ..data.dataset import expand_suites, open_dataset
from ..data.embeddings import EmbeddingsRecord, serialize_embeddings
from ..data.selection import compute_file_digest, select_listed_samples
from ..data.subset import Subset, select_subset
from ..documents import validate_values
from ..errors import UsageError
from ..files import write_files
from ..hashing import compute_digest
from ..method import Batch, Method, MethodConfig, Task
from ..model.backends.base import Backend
from ..model.backends.cached import open_cached_backend
from ..model.queries import Queries
from ..prompts.class_texts import ClassTexts
from .backend_pool import BackendPool, select_local_device_config
from .evaluator import predict_stream
from .outputs import reserve_outputs
from .session import MethodSession

log = logging.getLogger(__name__)


class _EmbeddingMethod(Method):
    """Keeps the embeddings of the latest batch, so that `embed` computes them exactly as a run does."""

    access = "embeddings"
    embeddings: Tensor

    def predict(self, batch: Batch) -> Tensor:
        self.embeddings = self.model.embed_images(batch.images)
        return torch.zeros(len(batch), 1)


def embed(dataset: str | Path, output: str | Path, **settings: Any) -> Path:
    """Write the embeddings of the images of `dataset` to the .npz file `output`, and return its path.

    The file is a dataset for `evaluate`, and gives the same predictions as the images. The settings are data_root,
    backbone, architecture, subset, limit, subset_seed, device, precision, workers, cache, force, progress, server and
    server_wait. Repeating an interrupted call resumes it from the cache.
    """
    arguments = {"dataset": dataset, "output": output, **settings}
    request = validate_values(
        EmbedSettings, {name: value for name, value in arguments.items() if value is not None}, "Embed"
    )
    if request.output.suffix.lower() != ".npz" or request.output.is_dir():
        raise UsageError(f"--output must be a file whose name ends in .npz, not {request.output}.")
    if expand_suites([request.dataset]) != [request.dataset]:
        raise UsageError(f"{request.dataset} is a suite. Embed each of its datasets into its own file.")
    source = open_dataset(request.dataset, request.data_root)
    if source.has_embeddings:
        raise UsageError(f"{request.dataset} already contains embeddings. Pass a dataset of images.")
    samples = select_listed_samples(request.subset, source.samples, source.name) if request.subset else source.samples
    with reserve_outputs({"--output": request.output}, request.force) as resolve_destination, BackendPool() as pool:
        spec, device_config = pool.resolve_backbone(request, select_local_device_config(request))
        subset = select_subset(replace(source, samples=samples), request.limit, request.subset_seed, request.progress)
        subset = replace(subset, samples=[sample for sample in samples if sample.id in subset.image_digests])
        embeddings = _compute_embeddings(subset, pool.get_backend(request, device_config), request)
        record = EmbeddingsRecord(
            backbone=spec.name,
            backbone_digest=spec.digest,
            backbone_spec=spec.model_dump(),
            precision=device_config.precision,
            dataset=source.name,
            dataset_size=len(source.samples),
            card=source.card,
        )
        samples = [replace(sample, file_digest=compute_file_digest(sample)) for sample in subset.samples]
        content = serialize_embeddings(embeddings, samples, source.class_names, record)
        destination = resolve_destination(request.output)
        write_files(destination.parent, {destination.name: content})
    log.info("Wrote %d %s embeddings of %s to %s", len(samples), spec.name, source.name, request.output)
    return request.output


def _compute_embeddings(subset: Subset, backend: Backend, settings: EmbedSettings) -> np.ndarray:
    name, image_count = subset.dataset.name, len(subset.samples)
    task = Task(("image",), ClassTexts.from_sentences([["image"]]), image_count, frozenset(), 0)
    # Use the cache stream of a run with seed 0, which stores the same embeddings.
    stream_digest = compute_digest(subset.content_digest, task.seed)
    stream_name = f"{name}, {backend.info.backbone}, {backend.device_config.precision}"
    batches = []
    with (
        open_cached_backend(backend, stream_digest, stream_name, settings.cache) as cached_backend,
        tqdm(desc=f"Embedding {name}", total=image_count, leave=False, disable=not settings.progress or None) as bar,
    ):
        session = MethodSession(_EmbeddingMethod, MethodConfig(), cached_backend, task, Queries(), name="embed")
        assert isinstance(session.method, _EmbeddingMethod)
        images = map(subset.encoded_image, subset.samples)
        with session.activate():
            for _ in predict_stream(session, images, cached_backend.needs_pixels, settings.workers):
                batches.append(session.method.embeddings.cpu().numpy())
                bar.update(len(batches[-1]))
    return np.concatenate(batches)
