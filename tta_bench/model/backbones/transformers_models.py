"""Backbones in transformers' format. transformers is slow to import, so it is imported only when it is needed."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ...documents import read_mapping
from ...errors import UsageError, format_truncated_list
from ...prompts.tokenizer import LibraryTokenizer
from ...views.rendering import resize_centre_view
from ...views.spec import PreprocessConfig
from .dual_encoder import DualEncoder, extract_optional_tower
from .hub import TRANSFORMERS_CONFIG
from .library import LibraryBackbone
from .state_dicts import convert_load_errors, read_state_dict
from .towers import extract_transformers_text, extract_transformers_vision

MAX_CONTEXT_LENGTH = 256  # Every text is padded to the context length, which is 512 or more for BERT.


class TransformersBackbone(LibraryBackbone):
    loader = "transformers"

    @classmethod
    def from_directory(cls, name: str, weights_paths: Sequence[Path], directory: Path) -> Self:
        architecture = read_architecture(directory)
        paths = sorted(directory.glob("*processor_config.json"))
        preprocessing = {path.name: read_mapping(path, "processor configuration") for path in paths}
        backbone = cls(name, weights_paths, architecture, preprocessing, directory)
        if not (preprocessing and backbone.find_tokenizer_files()):
            raise UsageError(
                f"{directory} has no {'tokenizer' if preprocessing else 'image processor'}. Save the model's processor "
                "there, or pass the original model as --architecture."
            )
        return backbone

    def load(self) -> DualEncoder:
        import transformers

        with convert_load_errors(f"{self.name} with transformers"), torch.random.fork_rng([]), _silence_transformers():
            config = transformers.CONFIG_MAPPING[self.architecture["model_type"]].from_dict(
                copy.deepcopy(self.architecture)
            )
            model_class: Any = transformers.MODEL_MAPPING[type(config)]
            model, report = model_class.from_pretrained(
                None,
                config=config,
                state_dict=read_state_dict(*self.weights_paths),
                dtype=torch.float32,
                output_loading_info=True,
            )
            if names := sorted(report["missing_keys"] or report["unexpected_keys"]):
                kind = "lacks the" if report["missing_keys"] else "has the unexpected"
                raise ValueError(f"the weights file {kind} tensors {format_truncated_list(names, max_item_count=3)}")
            return wrap_transformers_model(model, str(self.directory))


def read_architecture(directory: Path) -> dict[str, Any]:
    architecture = read_mapping(path := directory / TRANSFORMERS_CONFIG, "transformers configuration")
    if not {"model_type", "vision_config", "text_config"} <= architecture.keys():
        raise UsageError(f"{path} does not describe a model with image and text encoders.")
    return architecture


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Suppress the progress bar, and warnings about settings that inference does not use."""
    from transformers.utils import logging

    verbosity, had_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bar:
            logging.enable_progress_bar()


class _Encoder(nn.Module):
    """One encoder of a transformers model. It omits the submodules whose names start with `excluded_prefix`."""

    def __init__(self, model: Any, excluded_prefix: str) -> None:
        super().__init__()
        self.model = copy.copy(model)
        self.model._modules = {
            name: child for name, child in model.named_children() if not name.startswith(excluded_prefix)
        }
        self.model._parameters = {}


class _ImageEncoder(_Encoder):
    def forward(self, pixels: Tensor) -> Tensor:
        return self.model.get_image_features(pixel_values=pixels).pooler_output


class _TextEncoder(_Encoder):
    padding_token: int | None = None
    """None if the encoder attends to its padding."""
    pads_with_end_token = False

    def forward(self, tokens: Tensor) -> Tensor:
        mask = None
        if self.padding_token is not None:
            mask = ((tokens == self.padding_token).cumsum(1) <= int(self.pads_with_end_token)).long()
        return self.model.get_text_features(input_ids=tokens, attention_mask=mask).pooler_output


class TransformersModel(nn.Module):
    """A transformers model with the interface of an open_clip model, which methods with `weights` access use."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.visual, self.text = _ImageEncoder(model, "text"), _TextEncoder(model, "vis")
        self.logit_scale, self.logit_bias = model.logit_scale, getattr(model, "logit_bias", None)

    def encode_image(self, pixels: Tensor) -> Tensor:
        return self.visual(pixels)

    def encode_text(self, tokens: Tensor) -> Tensor:
        return self.text(tokens)


def wrap_transformers_model(model: Any, source: str) -> DualEncoder:
    """Freeze and wrap `model`, with the tokenizer and image processor in `source`, a directory or repository."""
    import transformers

    if not all(hasattr(model, name) for name in ("get_image_features", "get_text_features", "logit_scale")):
        raise UsageError(
            f"{type(model).__name__} is not a dual encoder with image features, text features and a logit scale."
        )
    model.float().requires_grad_(False)
    module, is_siglip = TransformersModel(model).eval(), model.config.model_type.startswith("siglip")
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    if is_siglip and isinstance(tokenizer, transformers.GemmaTokenizer):
        # SigLIP 2 was trained on lowercase text, but its configuration names a tokenizer that keeps the case.
        tokenizer = transformers.Siglip2Tokenizer.from_pretrained(source)
    if not is_siglip:
        module.text.padding_token = tokenizer.pad_token_id
        module.text.pads_with_end_token = tokenizer.pad_token_id == tokenizer.eos_token_id
    context_length = min(
        tokenizer.model_max_length, model.config.text_config.max_position_embeddings, MAX_CONTEXT_LENGTH
    )
    processor = transformers.AutoImageProcessor.from_pretrained(source, backend="pil", trust_remote_code=False)
    return DualEncoder(
        module,
        LibraryTokenizer(
            "the model",
            lambda text: tokenizer.encode(text, verbose=False),
            context_length,
            len(tokenizer),
            tokenizer.pad_token_id,
        ),
        _describe_processor(processor),
        model.text_model.get_input_embeddings(),
        extract_optional_tower(extract_transformers_vision, model),
        extract_optional_tower(extract_transformers_text, model),
    )


def _describe_processor(processor: Any) -> PreprocessConfig:
    """Return the equivalent of `processor`. Raise `UsageError` if it computes other pixels for a test image."""
    sizes = dict(getattr(processor, "size", None) or {})
    crop_size = dict(processor.crop_size)["height"] if getattr(processor, "do_center_crop", False) else None
    if resize_size := sizes.get("shortest_edge") or sizes.get("height"):
        mean: Any
        std: Any
        mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0] * 3, [1] * 3)
        preprocess = PreprocessConfig(
            crop_size or resize_size,
            tuple(mean),
            tuple(std),
            "shortest" if sizes.get("shortest_edge") else "squash",
            Image.Resampling(processor.resample).name.lower(),  # type: ignore[arg-type]
            resize_size,
            floors_crop_offset=True,
        )
        image = Image.fromarray(np.random.default_rng(0).integers(256, size=(61, 83, 3), dtype=np.uint8))
        expected_pixels = processor(image, return_tensors="np").pixel_values[0]
        pixels = ((np.asarray(resize_centre_view(image, preprocess)) / 255 - mean) / std).transpose(2, 0, 1)
        if pixels.shape == expected_pixels.shape and np.allclose(pixels, expected_pixels, atol=1e-4):
            return preprocess
    raise UsageError(
        f"{type(processor).__name__} is not supported with this configuration. The image processor must resize each "
        "image to one square size, optionally crop its centre, and normalize it."
    )
