"""Every registered method's memory is linear in the number of classes."""

import itertools
import tracemalloc

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tta_bench import Method
from tta_bench.config.method_spec import parse_methods
from tta_bench.model.queries import Queries
from tta_bench.registry import METHODS
from tta_bench.runs.session import MethodSession
from tta_bench.testing.samples import make_batch, make_task
from tta_bench.testing.tiny import get_tiny_backend
from tta_bench.testing.trial import create_small_method_entry

# Primes, so that numel() is a multiple of class_count**2 only if two dimensions are multiples of class_count.
SMALL_CLASS_COUNT, LARGE_CLASS_COUNT = 67, 269


class TensorSizeRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.sizes = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        outputs = function(*args, **(kwargs or {}))
        self.sizes.update(output.numel() for output in tree_leaves(outputs) if isinstance(output, torch.Tensor))
        return outputs


def run_method(spec, class_count):
    names = itertools.product("abcdefghijklmnopqrstuvwxyz", repeat=4)
    task = make_task(2, class_names=[" ".join(letters) for letters in itertools.islice(names, class_count)])
    session = MethodSession(spec.cls, spec.config, get_tiny_backend(), task, Queries())
    with session.activate():
        session.predict(make_batch(range(2), session.method.views))


def assert_linear_memory(entry):
    (spec,) = parse_methods([entry], {})
    run_method(spec, 3)  # Warm up, so that lazy imports and caches are not measured.
    peaks = []
    for class_count in (SMALL_CLASS_COUNT, LARGE_CLASS_COUNT):
        # tracemalloc traces NumPy arrays and Python objects. Tensors are measured by TensorSizeRecorder.
        tracemalloc.start()
        try:
            with TensorSizeRecorder() as recorder:
                run_method(spec, class_count)
            _, peak_bytes = tracemalloc.get_traced_memory()
            peaks.append((max(recorder.sizes), peak_bytes))
        finally:
            tracemalloc.stop()
        assert all(size % class_count**2 for size in recorder.sizes - {0}), (
            f"A tensor's size is quadratic in {class_count=}."
        )
    for small_peak, large_peak in zip(*peaks, strict=True):
        assert large_peak <= 1.25 * LARGE_CLASS_COUNT / SMALL_CLASS_COUNT * small_peak, (
            f"Peak memory is superlinear: {small_peak} to {large_peak}."
        )


@pytest.mark.parametrize("name", METHODS.names())
def test_memory_is_linear_in_class_count(name, get_small_options):
    assert_linear_memory(create_small_method_entry(name, get_small_options(METHODS.load(name, Method))))


class QuadraticTensor(Method):
    def predict(self, batch):
        return self.model.logits(batch.images, self.task.texts) @ torch.eye(len(self.task.texts))


class QuadraticList(Method):
    def predict(self, batch):
        self.pairs = [list(pair) for pair in itertools.product(self.task.class_names, repeat=2)]
        return self.model.logits(batch.images, self.task.texts)


@pytest.mark.parametrize(("method", "message"), [(QuadraticTensor, "quadratic"), (QuadraticList, "superlinear")])
def test_quadratic_method_is_detected(method, message):
    with pytest.raises(AssertionError, match=message):
        assert_linear_memory({"name": method})
