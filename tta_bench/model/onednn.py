"""Large fp32 matrix products through oneDNN, on the CPUs where PyTorch's default library is slow.

PyTorch's default library is MKL. On AMD processors MKL does not use AVX-512, and has less than half the throughput of
oneDNN.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

# Use oneDNN only for large products, because it compiles a kernel for each shape and copies the right-hand matrix.
MIN_DIMENSION = 32
MIN_MULTIPLICATION_COUNT = 2**23

_dispatch_enabled = ContextVar("onednn_dispatch_enabled", default=True)


def get_processor_name() -> str:
    return str(torch.cpu.get_capabilities().get("cpu_name", ""))


@cache
def is_onednn_faster() -> bool:
    return (
        "AMD" in get_processor_name()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


def addmm(
    addend: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1, out: Tensor | None = None
) -> Tensor:
    """Compute `torch.addmm`; `out` may be `addend`. Under autograd, oneDNN is used only in `OneDNNDispatchMode`."""
    if not any(x.requires_grad for x in (addend, left, right)) and _should_use_onednn(left, right, addend):
        return _onednn_addmm(addend, left, right, beta=beta, alpha=alpha, out=out)
    if out is addend:
        return addend.addmm_(left, right, beta=beta, alpha=alpha)
    return torch.addmm(addend, left, right, beta=beta, alpha=alpha, out=out)


class OneDNNDispatchMode(TorchDispatchMode):
    """Dispatches matrix products to oneDNN. It runs below autograd, so it also applies to backward passes."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Return True, so that `torch.compile` still compiles a method's code in this mode."""
        return True

    def __torch_dispatch__(
        self,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs, aten = kwargs or {}, torch.ops.aten
        if not _dispatch_enabled.get():
            return function(*args, **kwargs)
        if function is aten.mm.default and _should_use_onednn(*args):
            return _onednn_mm(*args)
        if function in (aten.addmm.default, aten.addmm_.default) and kwargs.get("beta", 1):
            addend, left, right = args
            if _should_use_onednn(left, right, addend):
                return _onednn_addmm(*args, **kwargs, out=addend if function is aten.addmm_.default else None)
        return function(*args, **kwargs)


@contextmanager
def disable_onednn_dispatch() -> Iterator[None]:
    """Temporarily disable `OneDNNDispatchMode`.

    Embeddings are shared between runs, so their rounding must not depend on whether a method enabled the mode.
    """
    token = _dispatch_enabled.set(False)
    try:
        yield
    finally:
        _dispatch_enabled.reset(token)


def _should_use_onednn(left: Tensor, right: Tensor, *addend: Tensor) -> bool:
    return (
        is_onednn_faster()
        and all(x.is_cpu and x.dtype == torch.float32 and x.layout == torch.strided for x in (left, right, *addend))
        and left.ndim == right.ndim == 2
        and left.shape[1] == len(right)
        and min(len(left), *right.shape) >= MIN_DIMENSION
        and len(left) * right.numel() >= MIN_MULTIPLICATION_COUNT
        and (right.is_contiguous() or right.T.is_contiguous())
    )


def _onednn_mm(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")
    return product


def _onednn_addmm(
    addend: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1, out: Tensor | None = None
) -> Tensor:
    is_bias = addend.shape == right.shape[1:] and addend.is_contiguous()
    if is_bias and beta == alpha == 1 and out is None:
        return _onednn_mm(left, right, addend)
    product = _onednn_mm(left, right)
    return torch.add(addend if beta == 1 else beta * addend, product, alpha=alpha, out=product if out is None else out)
