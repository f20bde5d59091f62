"""Checking that a checkpoint was trained with the current backbone, because a mismatch silently lowers accuracy."""

import torch

from ..errors import UsageError
from ..prompts.checkpoints import Checkpoint
from .backends.base import Backend, compute_sign_digest, require_prompt_backend


def require_same_backbone(checkpoint: Checkpoint, backend: Backend) -> None:
    """Raise `UsageError` if `checkpoint` was trained with weights that differ from those of `backend`.

    CoOp's files do not record their backbone, and a model passed to `as_module` has no weights digest. In both
    cases the start token's embedding is compared instead.
    """
    start_token_digest = require_prompt_backend(backend).get_start_token_digest()
    token_prefix = checkpoint.prompt_tensors.get("token_prefix")
    if training_record := checkpoint.record.training if checkpoint.record else checkpoint.tuning:
        is_same_backbone = training_record.weights == backend.weights_digest
        training_backbone = f"other weights ({training_record.backbone})"
        if not backend.weights_digest and (record := checkpoint.record or checkpoint.tuning):
            is_same_backbone = record.start_token in (None, start_token_digest)
    else:
        start_tokens = [] if token_prefix is None else torch.atleast_2d(token_prefix).flatten(0, -2)
        is_same_backbone = set(map(compute_sign_digest, start_tokens)) <= {start_token_digest}
        training_backbone = "another backbone"
    if not is_same_backbone:
        raise UsageError(
            f"{checkpoint.path} was trained with {training_backbone}, not {backend.info.backbone}. Use that backbone."
        )
