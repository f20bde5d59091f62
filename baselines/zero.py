"""ZERO: a vote among an image's confident views (Farina et al., NeurIPS 2024)."""

import torch
from pydantic import Field
from torch import Tensor

from tta_bench import Batch, LogitsModel, Method, MethodConfig, Task, Views

from .common.entropy import select_confident_views
from .common.options import SelectionFraction, ViewCount


class ZeroConfig(MethodConfig):
    views: ViewCount = 64
    selection: SelectionFraction = 0.3
    augmix: bool = Field(False, description="Whether to apply AugMix to the random views.")


class Zero(Method):
    """Predicts by majority vote over each image's most confident views."""

    version = 1
    Config = ZeroConfig
    access = "logits"
    protocol = "episodic"
    model: LogitsModel
    config: ZeroConfig

    def __init__(self, config: ZeroConfig, model: LogitsModel, task: Task) -> None:
        super().__init__(config, model, task)
        self.views = Views(config.views, config.augmix)

    @classmethod
    def expected_queries(cls, config: ZeroConfig, images: int) -> int:
        return images * config.views

    def predict(self, batch: Batch) -> Tensor:
        view_logits = self.model.logits(batch.views, self.task.texts)
        return torch.stack([self.compute_log_vote_counts(logits) for logits in view_logits])

    def compute_log_vote_counts(self, logits: Tensor) -> Tensor:
        """Return log vote counts per class, so that softmax gives the vote fractions.

        If classes tie for the most votes, the class that `_break_tie` selects gets one more vote.
        """
        voter_indices = select_confident_views(logits, self.config.selection)
        vote_counts = logits[voter_indices].argmax(1).bincount(minlength=logits.shape[1]).float()
        is_tied = vote_counts == vote_counts.max()
        if is_tied.sum() > 1:
            ranked_logits = logits[select_confident_views(logits, fraction=1.0)]
            discarded_logits = ranked_logits[len(voter_indices) :]
            vote_counts[_break_tie(discarded_logits if len(discarded_logits) else ranked_logits, is_tied)] += 1
        return vote_counts.clamp_min_(torch.finfo(vote_counts.dtype).tiny).log_()


def _break_tie(ranked_logits: Tensor, is_tied: Tensor) -> Tensor:
    """Return the prediction of the first row of `ranked_logits` that predicts a tied class.

    If no row does, return the tied class with the highest logit in row 0.
    """
    predictions = ranked_logits.argmax(1)
    tied_predictions = predictions[is_tied[predictions]]
    return tied_predictions[0] if len(tied_predictions) else ranked_logits[0].masked_fill(~is_tied, -torch.inf).argmax()
