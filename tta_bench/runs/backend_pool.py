"""Providing the backend that the settings select: local weights, or a server."""

import logging
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Self

from ..config.settings import StreamSettings
from ..errors import UsageError
from ..files import expand_user_path
from ..model.backbones.base import Backbone
from ..model.backbones.catalog import is_downloaded_on_demand
from ..model.backbones.lookup import resolve_backbone
from ..model.backbones.spec import BackboneSpec
from ..model.backends.base import Backend
from ..model.devices import DeviceConfig, select_device_config

if TYPE_CHECKING:
    from ..service.client.backend import RemoteBackend

BackendLoader = Callable[[Backbone, DeviceConfig], Backend]

log = logging.getLogger(__name__)


class BackendPool:
    """Loads each backbone once and connects to each server once. Exiting the context closes the connections."""

    def __init__(self, load_backend: BackendLoader | None = None) -> None:
        self.load_backend = load_backend or cache(load_uncached_backend)
        self._backbones: dict[object, Backbone] = {}
        self._remote_backends: dict[object, RemoteBackend] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for backend in self._remote_backends.values():
            backend.close()

    def resolve_backbone(
        self, settings: StreamSettings, device_config: DeviceConfig
    ) -> tuple[BackboneSpec, DeviceConfig]:
        """Return the specification and device configuration that `get_backend` would use, without loading weights."""
        if settings.server is None:
            return self._get_backbone(settings).spec, device_config
        backend = self.get_backend(settings, device_config)
        return BackboneSpec(name=backend.info.backbone, weights=backend.weights_digest), backend.device_config

    def get_backend(self, settings: StreamSettings, device_config: DeviceConfig) -> Backend:
        """Return the backend. A server chooses its own precision, which can differ from `device_config.precision`."""
        if settings.server is None:
            return self.load_backend(self._get_backbone(settings), device_config)
        if (key := (settings.server, device_config.device, settings.server_wait)) not in self._remote_backends:
            self._remote_backends[key] = _connect_to_server(settings.server, device_config, settings.server_wait)
        _validate_server(self._remote_backends[key], settings)
        return self._remote_backends[key]

    def _get_backbone(self, settings: StreamSettings) -> Backbone:
        argument = settings.backbone
        if (
            key := (argument if isinstance(argument, str) else id(argument), settings.architecture)
        ) not in self._backbones:
            self._backbones[key] = resolve_backbone(argument, settings.architecture)
        return self._backbones[key]


def load_uncached_backend(backbone: Backbone, device_config: DeviceConfig) -> Backend:
    return backbone.create_backend(device_config)


def select_local_device_config(settings: StreamSettings) -> DeviceConfig:
    """Return the local device configuration. With a server, `auto` selects the CPU, because the model is remote."""
    return select_device_config(
        "cpu" if settings.server and settings.device == "auto" else settings.device, settings.precision
    )


def _connect_to_server(url: str, device_config: DeviceConfig, outage_seconds: float) -> RemoteBackend:
    from ..service.client.backend import RemoteBackend

    backend = RemoteBackend(url, device_config.device, outage_seconds)
    log.info("Using %s (%s) at %s", backend.info.backbone, backend.device_config.precision, url)
    return backend


def _validate_server(backend: Backend, settings: StreamSettings) -> None:
    def create_conflict_error(option: str, served_value: str, requested_value: str) -> UsageError:
        return UsageError(
            f"{settings.server} serves {served_value}, not {requested_value}. Drop --{option}, or use another server."
        )

    if settings.precision not in ("auto", backend.device_config.precision):
        raise create_conflict_error("precision", backend.device_config.precision, settings.precision)
    if "backbone" in settings.model_fields_set and (
        settings.backbone != backend.info.backbone or expand_user_path(settings.backbone).exists()
    ):
        if is_downloaded_on_demand(settings.backbone):
            raise create_conflict_error("backbone", backend.info.backbone, settings.backbone)
        if resolve_backbone(settings.backbone, settings.architecture).spec.digest != backend.weights_digest:
            raise create_conflict_error("backbone", backend.info.backbone, f"the weights in {settings.backbone}")
