"""Converting a stored result to the current format when it is read. The file is not modified."""

from contextlib import suppress

from ..data.streams import Sampling, Segment, StreamSpec
from ..errors import UsageError
from ..model.backbones.spec import BackboneSpec
from .metrics import compute_balanced_accuracy
from .predictions import read_predictions
from .schema import FORMAT_VERSION, Result


def migrate_format_1(result: Result) -> Result:
    """Return `result` with the fields of format 2 added. Compute `balanced_accuracy` if it is missing."""
    identity = result.identity
    order, _, concentration = identity.order.partition(" ")
    sampling = Sampling(
        few_classes=result.few_classes, long_tail=result.long_tail, limit=result.limit, seed=identity.subset_seed or 0
    )
    segments = [Segment(dataset=result.dataset, sampling=sampling)]
    fields: dict[str, object] = {
        "format_version": FORMAT_VERSION,
        "stream": StreamSpec.model_validate(
            {"segments": segments, "order": order, "concentration": concentration or None}
        ),
        "backbone_spec": BackboneSpec(name=result.backbone, weights=identity.weights),
    }
    if result.balanced_accuracy is None:
        with suppress(UsageError):  # Damaged predictions are reported when they are used.
            predictions = read_predictions(result)
            fields["balanced_accuracy"] = compute_balanced_accuracy(predictions.labels, predictions.is_correct)
    return result.model_copy(update=fields)
