"""Running on supplied embeddings: checking that the selected backbone computed them, and serving them to a method."""

import io
import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..data.card import SINGLE_TEMPLATE
from ..data.dataset import Dataset
from ..data.decoding.encoded_image import EncodedImage
from ..data.sampling import shuffle_samples
from ..data.subset import Subset
from ..errors import UsageError
from ..model.backbones.spec import BackboneSpec
from ..model.backends.base import Backend
from ..model.backends.stored import StoredBackend
from ..prompts.class_texts import ClassTexts
from ..prompts.text_sources import TemplateSource
from ..views.images import create_batch_images, plan_views
from ..views.rendering import Views

type Vectors = NDArray[np.floating]

MAX_TESTED_IMAGE_COUNT, MAX_TESTED_CLASS_COUNT = 1000, 64
# docs/guides/features.md lists the measurements behind these thresholds.
MIN_ALIGNMENT_RATIO = 1.4
MIN_ALIGNMENT_Z_SCORE = 6
MIN_PROBE_Z_SCORE, MAX_REQUIRED_PROBE_COSINE = 3, 0.5
PROBE_GRID_SIZES, PROBE_SIZE = (1, 4, 16, 64), 224


def create_stored_backend(subset: Subset, backend: Backend) -> Backend:
    sources = {subset.image_digests[sample.id]: sample.source for sample in subset.samples}
    return StoredBackend(backend, {key: source for key, source in sources.items() if isinstance(source, bytes)})


def require_recorded_backbone(dataset: Dataset, backbone: BackboneSpec) -> None:
    """Raise `UsageError` if `embed` recorded a backbone other than `backbone` for `dataset`."""
    if (record := dataset.embeddings_record) and record.backbone_digest != backbone.digest:
        raise UsageError(
            f"The embeddings of {dataset.name} are from {record.backbone} [{record.backbone_digest[:6]}], not "
            f"{backbone.name} [{backbone.digest[:6]}]. Set --backbone to the former, or run `tta-bench embed` again."
        )


def require_matching_backend(dataset: Dataset, backend: Backend) -> None:
    """Raise `UsageError` unless the embeddings of `dataset` are in the embedding space of `backend`.

    If no backbone was recorded, they must align with the class names' embeddings or, since that test is inconclusive
    for few images or obscure names, resemble the backend's own image embeddings. Neither test reads a label.
    """
    backend.require_access("embeddings")
    info, hint = backend.info, "Set --backbone to the model that computed them."
    sources = [sample.source for sample in shuffle_samples(dataset.samples, "alignment", 0)[:MAX_TESTED_IMAGE_COUNT]]
    embeddings = np.stack([np.frombuffer(source, np.float32) for source in sources if isinstance(source, bytes)])
    if (dimension := embeddings.shape[1]) != info.embedding_dim:
        raise UsageError(
            f"The embeddings of {dataset.name} have {dimension} dimensions, but those of {info.backbone} have "
            f"{info.embedding_dim}. {hint} Save them after the model's final projection."
        )
    if dataset.embeddings_record:
        return
    class_names = dataset.class_names[:: math.ceil(len(dataset.class_names) / MAX_TESTED_CLASS_COUNT)]
    texts = ClassTexts(TemplateSource((SINGLE_TEMPLATE,), class_names), tokenizer=info.tokenizer)
    ratio, z_score = compute_alignment(embeddings, backend.embed_texts(texts)[0].cpu().numpy())
    if ratio >= MIN_ALIGNMENT_RATIO and z_score >= MIN_ALIGNMENT_Z_SCORE:
        return
    # One encoder's image embeddings lie in a narrow cone. Unrelated unit vectors have cosines of about 1 / sqrt(d).
    probe_cosine = float((embeddings @ _embed_probe_images(backend).T).mean())
    if probe_cosine < min(MIN_PROBE_Z_SCORE / math.sqrt(dimension), MAX_REQUIRED_PROBE_COSINE):
        raise UsageError(
            f"The embeddings of {dataset.name} are not from {info.backbone}: they match neither its text embeddings "
            f"(alignment {ratio:.2f}, where 1 is chance) nor its image embeddings (cosine {probe_cosine:z.2f}). {hint}"
        )


def compute_alignment(image_embeddings: Vectors, text_embeddings: Vectors) -> tuple[float, float]:
    """Return how strongly the two sets vary along the same directions, as a ratio to chance and as a z-score.

    The ratio is the mean squared product of the centred embeddings, divided by its expectation if one set is rotated
    at random. Centring and the division make it independent of the model's range of cosines.
    """
    covariances = []
    for embeddings in (image_embeddings, text_embeddings):
        centred_embeddings = embeddings - embeddings.mean(0, np.float64)
        covariance = centred_embeddings.T @ centred_embeddings
        if covariance.trace() < 1e-9:  # All of the embeddings are equal.
            return 1, 0
        covariances.append(covariance / covariance.trace())
    image_covariance, text_covariance = covariances
    ratio = len(image_covariance) * np.vdot(image_covariance, text_covariance)
    chance_std = math.sqrt(2) * np.linalg.norm(image_covariance) * np.linalg.norm(text_covariance)
    return float(ratio), float((ratio - 1) / chance_std)


def _embed_probe_images(backend: Backend) -> Vectors:
    """Return the embeddings of fixed images of random colours, from uniform to fine-grained."""
    rng, images = np.random.default_rng(0), []
    for grid_size in PROBE_GRID_SIZES:
        image = Image.fromarray(rng.integers(0, 256, (grid_size, grid_size, 3), np.uint8))
        image.resize((PROBE_SIZE, PROBE_SIZE), Image.Resampling.BICUBIC).save(png := io.BytesIO(), "PNG")
        images.append(EncodedImage(png.getvalue(), as_displayed=False))
    batch, _ = create_batch_images(plan_views(images, Views(), 0, backend.info.preprocess), Views(), {})
    return backend.embed_images(batch)[0].cpu().numpy()
