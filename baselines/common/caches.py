"""View aggregation and the per-class cache of low-entropy images, shared by TDA and ADAPT."""

from pydantic import Field
from torch import Tensor

from tta_bench import MethodConfig

from .entropy import select_confident_views
from .options import SelectionFraction


class CacheConfig(MethodConfig):
    views: int = Field(
        1,
        ge=1,
        le=4096,
        description="Number of views per image, including the unaugmented view; the selected views are averaged.",
    )
    selection: SelectionFraction = 0.1
    augmix: bool = Field(False, description="Whether to apply AugMix to the random views.")


def aggregate_views(views: Tensor, classifier: Tensor, selection: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean embedding, logits and probabilities of the `selection` fraction of views with the lowest entropy.

    `views` has shape [..., views, dimension]. The mean embedding is not normalized again.
    """
    logits = views @ classifier.T
    if views.shape[-2] > 1:
        selected_indices = select_confident_views(logits, selection)[..., None]
        views, logits = views.take_along_dim(selected_indices, -2), logits.take_along_dim(selected_indices, -2)
    return views.mean(-2), logits.mean(-2), logits.softmax(-1).mean(-2)


def allocate_slot(cached_entropies: list[float], entropy: float, capacity: int) -> int | None:
    """Insert `entropy` into `cached_entropies` and return its index. A full cache evicts its highest entropy.

    Return None, without inserting, if the cache is full and `entropy` is not below the highest cached entropy.
    """
    if len(cached_entropies) < capacity:
        cached_entropies.append(entropy)
        return len(cached_entropies) - 1
    if entropy >= (max_entropy := max(cached_entropies)):
        return None
    slot = cached_entropies.index(max_entropy)
    cached_entropies[slot] = entropy
    return slot
