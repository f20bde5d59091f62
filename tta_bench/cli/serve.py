"""The `serve` command."""

from typing import Annotated, Any

from ..service.address import DEFAULT_HOST, DEFAULT_PORT, TOKEN_ENVIRONMENT_VARIABLE
from . import options
from .options import create_option


def _create_limit_option(description: str, default: int) -> Any:
    """Return the option for one field of `service.limits.Limits`.

    The caller repeats the field's `default`, because importing `Limits` would load pydantic and slow down `--help`.
    """
    return create_option(help=f"{description}. Default: {default}.", metavar="N")


def serve_backbone(
    backbone: options.Backbone = None,
    architecture: options.Architecture = None,
    host: Annotated[
        str | None,
        create_option(
            help=f"A non-loopback address requires ${TOKEN_ENVIRONMENT_VARIABLE}. Default: {DEFAULT_HOST}.",
            metavar="ADDRESS",
        ),
    ] = None,
    port: Annotated[
        int | None, create_option(help=f"0 selects a free port. Default: {DEFAULT_PORT}.", metavar="N")
    ] = None,
    access: Annotated[
        str | None, create_option(help="logits (class scores only) or embeddings. Default: embeddings.")
    ] = None,
    device: options.Device = None,
    precision: options.Precision = None,
    max_body_mb: Annotated[
        int | None,
        _create_limit_option("Maximum size of a request body, and of the embeddings or logits that it requests", 128),
    ] = None,
    max_images: Annotated[int | None, _create_limit_option("Maximum images per upload", 128)] = None,
    max_classes: Annotated[int | None, _create_limit_option("Maximum classes per upload", 10_000)] = None,
    max_tokens: Annotated[
        int | None, _create_limit_option("Maximum tokens in all sentences of an upload", 500_000)
    ] = None,
    max_candidates: Annotated[int | None, _create_limit_option("Maximum prompts per request", 256)] = None,
    max_vision_tokens: Annotated[int | None, _create_limit_option("Maximum length of a vision prompt", 256)] = None,
    max_uploads: Annotated[int | None, _create_limit_option("Maximum stored uploads over all clients", 1_024)] = None,
    max_stored_mb: Annotated[
        int | None, _create_limit_option("Maximum size of the stored uploads and their cached activations", 4_000)
    ] = None,
    max_requests: Annotated[int | None, _create_limit_option("Maximum requests in progress or queued", 16)] = None,
) -> None:
    """Host a backbone over HTTP, for `run --server` and `predict --server`."""
    from ..service.server.api import serve as serve_until_interrupted

    serve_until_interrupted(
        backbone,
        architecture=architecture,
        host=host,
        port=port,
        access=access,
        device=device,
        precision=precision,
        max_body_mb=max_body_mb,
        max_images=max_images,
        max_classes=max_classes,
        max_tokens=max_tokens,
        max_candidates=max_candidates,
        max_vision_tokens=max_vision_tokens,
        max_uploads=max_uploads,
        max_stored_mb=max_stored_mb,
        max_requests=max_requests,
    )
