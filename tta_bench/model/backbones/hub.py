"""Downloading a model's files from Hugging Face into its standard cache. Cached files need no network."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import filter as filter_names
from pathlib import Path

from huggingface_hub import hf_hub_download, list_repo_files, try_to_load_from_cache

from ...errors import UsageError

OPEN_CLIP_CONFIG, TRANSFORMERS_CONFIG = "open_clip_config.json", "config.json"
# The weights files of each format, in order of preference. A pattern matches all shards.
SHARD = "-?????-of-?????"
WEIGHTS_PATTERNS = {
    OPEN_CLIP_CONFIG: (
        "open_clip_model.safetensors",
        "open_clip_pytorch_model.safetensors",
        "open_clip_pytorch_model.bin",
    ),
    TRANSFORMERS_CONFIG: (
        "model.safetensors",
        f"model{SHARD}.safetensors",
        "pytorch_model.bin",
        f"pytorch_model{SHARD}.bin",
    ),
}
VOCABULARY_PATTERNS = ("tokenizer.json", "vocab.*", "*.model")
TOKENIZER_PATTERNS = ("*token*.json", "vocab.*", "merges.txt", "*.model")

log = logging.getLogger(__name__)


def select_model_files(filenames: Sequence[str]) -> tuple[str, list[str]] | None:
    """Return the configuration file and the weights files among `filenames`, preferring open_clip's format."""
    for config_filename, patterns in WEIGHTS_PATTERNS.items():
        for pattern in patterns if config_filename in filenames else ():
            weights_filenames = sorted(filter_names(filenames, pattern))
            shard_suffix = f"-of-{len(weights_filenames):05}."
            if weights_filenames and (SHARD not in pattern or all(shard_suffix in name for name in weights_filenames)):
                return config_filename, weights_filenames
    return None


def download_file(repository: str, filename: str) -> Path:
    with _convert_download_errors(repository):
        if isinstance(cached_path := try_to_load_from_cache(repository, filename), str):
            return Path(cached_path)
        log.info("Downloading %s from huggingface.co/%s", filename, repository)
        return Path(hf_hub_download(repository, filename))


def download_model(repository: str, include_weights: bool = True) -> Path:
    """Download one format of the model in `repository`, and return the directory that contains its files."""
    with _convert_download_errors(repository):
        cached_paths = [try_to_load_from_cache(repository, filename) for filename in WEIGHTS_PATTERNS]
        directory = next((Path(path).parent for path in cached_paths if isinstance(path, str)), None)
        if directory and _is_complete(directory, include_weights):
            return directory
        filenames = [filename for filename in list_repo_files(repository) if "/" not in filename]
        if (model_files := select_model_files(filenames)) is None:
            raise UsageError(f"huggingface.co/{repository} has no model in open_clip's or transformers' format.")
        config_filename, weights_filenames = model_files
        log.info("Downloading huggingface.co/%s", repository)
        # Download the configuration last, so that an interrupted download does not appear complete.
        for pattern in (*TOKENIZER_PATTERNS, "*processor_config.json", *(weights_filenames if include_weights else ())):
            for filename in filter_names(filenames, pattern):
                hf_hub_download(repository, filename)
        return Path(hf_hub_download(repository, config_filename)).parent


def has_vocabulary(filenames: Sequence[str]) -> bool:
    return any(filter_names(filenames, pattern) for pattern in VOCABULARY_PATTERNS)


def _is_complete(directory: Path, include_weights: bool) -> bool:
    """Return whether a cached snapshot can be loaded. Another program may have downloaded only some of its files."""
    filenames = [path.name for path in directory.iterdir()]
    filenames += [] if include_weights else [patterns[0] for patterns in WEIGHTS_PATTERNS.values()]
    config_filename, _ = select_model_files(filenames) or (None, None)
    has_processor = has_vocabulary(filenames) and bool(filter_names(filenames, "*processor_config.json"))
    return config_filename == OPEN_CLIP_CONFIG or (config_filename == TRANSFORMERS_CONFIG and has_processor)


@contextmanager
def _convert_download_errors(repository: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # The hub client propagates its HTTP library's exceptions.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UsageError(
            f"Cannot download huggingface.co/{repository} ({cause}). Check the name and the connection, or fetch its "
            "files elsewhere and pass their path as --backbone."
        ) from error
