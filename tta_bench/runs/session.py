"""`MethodSession`: the only code that constructs a method, seeds it and calls `predict`."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import UsageError
from ..method import Batch, Method, MethodConfig, Prediction, Task
from ..model.backends.base import Backend, BackendUnavailableError
from ..model.queries import Queries
from ..model.restriction import create_restricted_model
from ..prompts.tokenizer import ACTIVE_TOKENIZER

VIEWS_PER_BATCH = 64
# Rendering random views on a GPU launches the same number of kernels for any batch up to this size.
GPU_AUGMENTED_VIEWS_PER_BATCH = 256


class MethodSetupError(UsageError):
    """The method rejected its options, its task or the backbone."""


class BatchPredictions(NamedTuple):
    logits: Tensor
    classes: NDArray[np.int64]
    confidences: NDArray[np.float32]
    candidates: NDArray[np.int64] | None
    losses: Sequence[float] = ()


class MethodSession:
    """One method instance on one stream. `queries` counts its queries, and `max_image_queries` limits them."""

    def __init__(
        self,
        cls: type[Method],
        config: MethodConfig,
        backend: Backend,
        task: Task,
        queries: Queries,
        max_image_queries: int | None = None,
        name: str | None = None,
    ) -> None:
        self.backend, self.task = backend, task
        self.predicted_count = 0
        """The number of images predicted so far. The next batch's seed is derived from this count."""
        try:
            with self.activate():
                model = create_restricted_model(backend, cls.access, queries, max_image_queries)
                self.method = cls(config, model, task)
        except BackendUnavailableError:
            raise
        except UsageError as error:
            raise MethodSetupError(f"{name or cls.__name__}: {error}") from error

    @property
    def batch_size(self) -> int:
        return get_batch_size(self.method, self.task, self.backend.device_config.device)

    @property
    def is_resumable(self) -> bool:
        """Whether the method has no state between batches, or implements `state`."""
        return self.method.protocol == "episodic" or type(self.method).state is not Method.state

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Enable gradients, seed the global RNGs and select the backbone's tokenizer. Restore all three on exit."""
        with (
            fork_global_generators(self.task, self.backend.device_config.device),
            torch.enable_grad(),
            ACTIVE_TOKENIZER.set(self.backend.info.tokenizer),
        ):
            yield

    def restore(self, state: dict[str, object], predicted_count: int) -> None:
        with self.activate():
            self.method.restore(state)
        self.predicted_count = predicted_count

    def predict(self, batch: Batch) -> BatchPredictions:
        """Return the method's validated output for the next batch. The caller must be inside `activate()`."""
        method, device_config = self.method, self.backend.device_config
        seed_global_generators(self.task.seed_for(f"batch at {self.predicted_count}"), device_config.device)
        with device_config.create_autograd_context() if method.access in ("gradients", "weights") else nullcontext():
            output = method.predict(batch)
        predictions = _validate_output(output, type(method).__name__, len(batch), len(self.task.class_names))
        # Check only the first batch for probabilities, so that a false positive cannot abort a long run.
        if not self.predicted_count and _are_probabilities(predictions.logits):
            raise UsageError(
                f"{type(method).__name__}.predict returned probabilities, and must return logits. "
                "Return their `.log()`."
            )
        self.predicted_count += len(batch)
        return predictions


def get_batch_size(method: Method, task: Task, device: torch.device) -> int:
    if method.protocol == "whole-set":
        return task.length
    if method.batch_size is None and (method.protocol == "episodic" or type(method).sequential):
        is_augmented_on_gpu = method.views.total_count > 1 and device.type == "cuda"
        return max(
            1, (GPU_AUGMENTED_VIEWS_PER_BATCH if is_augmented_on_gpu else VIEWS_PER_BATCH) // method.views.total_count
        )
    if method.batch_size is None or method.batch_size < 1:
        raise MethodSetupError(f"{type(method).__name__} must set self.batch_size to 1 or more, in its __init__.")
    return method.batch_size


@contextmanager
def fork_global_generators(task: Task, device: torch.device) -> Iterator[None]:
    """Seed the global generators from `task`, and restore the caller's states on exit."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    is_accelerator = device.type != "cpu"
    with torch.random.fork_rng(
        [device] if is_accelerator else [], device_type=device.type if is_accelerator else "cuda"
    ):
        seed_global_generators(task.seed_for("global generators"), device)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def seed_global_generators(seed: int, device: torch.device) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type == "mps":
        torch.mps.manual_seed(seed)
    elif device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def _are_probabilities(scores: Tensor) -> bool:
    """Return whether each row is non-negative and sums to 1. Used as logits, such rows give an incorrect ECE."""
    scores = scores.cpu().float()
    return scores.shape[1] > 1 and bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-4).all())


def _validate_output(output: Tensor | Prediction, name: str, image_count: int, class_count: int) -> BatchPredictions:
    prediction = output if isinstance(output, Prediction) else Prediction(output)
    logits, candidates, losses = prediction.logits, prediction.candidates, [float(loss) for loss in prediction.losses]
    if not isinstance(logits, Tensor) or logits.shape != (image_count, class_count):
        actual_shape_or_type = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise UsageError(
            f"{name}.predict must return a tensor of shape [{image_count}, {class_count}], not {actual_shape_or_type}."
        )
    if candidates is not None and (candidates.ndim != 2 or candidates.shape[1] != image_count or not len(candidates)):
        raise UsageError(
            f"{name}'s candidates must have shape [candidates, {image_count}], not {list(candidates.shape)}."
        )
    cpu_logits = logits.detach().cpu().float()
    confidences = cpu_logits.softmax(1).amax(1)
    if not confidences.isfinite().all() or not np.isfinite(losses).all():
        raise UsageError(f"{name}.predict returned NaN or infinite values, so no result was stored.")
    candidate_classes = None if candidates is None else candidates.cpu().numpy()
    return BatchPredictions(
        logits.detach(), cpu_logits.argmax(1).numpy(), confidences.numpy(), candidate_classes, losses
    )
