"""The base class of backbones that consist of weights files and a library's configuration."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from ...hashing import compute_digest, content_digest
from .base import Backbone
from .hub import TOKENIZER_PATTERNS, has_vocabulary
from .spec import BackboneSpec


class LibraryBackbone(Backbone):
    loader: ClassVar[str]

    def __init__(
        self,
        name: str,
        weights_paths: Sequence[Path],
        architecture: dict[str, Any],
        preprocessing: dict[str, Any],
        directory: Path | None,
    ) -> None:
        """`architecture` and `preprocessing` are in the library's format. `directory` holds the tokenizer's files."""
        super().__init__(name)
        self.weights_paths, self.directory = weights_paths, directory
        self.architecture, self.preprocessing = architecture, preprocessing

    @cached_property
    def spec(self) -> BackboneSpec:
        first_digest, *other_digests = map(content_digest, self.weights_paths)
        tokenizer_digests = {path.name: content_digest(path) for path in self.find_tokenizer_files()}
        return BackboneSpec(
            name=self.name,
            weights=compute_digest(first_digest, *other_digests) if other_digests else first_digest,
            loader=self.loader,
            architecture=json.dumps(self.architecture, sort_keys=True),
            tokenizer=compute_digest(tokenizer_digests) if tokenizer_digests else None,
            preprocessing=json.dumps(self.preprocessing, sort_keys=True),
        )

    def find_tokenizer_files(self) -> list[Path]:
        return find_tokenizer_files(self.directory) if self.directory else []


def find_tokenizer_files(directory: Path) -> list[Path]:
    """Return the tokenizer's files in `directory`, or an empty list if they include no vocabulary."""
    paths = [path for pattern in TOKENIZER_PATTERNS for path in directory.glob(pattern)]
    return paths if has_vocabulary([path.name for path in paths]) else []
