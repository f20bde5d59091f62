"""The evaluation loop. It receives only image contents, so no label can reach a method."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import batched

from ..data.decoding.encoded_image import EncodedImage
from ..method import Batch
from ..views.images import create_batch_images, plan_views
from ..views.prefetch import choose_worker_count, count_blocks, prefetch_views
from .session import BatchPredictions, MethodSession


def predict_stream(
    session: MethodSession,
    images: Iterable[EncodedImage],
    needs_pixels: Callable[[Sequence[str]], list[bool]],
    workers: int | None,
) -> Iterator[BatchPredictions]:
    """Yield the predictions for each batch of `images`. The first image has stream index `session.predicted_count`."""
    task, views, batch_size = session.task, session.method.views, session.batch_size
    device, preprocess = session.backend.device_config.device, session.backend.info.preprocess
    plans = (plan_views(batch, views, task.seed, preprocess) for batch in batched(images, batch_size, strict=False))
    full_batch_count, last_batch_size = divmod(task.length - session.predicted_count, batch_size)
    block_count = full_batch_count * count_blocks(batch_size, views) + count_blocks(last_batch_size, views)
    worker_count = min(choose_worker_count(workers, device), block_count)
    with closing(prefetch_views(plans, views, preprocess.size, needs_pixels, worker_count, device)) as batches:
        for plan, prefetched_views in batches:
            # Keep no reference to the batch, so that the backend can free the intermediate results cached for it.
            yield session.predict(Batch(*create_batch_images(plan, views, prefetched_views)))
