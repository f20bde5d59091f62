"""Resolving the values of `--backbone` and `--architecture` to a `Backbone`. An architecture is never guessed."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ...documents import validate_values
from ...entries import parse_options, split_entry
from ...errors import UsageError, format_unknown_name, warn_once
from ...files import expand_user_path
from ...registry import BACKBONES
from .base import Backbone
from .catalog import HUB_PREFIX, OPENAI_ARCHITECTURE, REPOSITORIES
from .hub import OPEN_CLIP_CONFIG, TRANSFORMERS_CONFIG, download_model, select_model_files
from .library import LibraryBackbone
from .objects import ObjectBackbone
from .open_clip_models import OpenClipBackbone
from .openai_models import OpenAIBackbone, find_weights, identify_openai_model
from .state_dicts import has_transformers_names, read_state_dict
from .transformers_models import TransformersBackbone, read_architecture

LIBRARY_BACKBONES: dict[str, type[OpenClipBackbone | TransformersBackbone]] = {
    OPEN_CLIP_CONFIG: OpenClipBackbone,
    TRANSFORMERS_CONFIG: TransformersBackbone,
}
ARCHITECTURE_HINT = (
    f"Set --architecture to the model that was fine-tuned ({HUB_PREFIX}OWNER/NAME or a directory), to an open_clip "
    f"name such as ViT-B-32, or to `{OPENAI_ARCHITECTURE}` for OpenAI's architecture with QuickGELU."
)

log = logging.getLogger(__name__)


def resolve_backbone(argument: object, architecture: str | None = None) -> Backbone:
    """Return the backbone that `argument` selects. This can download files, but it builds no model."""
    if not isinstance(argument, str | Path):
        backbone = argument if isinstance(argument, Backbone) else ObjectBackbone(argument)
    elif (entry := str(argument)) in REPOSITORIES:
        backbone = OpenAIBackbone(entry, find_weights(entry))
    elif entry.startswith(HUB_PREFIX):
        return _resolve_directory(entry, download_model(entry.removeprefix(HUB_PREFIX)), architecture)
    elif plugin := _resolve_plugin(entry):
        backbone = plugin
    elif entry and (path := expand_user_path(entry)).is_dir():
        return _resolve_directory(path.absolute().name or entry, path, architecture)
    elif entry and path.is_file():
        return _resolve_weights(path.name, [path], architecture)
    else:
        message = format_unknown_name("backbone", entry, [*REPOSITORIES, *BACKBONES.names()])
        raise UsageError(f"{message} Or give {HUB_PREFIX}OWNER/NAME, or a directory or weights file that exists.")
    if architecture:
        warn_once(f"--architecture applies to weights files, and is ignored for {backbone.name}.")
    return backbone


def _resolve_plugin(entry: str) -> Backbone | None:
    """Return the backbone that `NAME:option=value` or `FILE.py:CLASS:option=value` selects, or None."""
    path, name, options_text = split_entry(entry)
    if path is None and name not in BACKBONES.names():
        return None
    cls = BACKBONES.load_file(expand_user_path(path), name, Backbone) if path else BACKBONES.load(name, Backbone)
    config = validate_values(cls.Config, parse_options(entry, options_text), name)
    backbone: Backbone = cls(f"{name}:{options_text}" if options_text else name, config)
    return backbone


def _resolve_directory(name: str, directory: Path, architecture: str | None) -> Backbone:
    filenames = [path.name for path in directory.iterdir()]
    # With `architecture`, the directory needs no configuration of its own.
    model_files = select_model_files([*filenames, *(LIBRARY_BACKBONES if architecture else ())])
    if model_files is None:
        raise UsageError(
            f"{directory} has neither {OPEN_CLIP_CONFIG} with open_clip_model.safetensors, nor {TRANSFORMERS_CONFIG} "
            "with model.safetensors. For weights under another name, pass the file itself as --backbone."
        )
    config_filename, weights_filenames = model_files
    weights_paths = [directory / filename for filename in weights_filenames]
    if architecture:
        return _resolve_weights(name, weights_paths, architecture)
    return LIBRARY_BACKBONES[config_filename].from_directory(name, weights_paths, directory)


def _resolve_weights(name: str, paths: Sequence[Path], architecture: str | None) -> Backbone:
    """Use `architecture`, or else a configuration in the weights' directory, or else recognize OpenAI's weights."""
    path, tensors = paths[0], read_state_dict(*paths)
    openai_name = identify_openai_model(path, tensors) if len(paths) == 1 else None
    config_filenames = [*([TRANSFORMERS_CONFIG] if has_transformers_names(tensors) else []), OPEN_CLIP_CONFIG]
    if architecture in REPOSITORIES and architecture != openai_name:
        raise UsageError(f"{path} was not fine-tuned from OpenAI's {architecture}. {ARCHITECTURE_HINT}")
    if architecture in (OPENAI_ARCHITECTURE, *REPOSITORIES):
        if not openai_name:
            log.warning("%s does not derive from a named OpenAI model. It runs with QuickGELU, as specified.", name)
        return OpenAIBackbone(name, path)
    if architecture:
        backbone = _resolve_architecture(name, paths, architecture, config_filenames)
    elif adjacent_backbone := _create_from_directory(name, paths, path.parent, config_filenames):
        backbone = adjacent_backbone
        if openai_name and isinstance(backbone, OpenClipBackbone) and backbone.is_openai_architecture:
            return OpenAIBackbone(name, path)
    elif openai_name:
        log.info("%s derives from OpenAI's %s, so it runs with QuickGELU.", name, openai_name)
        return OpenAIBackbone(name, path)
    else:
        raise UsageError(
            f"{path} is not one of OpenAI's models, and tensors do not record a model's activation or preprocessing. "
            f"{ARCHITECTURE_HINT}"
        )
    if openai_name and isinstance(backbone, OpenClipBackbone) and not backbone.architecture.get("quick_gelu"):
        log.warning("%s derives from OpenAI's weights, which use QuickGELU, but its architecture specifies GELU.", name)
    return backbone


def _resolve_architecture(
    name: str, paths: Sequence[Path], architecture: str, config_filenames: Sequence[str]
) -> LibraryBackbone:
    if architecture.startswith(HUB_PREFIX):
        directory = download_model(architecture.removeprefix(HUB_PREFIX), include_weights=False)
    elif not (directory := expand_user_path(architecture)).is_dir():
        return OpenClipBackbone.from_model_name(name, paths, architecture)
    if (backbone := _create_from_directory(name, paths, directory, config_filenames)) is None:
        raise UsageError(
            f"The tensor names in {paths[0]} require {' or '.join(config_filenames)}, which {architecture} lacks."
        )
    # A Trainer checkpoint has its own configuration, and lacks only the tokenizer and the image processor.
    if isinstance(backbone, TransformersBackbone) and (paths[0].parent / TRANSFORMERS_CONFIG).is_file():
        backbone.architecture = read_architecture(paths[0].parent)
    return backbone


def _create_from_directory(
    name: str, paths: Sequence[Path], directory: Path, config_filenames: Sequence[str]
) -> LibraryBackbone | None:
    """Return the backbone that the first of `config_filenames` in `directory` describes, or None if it has none."""
    filename = next((filename for filename in config_filenames if (directory / filename).is_file()), None)
    return LIBRARY_BACKBONES[filename].from_directory(name, paths, directory) if filename else None
