"""Backbones in open_clip's format. open_clip is slow to import, so it is imported only when it is needed."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import torch
from torch.overrides import TorchFunctionMode

from ...documents import read_mapping
from ...errors import UsageError, format_truncated_list, format_unknown_name
from ...prompts.tokenizer import ClipTokenizer, LibraryTokenizer, Tokenizer
from ...views.spec import CLIP_MEAN, CLIP_STD, PreprocessConfig
from .dual_encoder import DualEncoder, extract_optional_tower
from .hub import OPEN_CLIP_CONFIG
from .library import LibraryBackbone
from .state_dicts import StateDict, convert_load_errors, convert_to_openai_names, read_state_dict
from .towers import extract_clip_text, extract_clip_vision

DEFAULT_PREPROCESSING = {
    "mean": list(CLIP_MEAN),
    "std": list(CLIP_STD),
    "interpolation": "bicubic",
    "resize_mode": "shortest",
    "fill_color": 0,
}
UNLIMITED_LENGTH = 10**6
RANDOM_INITIALIZERS = ("normal_", "uniform_", "kaiming_uniform_")


class OpenClipBackbone(LibraryBackbone):
    loader = "open_clip"

    @classmethod
    def from_directory(cls, name: str, weights_paths: Sequence[Path], directory: Path) -> Self:
        config = read_mapping(directory / OPEN_CLIP_CONFIG, "open_clip configuration")
        architecture, preprocessing = config.get("model_cfg"), config.get("preprocess_cfg") or {}
        if not (isinstance(architecture, dict) and isinstance(preprocessing, dict)):
            raise UsageError(f"{directory / OPEN_CLIP_CONFIG} must have the mappings `model_cfg` and `preprocess_cfg`.")
        return cls(name, weights_paths, architecture, _complete_preprocessing(preprocessing), directory)

    @classmethod
    def from_model_name(cls, name: str, weights_paths: Sequence[Path], model_name: str) -> Self:
        """`model_name` is open_clip's `NAME` or `NAME:TAG`. A tag sets the preprocessing and the activation."""
        import open_clip

        model_name, _, tag = model_name.partition(":")
        if model_name not in open_clip.list_models():
            raise UsageError(format_unknown_name("open_clip architecture", model_name, open_clip.list_models()))
        tags = open_clip.list_pretrained_tags_by_model(model_name)
        if tag and tag not in tags:
            raise UsageError(format_unknown_name(f"{model_name} tag", tag, tags))
        choices = [
            _complete_preprocessing(open_clip.get_pretrained_cfg(model_name, tag)) for tag in ([tag] if tag else tags)
        ]
        if any(choice != choices[0] for choice in choices):
            raise UsageError(
                f"The pretrained {model_name} models differ in their preprocessing. Write --architecture "
                f"{model_name}:TAG, with one of the tags {format_truncated_list(tags, max_item_count=20)}."
            )
        preprocessing = choices[0] if choices else DEFAULT_PREPROCESSING
        architecture = open_clip.get_model_config(model_name)
        if open_clip.get_pretrained_cfg(model_name, tag).get("quick_gelu"):
            architecture["quick_gelu"] = True
        return cls(name, weights_paths, architecture, preprocessing, None)

    @property
    def is_openai_architecture(self) -> bool:
        """Whether the configuration specifies only what clip-anytorch infers from the tensors."""
        config = self.architecture
        vision_config, text_config = config.get("vision_cfg", {}), self._text_config
        return (
            bool(config.get("quick_gelu"))
            and self.preprocessing == DEFAULT_PREPROCESSING
            and config.keys() <= {"embed_dim", "quick_gelu", "vision_cfg", "text_cfg"}
            and vision_config.keys() <= {"image_size", "layers", "width", "patch_size"}
            and text_config.keys() <= {"context_length", "vocab_size", "layers", "width", "heads"}
            and text_config.get("width", 512) == 64 * text_config.get("heads", 8)
        )

    def find_tokenizer_files(self) -> list[Path]:
        return super().find_tokenizer_files() if self._text_config.get("hf_tokenizer_name") else []

    def load(self) -> DualEncoder:
        import open_clip

        with convert_load_errors(f"{self.name} with open_clip"), TemporaryDirectory() as temporary_directory:
            # open_clip builds a model from a configuration only if the configuration is a file.
            config = {"model_cfg": self.architecture, "preprocess_cfg": self.preprocessing}
            Path(temporary_directory, OPEN_CLIP_CONFIG).write_text(json.dumps(config), encoding="utf-8")
            model_name = f"local-dir:{temporary_directory}"
            with torch.random.fork_rng([]), _SkipInitialization(), _silence_open_clip():
                model = open_clip.create_model(model_name, load_weights=False, pretrained_text=False)
                has_hub_tokenizer = self._text_config.get("hf_tokenizer_name")
                model.tokenizer = (
                    self._load_hub_tokenizer() if has_hub_tokenizer else open_clip.get_tokenizer(model_name)
                )
            _load_tensors(model, convert_to_openai_names(read_state_dict(*self.weights_paths)))
            return wrap_open_clip(model)

    @property
    def _text_config(self) -> dict[str, Any]:
        text_config = self.architecture.get("text_cfg")
        return text_config if isinstance(text_config, dict) else {}

    def _load_hub_tokenizer(self) -> Any:
        from open_clip.tokenizer import HFTokenizer

        config = self._text_config
        source = str(self.directory) if self.find_tokenizer_files() else config["hf_tokenizer_name"]
        options = config.get("tokenizer_kwargs", {}) | {"trust_remote_code": False}
        return HFTokenizer(
            source, config.get("context_length", 77), tokenizer_mode=config.get("tokenizer_mode"), **options
        )


