"""The HTTP API: authentication, routes and their OpenAPI description."""

import asyncio
import hmac
import secrets
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Header, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from .. import protocol
from ..protocol import TENSOR_MEDIA_TYPE, ErrorResponse, ModelDescription, RequestError, UploadResponse
from .handlers import RequestHandlers
from .jobs import Job, JobManager, Reply

BODY_CHUNK_TIMEOUT_SECONDS = 30
HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
ERROR_DESCRIPTIONS = {
    401: "The token is missing or wrong.",
    403: "The server returns only logits.",
    404: "The upload or response was evicted, or belongs to another client.",
    408: "The request body is incomplete.",
    409: "The idempotency key belongs to a different request.",
    410: "The request was abandoned by its client.",
    412: "The model's description has changed.",
    413: "The request exceeds a limit.",
    415: f"The body is not {TENSOR_MEDIA_TYPE}.",
    422: "A parameter or tensor is malformed, or not finite.",
    429: "The server is busy. Retry after Retry-After seconds.",
}
BINARY_CONTENT = {TENSOR_MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}
PENDING_RESPONSE: dict[int | str, Any] = {202: {"description": f"Still running. Poll {protocol.ANSWERS_PATH}/{{key}}."}}
ID_PATTERN = r"^[A-Za-z0-9_-]{1,128}$"

ClientKey = Annotated[
    str,
    Header(
        alias=protocol.CLIENT_KEY_HEADER,
        pattern=r"^[A-Za-z0-9_-]{32,128}$",
        description="A random secret that the client generates. It grants access to its uploads and responses.",
    ),
]
WaitSeconds = Annotated[
    int | None,
    Header(alias=protocol.WAIT_HEADER, ge=0, le=3600, description="Seconds until a 202 response. Default: no timeout."),
]
UploadId = Annotated[str, Query(pattern=ID_PATTERN, description="An upload's id.")]


@dataclass
class RequestContext:
    """The request object and the headers that all POST routes share."""

    request: Request
    client: ClientKey
    wait: WaitSeconds = None
    key: Annotated[
        str | None,
        Header(
            alias=protocol.IDEMPOTENCY_KEY_HEADER,
            pattern=ID_PATTERN,
            description="Retries with the same key share one response.",
        ),
    ] = None
    model_tag: Annotated[
        str | None, Header(alias=protocol.MODEL_TAG_HEADER, description=f"The `tag` of {protocol.MODEL_PATH}.")
    ] = None


InjectedContext = Annotated[RequestContext, Depends()]


def create_app(handlers: RequestHandlers, jobs: JobManager, token: str | None, local_hosts: list[str]) -> FastAPI:
    """Return the FastAPI application.

    If `token` is None, only Host headers in `local_hosts` are accepted, to prevent DNS rebinding.
    """
    # Disable the Swagger UI and ReDoc pages, because they would run scripts from a CDN on this server's origin.
    app = FastAPI(
        title="tta-bench", version="1", summary="A vision-language model as a service", docs_url=None, redoc_url=None
    )
    app.router.redirect_slashes = False
    app.add_exception_handler(RequestError, _handle_error)
    app.add_exception_handler(RequestValidationError, _handle_error)
    if token is None:
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=local_hosts, www_redirect=False)
    app.include_router(
        _create_router(handlers, jobs),
        dependencies=[] if token is None else [Depends(_create_token_check(token))],
        responses={
            status: {"model": ErrorResponse, "description": text} for status, text in ERROR_DESCRIPTIONS.items()
        },
    )
    return app


