"""Loss scaling for a backward pass in fp16, whose range is too narrow for the gradients of an arbitrary loss."""

from collections.abc import Callable

import torch
from torch import Tensor

# The largest magnitude of a scaled output gradient. It leaves a factor of about 4,000 before fp16 overflows.
MAX_SCALED_GRADIENT = 16
MIN_GRADIENT = 1e-30


def call_with_gradient_scaling(encode: Callable[[Tensor], Tensor], prompts: Tensor) -> Tensor:
    """Return `encode(prompts)`. The backward pass scales each candidate's gradient into fp16's range, and back.

    The input and the output have three axes, and the first is the candidate. Each candidate has its own scale, so that
    its gradient is independent of the other candidates.
    """
    if not (prompts.requires_grad and torch.is_grad_enabled()):
        return encode(prompts)
    scales: list[Tensor] = []

    def scale_gradient(gradient: Tensor) -> Tensor:
        scales[:] = [MAX_SCALED_GRADIENT / gradient.abs().amax((1, 2), keepdim=True).clamp(min=MIN_GRADIENT)]
        return gradient * scales[0]

    inputs = prompts.to(torch.float32, copy=True)
    inputs.register_hook(lambda gradient: gradient / scales[0].to(gradient.device))
    embeddings = encode(inputs)
    embeddings.register_hook(scale_gradient)
    return embeddings.clone()  # The caller's own hooks receive unscaled gradients.