def wrap_open_clip(model: Any) -> DualEncoder:
    """Freeze and wrap an open_clip model. Unless it has CLIP's vocabulary, it needs a `tokenizer` attribute."""
    import open_clip

    model.float().eval().requires_grad_(False)
    text, config = getattr(model, "text", model), open_clip.get_model_preprocess_cfg(model)
    height, width = open_clip.utils.to_2tuple(config["size"])
    if height != width:
        raise UsageError(f"This model takes images of {height} x {width} pixels, and only square inputs are supported.")
    config = _complete_preprocessing(config)
    preprocess = PreprocessConfig(
        height,
        tuple(config["mean"]),
        tuple(config["std"]),
        config["resize_mode"],
        "bilinear" if config["interpolation"] == "bilinear" else "bicubic",
        fill_value=config["fill_color"],
    )
    return DualEncoder(
        model,
        _wrap_tokenizer(vars(model).pop("tokenizer", None), text),
        preprocess,
        getattr(text, "token_embedding", None) or text.transformer.get_input_embeddings(),
        extract_optional_tower(extract_clip_vision, model.visual),
        extract_optional_tower(extract_clip_text, text),
    )


def _wrap_tokenizer(tokenizer: Any, text_encoder: Any) -> Tokenizer:
    from open_clip.tokenizer import SimpleTokenizer, get_clean_fn

    clip_tokenizer = ClipTokenizer(getattr(tokenizer or text_encoder, "context_length", 0))
    if tokenizer is None:
        if text_encoder.vocab_size != clip_tokenizer.vocabulary_size:
            raise UsageError("This model has its own vocabulary. Set `model.tokenizer = open_clip.get_tokenizer(...)`.")
        return clip_tokenizer
    if getattr(tokenizer, "tokenizer_mode", "") or getattr(tokenizer, "reduction_fn", None):
        raise UsageError("This model's tokenizer rearranges or drops tokens, which class texts do not support.")
    if isinstance(tokenizer, SimpleTokenizer):
        if tokenizer.vocab_size == clip_tokenizer.vocabulary_size and tokenizer.clean_fn is get_clean_fn("lower"):
            return clip_tokenizer

        def tokenize(text: str) -> list[int]:
            return list(tokenizer.encode(text, add_special_tokens=True))
    else:

        def tokenize(text: str) -> list[int]:
            return tokenizer([text], UNLIMITED_LENGTH, pad=False)[0].tolist()

    padding_token = int(tokenizer([""])[0, -1])
    return LibraryTokenizer("the model", tokenize, tokenizer.context_length, tokenizer.vocab_size, padding_token)


def _complete_preprocessing(config: dict[str, Any]) -> dict[str, Any]:
    """Return the keys of `DEFAULT_PREPROCESSING`, with the values from `config` as JSON types."""
    return json.loads(json.dumps({key: config.get(key) or default for key, default in DEFAULT_PREPROCESSING.items()}))


def _load_tensors(model: Any, tensors: StateDict) -> None:
    from open_clip.convert import convert_state_dict
    from open_clip.model import convert_to_custom_text_state_dict

    tensors = convert_state_dict(model, tensors)
    if hasattr(model, "text"):
        tensors = convert_to_custom_text_state_dict(tensors)
    for name in ("logit_scale", "logit_bias"):  # Some checkpoints store these with shape [1].
        if name in tensors and (parameter := getattr(model, name, None)) is not None:
            tensors[name] = tensors[name].reshape(parameter.shape)
    model.load_state_dict(tensors, assign=True)


class _SkipInitialization(TorchFunctionMode):
    """Skips the random initialization of weights, which takes seconds. The checkpoint replaces every weight."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if (
            kwargs
            and getattr(function, "__module__", None) == "torch.nn.init"
            and function.__name__ in RANDOM_INITIALIZERS
        ):
            return kwargs["tensor"]
        return function(*args, **(kwargs or {}))


@contextmanager
def _silence_open_clip() -> Iterator[None]:
    """Suppress open_clip's warnings that the model has no weights yet."""
    logger = logging.getLogger("open_clip.factory")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