def _create_router(handlers: RequestHandlers, jobs: JobManager) -> APIRouter:
    # The route functions' names are the public OpenAPI operation ids.
    router, description = APIRouter(generate_unique_id_function=lambda route: route.name), handlers.description

    async def run_operation(
        context: RequestContext, operation: Callable[..., bytes | BaseModel], *arguments: object
    ) -> Response:
        if context.model_tag not in (None, description.tag):
            raise RequestError(412, f"The model has changed. Read {protocol.MODEL_PATH} again.")
        if description.access == "logits" and operation not in (
            handlers.upload_images,
            handlers.upload_texts,
            handlers.tokenize_texts,
            handlers.compute_logits,
        ):
            raise RequestError(403, "This server returns only logits: it was started with --access logits.")
        with jobs.reserve_slot():
            body = await _read_body(context.request, description.limits.body_bytes)
        key, signature = context.key or secrets.token_hex(16), (operation, arguments, len(body), zlib.crc32(body))
        job = jobs.find_or_start_job(
            context.client, key, signature, partial(operation, context.client, body, *arguments)
        )
        return await _wait_for_job(job, key, context.wait)

    @router.get(protocol.MODEL_PATH)
    async def describe_model() -> ModelDescription:
        """Return the backbone, the digest of its weights, the access level and the limits."""
        return description

    upload_options: dict[str, Any] = {"response_model": UploadResponse, "responses": PENDING_RESPONSE}

    @router.post(
        protocol.IMAGES_PATH,
        **upload_options,
        openapi_extra=_describe_body("`pixels`: shape [images, 3, side, side], normalised.", True),
    )
    async def upload_images(context: InjectedContext) -> Response:
        """Store a batch of images."""
        return await run_operation(context, handlers.upload_images)

    texts_description = (
        "Integer vectors: the `tokens` of all sentences, with -1 - i for slot i of a prompt; each sentence's `lengths`;"
        " each class's `counts` of sentences. Optional: `prompt_length`, of one value, and the slots' default"
        " content, as the tokens `words` or the vectors `learned`."
    )

    @router.post(protocol.TEXTS_PATH, **upload_options, openapi_extra=_describe_body(texts_description, True))
    async def upload_texts(context: InjectedContext) -> Response:
        """Store a class list."""
        return await run_operation(context, handlers.upload_texts)

    tokens_body = {
        "required": True,
        "content": {"application/json": {"schema": protocol.TokensRequest.model_json_schema()}},
    }

    @router.post(
        protocol.TOKENS_PATH,
        response_model=protocol.TokensResponse,
        responses=PENDING_RESPONSE,
        openapi_extra={"requestBody": tokens_body},
    )
    async def tokenize_texts(context: InjectedContext) -> Response:
        """Tokenize texts with the backbone's tokenizer."""
        return await run_operation(context, handlers.tokenize_texts)

    @router.post(
        protocol.LOGITS_PATH,
        **_describe_response("`logits`: shape [candidates or 1, images, classes]."),
        openapi_extra=_describe_body(
            "Optional `text_prompts` and `vision_prompts`: shape [candidates, length, width]."
        ),
    )
    async def logits(context: InjectedContext, images: UploadId, texts: UploadId, read_only: bool = False) -> Response:
        """Return the logits of each candidate. With `read_only`, the patches do not attend to vision prompts."""
        return await run_operation(context, handlers.compute_logits, images, texts, read_only)

    @router.post(protocol.IMAGE_EMBEDDINGS_PATH, **_describe_response("`embeddings`: shape [1, images, dimension]."))
    async def image_embeddings(context: InjectedContext, images: UploadId) -> Response:
        """Return normalized image embeddings."""
        return await run_operation(context, handlers.embed_images, images)

    @router.post(
        protocol.TEXT_EMBEDDINGS_PATH,
        **_describe_response("`embeddings`: shape [candidates or 1, classes, dimension]."),
        openapi_extra=_describe_body("Optional `text_prompts`: shape [candidates, length, width]."),
    )
    async def text_embeddings(context: InjectedContext, texts: UploadId) -> Response:
        """Return normalized class embeddings."""
        return await run_operation(context, handlers.embed_texts, texts)

    @router.post(protocol.WORD_VECTORS_PATH, **_describe_response("`vectors`: shape [length, width]."))
    async def word_vectors(context: InjectedContext, texts: UploadId) -> Response:
        """Return the prompt that fills a class list's slots by default."""
        return await run_operation(context, handlers.get_word_vectors, texts)

    @router.get(
        protocol.ANSWERS_PATH + "/{key}",
        **_describe_response("The original request's response.", {"application/json": {}}),
    )
    async def collect_answer(
        key: Annotated[str, Path(pattern=ID_PATTERN)], client: ClientKey, wait: WaitSeconds = None
    ) -> Response:
        """Return the response to the request with this idempotency key, if it is running or is the client's latest."""
        if (job := jobs.find_job(client, key)) is None:
            raise RequestError(404, "This client has no such request. Send it again.", (key,))
        return await _wait_for_job(job, key, wait)

    @router.delete(protocol.UPLOADS_PATH, status_code=204)
    async def drop_uploads(client: ClientKey, id: Annotated[str | None, Query(pattern=ID_PATTERN)] = None) -> None:
        """Delete one upload, or without `id` all of this client's uploads and requests. Always succeeds."""
        handlers.uploads.delete(client, id)
        if id is None:
            jobs.cancel_all(client)

    return router


