"""Counting the images that a method passes through its own copy of the image encoder."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from torch import Tensor, nn
from torch.utils.module_tracker import ModuleTracker


def register_query_hooks(visual: Any, check_limit: Callable[[int], None], add_queries: Callable[[int], None]) -> None:
    """Register forward hooks on `visual` that count the images it encodes.

    The hooks call `check_limit(image_count)` before a forward pass and `add_queries(image_count)` after it.

    A method may call the encoder or only its submodules, so each hooked module has its own image count. The number of
    queries is the maximum of these counts. `copy.deepcopy` does not copy the hook functions, so copies of `visual`
    update the same counts.
    """
    pixel_modules = [visual, *islice((module for module in visual.modules() if isinstance(module, nn.Conv2d)), 1)]
    token_modules = []
    if hasattr(visual, "layer1"):
        pixel_modules += [visual.layer1[0], visual.layer1[0].conv1]
    elif hasattr(visual, "transformer"):
        token_modules = [visual.transformer, visual.transformer.resblocks[0], visual.transformer.resblocks[0].attn]
    hooked_modules = pixel_modules + token_modules
    image_counts = [0] * len(hooked_modules)
    tracker = ModuleTracker()

    def register_hooks(index: int, hooked_module: nn.Module) -> None:
        takes_tokens = hooked_module in token_modules

        def compute_updated_image_count(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
            if tracker.is_bw:  # Activation checkpointing repeats a forward pass that was already counted.
                return image_counts[index]
            return image_counts[index] + _count_images(module, next(iter((*args, *kwargs.values()))), takes_tokens)

        def check_call(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            if (query_count := compute_updated_image_count(module, args, kwargs) - max(image_counts)) > 0:
                check_limit(query_count)

        def record_call(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: object) -> None:
            previous_query_count, image_counts[index] = (
                max(image_counts),
                compute_updated_image_count(module, args, kwargs),
            )
            if image_counts[index] > previous_query_count:
                add_queries(image_counts[index] - previous_query_count)

        hooked_module.register_forward_pre_hook(check_call, with_kwargs=True)
        hooked_module.register_forward_hook(record_call, with_kwargs=True)

    for index, hooked_module in enumerate(hooked_modules):
        register_hooks(index, hooked_module)


def _count_images(module: nn.Module, inputs: object, takes_tokens: bool) -> int:
    """Count the images in `inputs`, which has shape [images, channels, height, width] or holds tokens."""
    if isinstance(inputs, list | tuple) and inputs:  # MaPLe's blocks take the list [tokens, prompts, depth].
        inputs = inputs[0]
    if not isinstance(inputs, Tensor):
        return 0
    if inputs.ndim < (3 if takes_tokens else 4):
        return 1
    is_sequence_first = takes_tokens and any(not getattr(child, "batch_first", True) for child in module.modules())
    return inputs.shape[1 if is_sequence_first else 0]
