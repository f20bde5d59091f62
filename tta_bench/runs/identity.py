"""Computing a run's identity. A stored result is reused only if its identity equals that of the requested run."""

from pathlib import Path

from ..config.method_spec import MethodSpec
from ..data.streams import StreamSpec
from ..data.subset import Subset
from ..hashing import compute_digest, content_digest
from ..method import OptimizerName
from ..model.backbones.spec import BackboneSpec
from ..model.backends.torch_backend import ENGINE_VERSION
from ..prompts.checkpoints import Checkpoint
from ..prompts.templates import Prompts
from ..results.schema import PRESET_OPTION, Identity


def compute_identity(
    method_spec: MethodSpec,
    prompts: Prompts,
    backbone: BackboneSpec,
    precision: str,
    subset: Subset,
    subset_seed: int | None,
    stream: StreamSpec,
    seed: int,
) -> Identity:
    dataset, sampling = subset.dataset, stream.segments[0].sampling
    path_options = {name for name, value in method_spec.config if isinstance(value, Path | Checkpoint)}
    option_digests = {
        name: digest for name, value in method_spec.iterate_options() if (digest := _compute_option_digest(value))
    }
    checkpoint_digest = prompts.checkpoint.digest if prompts.checkpoint else None
    return Identity(
        method=method_spec.name,
        source=method_spec.fingerprint,
        config=method_spec.user_config.model_dump(mode="json", exclude=path_options)
        | (PRESET_OPTION if method_spec.preset else {}),
        files=option_digests | ({"preset": compute_digest(method_spec.cls.per_dataset)} if method_spec.preset else {}),
        engine_version=ENGINE_VERSION,
        weights=backbone.digest,
        precision=precision,
        dataset=dataset.name,
        content=subset.content_digest,
        class_names=compute_digest(dataset.class_names),
        tags=sorted(dataset.card.tags),
        prompts=checkpoint_digest or compute_digest(prompts.name, prompts.templates, prompts.descriptions),
        subset_seed=subset_seed,
        order=stream.order_name,
        seed=seed,
        uneven=(sampling.few_classes, sampling.long_tail) if sampling.is_imbalanced else None,
        supplied_embeddings=dataset.has_embeddings,
    )


def _compute_option_digest(value: object) -> str | None:
    """Return the digest of the optimizer, checkpoint or path that an option names, or None for any other value."""
    if isinstance(value, OptimizerName):
        return value.load().fingerprint()
    if isinstance(value, Checkpoint):
        return value.digest
    return content_digest(value) if isinstance(value, Path) else None