def _describe_body(description: str, required: bool = False) -> dict[str, Any]:
    return {
        "requestBody": {"description": f"Safetensors. {description}", "required": required, "content": BINARY_CONTENT}
    }


def _describe_response(description: str, other_content: dict[str, Any] | None = None) -> dict[str, Any]:
    success_response = {"description": description, "content": BINARY_CONTENT | (other_content or {})}
    return {"response_class": Response, "responses": {200: success_response} | PENDING_RESPONSE}


def _create_token_check(token: str) -> Callable[..., Any]:
    bearer = HTTPBearer(auto_error=False)

    async def require_token(authorization: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)]) -> None:
        if not hmac.compare_digest((authorization.credentials if authorization else "").encode(), token.encode()):
            raise RequestError(401, "The token is missing or wrong.")

    return require_token


async def _read_body(request: Request, max_bytes: int) -> bytes:
    size_error = RequestError(413, f"This server's limit is {max_bytes:,} bytes in a body.")
    if int(request.headers.get("Content-Length", 0)) > max_bytes:
        raise size_error
    media_type = request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    chunks, size_bytes, stream = [], 0, request.stream()
    try:
        while chunk := await asyncio.wait_for(anext(stream, b""), BODY_CHUNK_TIMEOUT_SECONDS):
            if media_type != TENSOR_MEDIA_TYPE:
                raise RequestError(415, f"A body must be safetensors, sent as {TENSOR_MEDIA_TYPE}.")
            if (size_bytes := size_bytes + len(chunk)) > max_bytes:
                raise size_error
            chunks.append(chunk)
    except TimeoutError, ClientDisconnect:
        raise RequestError(408, "The request body is incomplete.") from None
    return b"".join(chunks)


async def _wait_for_job(job: Job, key: str, timeout_seconds: int | None) -> Response:
    with job.cancellation_token.register_waiter():
        await asyncio.wait([job.reply], timeout=timeout_seconds)
    if not job.reply.done():
        return Response(status_code=202, headers={"Location": f"{protocol.ANSWERS_PATH}/{key}"})
    return _create_response(job.reply.result())


async def _handle_error(request: Request, error: Exception) -> Response:
    # Replace FastAPI's default response, which echoes header values that may be secret.
    if isinstance(error, RequestValidationError):
        error = RequestError(422, " ".join(f"{issue['loc'][-1]}: {issue['msg']}." for issue in error.errors()))
    assert isinstance(error, RequestError)
    return _create_response(Reply(error.status, error.response))


def _create_response(reply: Reply) -> Response:
    if isinstance(reply.content, bytes):
        return Response(reply.content, media_type=TENSOR_MEDIA_TYPE)
    headers = HEADERS_BY_STATUS.get(reply.status)
    return Response(reply.content.model_dump_json(), reply.status, headers, "application/json")
