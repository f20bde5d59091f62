"""The Python interface to `serve`. Settings are validated and the port is bound before torch is imported."""

import logging
import socket
from importlib.util import find_spec
from typing import Any, Literal

from pydantic import BaseModel, Field

from ...documents import validate_values
from ...errors import UsageError, format_unknown_name
from ...model.backbones.catalog import DEFAULT_BACKBONE
from ..address import DEFAULT_HOST, DEFAULT_PORT, TOKEN_ENVIRONMENT_VARIABLE, is_loopback, read_token
from ..limits import Limits

RECOMMENDED_TOKEN_LENGTH = 16

log = logging.getLogger(__name__)


class ServeSettings(BaseModel, extra="forbid", frozen=True):
    backbone: Any = DEFAULT_BACKBONE
    architecture: str | None = None
    host: str = Field(DEFAULT_HOST, min_length=1)
    port: int = Field(DEFAULT_PORT, ge=0, le=65535)
    access: Literal["logits", "embeddings"] = "embeddings"
    device: str = "auto"
    precision: str = "auto"


def serve(backbone: object = None, **settings: Any) -> None:
    """Serve `backbone` over HTTP until interrupted.

    The settings are architecture, host, port, access, device, precision, and `max_` with the name
    of a limit, as in `max_images`.
    """
    values = {name: value for name, value in {"backbone": backbone, **settings}.items() if value is not None}
    limits = _parse_limits({name: values.pop(name) for name in list(values) if name.startswith("max_")})
    config, token = validate_values(ServeSettings, values, "Serve"), read_token()
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise UsageError('serve requires the serve extra. Run pip install ".[serve]" in the repository.')
    with create_listener(config.host, config.port, token) as listener:
        from ...model.backbones.lookup import resolve_backbone
        from ...model.backends.torch_backend import TorchBackend
        from ...model.devices import select_device_config
        from .http_server import Server

        device_config = select_device_config(config.device, config.precision)
        backend = resolve_backbone(config.backbone, config.architecture).create_backend(device_config)
        if not isinstance(backend, TorchBackend):
            raise UsageError(f"serve needs local weights, and {backend.info.backbone} provides only embeddings.")
        server = Server(backend, listener, config.access, limits, token)
        model_summary = f"{backend.info.backbone} ({device_config.precision}, {device_config.describe_device()})"
        authentication = "with a token" if token else "with no token"
        log.info("Serving %s of %s, %s, at %s", config.access, model_summary, authentication, server.url)
        server.run()


def create_listener(host: str, port: int, token: str | None) -> socket.socket:
    """Return a listening socket. Its backlog queues the clients that connect while the model is loading."""
    try:
        address_infos = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, *_, address = min(address_infos, key=lambda address_info: address_info[0] != socket.AF_INET)
        ip_address, *_ = address
        if not is_loopback(str(ip_address)):
            _require_token(host, token)
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from error
    # Set TCP_NODELAY explicitly, because asyncio sets it only on sockets that asyncio creates. Without TCP_NODELAY, a
    # small response waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _require_token(host: str, token: str | None) -> None:
    if token is None:
        raise UsageError(
            f"--host {host} is reachable from other machines, so it requires a token. Generate one with "
            f"`openssl rand -hex 32`, and set {TOKEN_ENVIRONMENT_VARIABLE} on the server and on each client."
        )
    if len(token) < RECOMMENDED_TOKEN_LENGTH:
        log.warning(
            "%s is short enough to guess. Use %d characters or more.",
            TOKEN_ENVIRONMENT_VARIABLE,
            RECOMMENDED_TOKEN_LENGTH,
        )
    log.warning("HTTP is not encrypted. Outside a trusted network, use a TLS proxy or an SSH tunnel.")


def _parse_limits(values: dict[str, Any]) -> Limits:
    limit_names = [f"max_{name}" for name in Limits.model_fields]
    if unknown_names := values.keys() - limit_names:
        raise UsageError(format_unknown_name("limit", min(unknown_names), limit_names))
    return validate_values(Limits, {name.removeprefix("max_"): value for name, value in values.items()}, "Limits")
