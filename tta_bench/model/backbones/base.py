"""The base class of backbones. It imports no torch, so that settings can be validated quickly."""

import json
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel

from ...hashing import compute_digest, content_digest
from ...plugins.fingerprints import Fingerprinted
from .spec import BackboneSpec

if TYPE_CHECKING:
    from ..backends.base import Backend
    from ..devices import DeviceConfig


class BackboneConfig(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """The base class of a backbone's options. The content of a `Path` option is part of the run's identity."""


class Backbone(Fingerprinted, ABC):
    """The base class of backbones. A subclass implements `load`, and can declare options in `Config`."""

    Config: ClassVar[type[BackboneConfig]] = BackboneConfig
    """The backbone's options, as a subclass of `BackboneConfig`."""

    def __init__(self, name: str, config: Any = None) -> None:
        """Store `name`, which tables show, and `config`, a `Config` instance. Do not load weights here."""
        self.name, self.config = name, config or self.Config()

    @abstractmethod
    def load(self) -> object:
        """Return a model that `as_module` accepts, or an object with `embed_images` and `embed_texts`."""

    @cached_property
    def spec(self) -> BackboneSpec:
        """The backbone's identity. By default it is a digest of the class's source and of the options."""

        def serialize_value(value: object) -> str:
            return content_digest(value) if isinstance(value, Path) else repr(value)

        options = json.dumps(self.config.model_dump(), default=serialize_value)
        digest = compute_digest(self.fingerprint(), options)
        return BackboneSpec(name=self.name, weights=digest, loader="plugin", tokenizer=None, preprocessing=None)

    def create_backend(self, device_config: DeviceConfig) -> Backend:
        """Load the model, and return the backend that runs it."""
        from ..backends.factory import create_backend

        return create_backend(self.load(), self.spec, device_config)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Backbone) and self.spec == other.spec

    def __hash__(self) -> int:
        return hash(self.spec)
