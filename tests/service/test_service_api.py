"""The HTTP API and its client. The server runs in a thread of the test process, so tests can patch its backend."""

import gc
import logging
import random
import subprocess
import sys
import threading
import time
import weakref
from contextlib import ExitStack, closing
from email.utils import formatdate
from functools import partial

import httpx
import pytest
import torch
from helpers import CLASS_NAMES, randn, read_outcomes
from serving import run_server

import tta_bench
from tta_bench import Backbone, ClassTexts, Images, Method, RunsFailed, UsageError, Views
from tta_bench.model.backbones.lookup import resolve_backbone
from tta_bench.model.devices import select_device_config
from tta_bench.model.queries import Queries, Traffic
from tta_bench.model.restriction import create_restricted_model
from tta_bench.prompts.tokenizer import CLIP_TOKENIZER
from tta_bench.service import serialization
from tta_bench.service.client import connection
from tta_bench.service.client.backend import RemoteBackend
from tta_bench.service.server import cancellation, upload_store

(START,), (END,) = CLIP_TOKENIZER.start_tokens, CLIP_TOKENIZER.end_tokens

TEXTS = ClassTexts.from_templates(["a photo of a {}."], CLASS_NAMES)
PIXELS = randn(2, 3, 32, 32)
SECRET = "a-secret-that-must-not-be-repeated"
SMALL_LIMITS = {
    "body_mb": 1,
    "images": 4,
    "classes": 5,
    "tokens": 100,
    "candidates": 3,
    "vision_tokens": 4,
    "uploads": 6,
}


@pytest.fixture(scope="module")
def served_backend(tiny_vit):
    return resolve_backbone(tiny_vit).create_backend(select_device_config("cpu"))


@pytest.fixture(scope="module")
def default_server(served_backend):
    with run_server(served_backend) as server:
        yield server


@pytest.fixture(scope="module")
def limited_server(served_backend):
    with run_server(served_backend, **SMALL_LIMITS) as server:
        yield server


@pytest.fixture(scope="module")
def token_server(served_backend):
    with run_server(served_backend, "logits", SECRET, requests=1) as server:
        yield server


@pytest.fixture(autouse=True)
def unset_token(monkeypatch):
    monkeypatch.delenv("TTA_BENCH_TOKEN", raising=False)


@pytest.fixture
def exit_stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def connect_model(exit_stack):
    def connect(server, access="embeddings", outage_seconds=60):
        backend = exit_stack.enter_context(closing(RemoteBackend(server.url, torch.device("cpu"), outage_seconds)))
        backend.count_traffic(traffic := Traffic())
        return create_restricted_model(backend, access, queries := Queries()), queries, traffic

    return connect


@pytest.fixture
def connect_http(exit_stack):
    """Return a factory of HTTP clients.

    Each client has uploaded two images and a class list. The upload ids are the client's default query parameters.
    """

    def connect(server, key="k", token=None):
        headers = {"Client-Key": key * 32, "Content-Type": "application/octet-stream"}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        client = exit_stack.enter_context(
            httpx.Client(base_url=server.url, headers=headers, trust_env=False, verify=False)
        )
        bodies = {"images": serialization.pack_tensors(pixels=PIXELS), "texts": serialization.pack_texts(TEXTS)}
        client.params = {kind: client.post(f"/v1/{kind}", content=body).json()["id"] for kind, body in bodies.items()}
        return client

    return connect


@pytest.fixture
def logits_calls(served_backend, monkeypatch):
    """Record the server's `logits` calls. Each call blocks until the event `unblocked` is set."""

    class CallLog(list):
        unblocked = threading.Event()

    def record_and_block(*arguments):
        calls.append(1)
        calls.unblocked.wait()
        return compute_logits(*arguments)

    calls, compute_logits = CallLog(), served_backend.logits
    calls.unblocked.set()
    monkeypatch.setattr(served_backend, "logits", record_and_block)
    yield calls
    calls.unblocked.set()


@pytest.fixture
def intercept_requests(monkeypatch):
    """Return a function that routes requests whose URL contains `path` to `handle(request, send)`."""

    def install_handler(path, handle):
        def handle_request(transport, request):
            return (
                handle(request, lambda: send(transport, request))
                if path in request.url.path
                else send(transport, request)
            )

        monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle_request)

    send = httpx.HTTPTransport.handle_request
    return install_handler


@pytest.fixture
def sleep_durations(monkeypatch):
    """Replace the client's clock with a fake one, and return the list of its sleep durations."""

    class FakeClock(list):
        sleep, time = list.append, staticmethod(time.time)

        def monotonic(self):
            return sum(self)

    monkeypatch.setattr(connection, "time", clock := FakeClock())
    return clock


def call_all_operations(model, image_count=5, candidate_count=4, class_count=3):
    texts = ClassTexts.from_templates(["a {}.", "the {}"], [f"class {index}" for index in range(class_count)])
    views, prompts = Images.from_pixels(randn(image_count, 2, 3, 32, 32)), randn(2, candidate_count, 2, 128)
    return [
        model.logits(views, texts),
        model.logits(views, texts, prompts[0].double()),
        model.logits(views, texts, *prompts),
        model.logits(views, texts, None, prompts[1], read_only=True),
        model.embed_images(views),
        model.embed_images(Images.from_pixels(PIXELS[:0])),
        model.embed_texts(texts),
        model.embed_texts(texts, prompts[0, :1].expand(candidate_count, -1, -1)),
        model.word_vectors(texts),
    ]


def test_remote_calls_match_local_results_bitwise_and_in_query_counts(default_server, served_backend, connect_model):
    (model, queries, _), local_queries = connect_model(default_server), Queries()
    local_model = create_restricted_model(served_backend, "embeddings", local_queries)
    assert model.info == local_model.info
    torch.testing.assert_close(
        call_all_operations(model, image_count=66), call_all_operations(local_model, image_count=66), rtol=0, atol=0
    )
    assert queries == local_queries


@pytest.mark.parametrize("sizes", [{"image_count": 3, "class_count": 7}, {"image_count": 1, "class_count": 11}])
def test_calls_exceeding_server_limits_are_split_into_several_requests(
    limited_server, served_backend, connect_model, sizes
):
    (model, queries, _), local_queries = connect_model(limited_server), Queries()
    local_outputs = call_all_operations(create_restricted_model(served_backend, "embeddings", local_queries), **sizes)
    torch.testing.assert_close(call_all_operations(model, **sizes), local_outputs, rtol=1e-4, atol=1e-4)
    assert queries == local_queries


def test_large_batch_is_split_and_only_partly_retained_on_the_server(served_backend, connect_model):
    images = Images.from_pixels(randn(400, 3, 32, 32))
    with run_server(served_backend, body_mb=1) as server:
        model, *_ = connect_model(server)
        assert torch.equal(model.embed_images(images), served_backend.embed_images(images)[0])
        assert sum(len(entry.value) for entry in server.handlers.uploads._entries.values()) <= 256


def test_server_supports_half_precision_and_resnets(tiny_resnet, connect_model):
    backend = resolve_backbone(tiny_resnet).create_backend(select_device_config("cpu", "bf16"))
    images, prompts = Images.from_pixels(PIXELS), randn(2, 4, 128)
    with run_server(backend) as server:
        model, _, traffic = connect_model(server)
        assert torch.equal(model.logits(images, TEXTS, prompts), backend.logits(images, TEXTS, prompts, None, False))
        assert traffic.bytes_sent < PIXELS.nbytes
        with pytest.raises(UsageError, match="has no ViT"):
            model.logits(images, TEXTS, read_only=True)


class PooledViews(Method):
    access, protocol, views = "embeddings", "whole-set", Views(3)

    def predict(self, batch):
        return self.model.embed_images(batch.views).mean(1) @ self.model.embed_texts(self.task.texts).T


def test_client_caches_remote_embeddings_separately_from_local_ones(default_server, run, tmp_path):
    first_result, second_result = (
        run(PooledViews, server=default_server.url, out=tmp_path / name)[0] for name in ("first", "second")
    )
    (local_result,) = run(PooledViews, out=tmp_path / "local")
    assert read_outcomes(tmp_path / "first") == read_outcomes(tmp_path / "second") == read_outcomes(tmp_path / "local")
    view_count, view_bytes = 27, PIXELS[0].nbytes
    assert first_result.traffic.bytes_sent > view_count * view_bytes
    assert second_result.traffic.bytes_sent < view_bytes
    assert first_result.reused_seconds == local_result.reused_seconds == 0
    assert second_result.reused_seconds > 0
    assert run(PooledViews, server=default_server.url, cache=False)[0].reused_seconds == 0


def test_local_result_is_reused_with_a_server(default_server, run, tmp_path):
    assert run("zeroshot", out=tmp_path / "out") == run("zeroshot", out=tmp_path / "out", server=default_server.url)


def test_predict_saves_a_prompt_through_a_logits_only_server(
    token_server, cli, dataset_directory, tiny_vit, tmp_path, monkeypatch
):
    monkeypatch.setenv("TTA_BENCH_TOKEN", SECRET)
    (tmp_path / "classes.txt").write_text("\n".join(CLASS_NAMES))
    tuning_options = ["-m", "b2tpt:vision_length=0,population=4,iterations=2,text_dim=4", "--save-prompt"]
    tables = []
    for name, model_options in [
        ("a", ["--server", token_server.url]),
        ("b", ["--backbone", tiny_vit, "--device", "cpu"]),
    ]:
        for options in (tuning_options, ["--prompts"]):
            status, table, _ = cli(
                "predict",
                dataset_directory,
                "--classes",
                "classes.txt",
                *model_options,
                *options,
                f"{name}.safetensors",
            )
            assert status == 0
            tables.append(table)
    assert tables[:2] == tables[2:]
    assert (tmp_path / "a.safetensors").read_bytes() == (tmp_path / "b.safetensors").read_bytes()


def test_coop_checkpoint_is_validated_against_the_served_backbone(
    token_server, run, reference_model, tmp_path, monkeypatch
):
    monkeypatch.setenv("TTA_BENCH_TOKEN", SECRET)
    for name, token in [("same", START), ("other", END)]:
        prefix = reference_model.token_embedding.weight[token].half().expand(3, 1, -1)
        torch.save({"state_dict": {"ctx": randn(4, 128), "token_prefix": prefix}}, tmp_path / f"{name}.pth")
    assert run("zeroshot", prompts=tmp_path / "same.pth", server=token_server.url)[0].n == 9
    with pytest.raises(UsageError, match="another backbone"):
        run("zeroshot", prompts=tmp_path / "other.pth", server=token_server.url)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("tpt", {}, "tpt: It needs `gradients` access, which no server provides"),
        (PooledViews, {}, "PooledViews: It needs `embeddings` access.*returns only logits"),
        ("zeroshot", {"precision": "fp16"}, "serves fp32, not fp16. Drop --precision"),
        ("zeroshot", {"backbone": "RN50"}, "serves tiny-vit.safetensors, not RN50. Drop --backbone"),
    ],
)
def test_unsupported_method_or_setting_is_rejected_before_any_run(
    token_server, run, logits_calls, monkeypatch, method, settings, message
):
    monkeypatch.setenv("TTA_BENCH_TOKEN", SECRET)
    for command in (run, tta_bench.dry_run):
        with pytest.raises(UsageError, match=message):
            command(["zeroshot", method], server=token_server.url, **settings)
    assert not logits_calls


def test_training_through_a_server_is_rejected(default_server, run, tmp_path):
    output = tmp_path / "coop.safetensors"
    training_settings = {"method": "coop:epochs=1", "dataset": "digits", "shots": 1, "output": output}
    with pytest.raises(UsageError, match="once without --server"):
        run({"name": "coop", "checkpoint": output}, train=training_settings, server=default_server.url)


def test_dry_run_reports_the_served_backbone_or_an_unreachable_server(
    default_server, intercept_requests, sleep_durations
):
    assert tta_bench.dry_run("zeroshot", server=default_server.url).runs[0].backbone == "tiny-vit.safetensors"
    intercept_requests("/v1/model", lambda request, send: httpx.Response(503))
    assert "The server was not checked" in tta_bench.dry_run("zeroshot", server=default_server.url).notes[0]


@pytest.mark.parametrize("path", ["image-embeddings", "text-embeddings", "word-vectors"])
def test_logits_only_server_rejects_embedding_requests(token_server, default_server, connect_http, path):
    assert connect_http(default_server).post(f"/v1/{path}").status_code == 200
    assert connect_http(token_server, token=SECRET).post(f"/v1/{path}").status_code == 403


def test_client_cannot_access_or_detect_uploads_of_other_clients(default_server, connect_http):
    owner, other_client = connect_http(default_server, "a"), connect_http(default_server, "b")
    assert not set(owner.params.values()) & set(other_client.params.values())
    assert owner.post("/v1/logits", headers={"Idempotency-Key": "mine"}).status_code == 200
    foreign_response, unknown_response = (
        other_client.post("/v1/logits", params={"images": id}) for id in (owner.params["images"], "0" * 32)
    )
    assert foreign_response.status_code == 404
    assert foreign_response.text.replace(owner.params["images"], "0" * 32) == unknown_response.text
    assert other_client.get("/v1/answers/mine").status_code == 404
    other_client.delete("/v1/uploads", params={"id": owner.params["images"]})
    other_client.delete("/v1/uploads")
    assert [client.post("/v1/logits").status_code for client in (owner, other_client)] == [200, 404]


def test_server_without_token_rejects_browser_requests(default_server, connect_http):
    client = connect_http(default_server)
    assert client.get("/v1/model", headers={"Host": "localhost:1"}).status_code == 200
    assert client.get("/v1/model", headers={"Host": "rebound.example"}).status_code == 400
    body = serialization.pack_tensors(pixels=PIXELS)
    assert client.post("/v1/images", content=body, headers={"Content-Type": "text/plain"}).status_code == 415
    preflight_response = client.options(
        "/v1/images", headers={"Origin": "null", "Access-Control-Request-Method": "POST"}
    )
    assert "access-control-allow-origin" not in preflight_response.headers
    del client.headers["Client-Key"]
    assert client.post("/v1/images", content=body).status_code == 422


def test_every_route_requires_the_token(token_server, connect_http):
    client = connect_http(token_server, token=SECRET)
    paths = client.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path]]
    assert ("post", "/v1/logits") in routes
    for authorization in ("", f"Bearer {SECRET[:-1]}", f"Basic {SECRET}", "Bearer é".encode()):
        assert {client.request(*route, headers={"Authorization": authorization}).status_code for route in routes} == {
            401
        }


def serialize_modified_texts(**changes):
    tensors = serialization.unpack_tensors(
        serialization.pack_texts(TEXTS), optional=[*serialization.TEXT_TENSORS, *serialization.OPTIONAL_TEXT_TENSORS]
    )
    return serialization.pack_tensors(**tensors | {name: torch.as_tensor(value) for name, value in changes.items()})


INVALID_REQUESTS = [
    ("images", b"not tensors", 422, "not safetensors"),
    ("images", serialization.pack_tensors(pixels=PIXELS)[:-1], 422, "not safetensors"),
    ("images", serialization.pack_tensors(encoded_images=PIXELS), 422, "must be: pixels"),
    ("images", serialization.pack_tensors(pixels=PIXELS[0]), 422, "[images, 3, 32, 32]"),
    ("images", serialization.pack_tensors(pixels=PIXELS[:0]), 422, "[images, 3, 32, 32]"),
    ("images", serialization.pack_tensors(pixels=PIXELS.long()), 422, "floating-point"),
    ("images", serialization.pack_tensors(pixels=PIXELS.log()), 422, "NaN or infinite"),
    ("images", serialization.pack_tensors(pixels=PIXELS.double() * 1e300), 422, "NaN or infinite"),
    ("images", serialization.pack_tensors(pixels=randn(5, 3, 32, 32)), 413, "limit is 4 images"),
    ("images", bytes(10**6 + 1), 413, "1,000,000 bytes"),
    ("images", [bytes(10**6), b"sent in chunks, with no length"], 413, "1,000,000 bytes"),
    ("texts", serialize_modified_texts(tokens=[END + 1], lengths=[1], counts=[1]), 422, "tokens must be from -4 to"),
    ("texts", serialize_modified_texts(tokens=[-5], lengths=[1], counts=[1]), 422, "tokens must be from -4 to"),
    ("texts", serialize_modified_texts(tokens=[1] * 78, lengths=[78], counts=[1]), 422, "lengths must be from 1 to 77"),
    ("texts", serialize_modified_texts(counts=[1, 1]), 422, "must sum to"),
    ("texts", serialize_modified_texts(counts=[3, 0]), 422, "counts must be from 1"),
    ("texts", serialize_modified_texts(counts=[1.0, 1.0, 1.0]), 422, "integers"),
    ("texts", serialize_modified_texts(words=[-1] * 4), 422, "words must be from 0"),
    ("texts", serialize_modified_texts(prompt_length=[10**12]), 422, "prompt_length must be"),
    ("texts", serialize_modified_texts(learned=randn(4, 64)), 422, "[4, 128]"),
    ("texts", serialize_modified_texts(learned=randn(4, 128).log()), 422, "NaN or infinite"),
    ("texts", serialize_modified_texts(counts=[1] * 6), 413, "limit is 5 classes"),
    ("texts", serialize_modified_texts(tokens=[1] * 101), 413, "limit is 100 tokens"),
    ("logits", serialization.pack_tensors(text_prompts=randn(2, 5, 128)), 422, "[candidates, 4, 128]"),
    (
        "logits",
        serialization.pack_tensors(text_prompts=randn(2, 4, 128), vision_prompts=randn(3, 1, 128)),
        422,
        "[2, length, 128]",
    ),
    ("logits", serialization.pack_tensors(vision_prompts=randn(2, 1, 128) / 0), 422, "NaN or infinite"),
    ("logits", serialization.pack_tensors(vision_prompts=randn(4, 1, 128)), 413, "limit is 3 candidates"),
    ("logits", serialization.pack_tensors(vision_prompts=randn(1, 5, 128)), 413, "limit is 4 tokens"),
    ("text-embeddings", serialization.pack_tensors(text_prompts=randn(4, 4, 128)), 413, "limit is 3 candidates"),
]


def test_invalid_tensors_are_rejected_while_the_model_is_busy(limited_server, connect_http, logits_calls):
    client = connect_http(limited_server)
    logits_calls.unblocked.clear()
    assert client.post("/v1/logits", headers={"Wait-Seconds": "0"}).status_code == 202
    for path, body, status, reason in INVALID_REQUESTS:
        response = client.post(f"/v1/{path}", content=iter(body) if isinstance(body, list) else body)
        assert (response.status_code, reason in response.json()["detail"]) == (status, True), (reason, response.text)


def test_candidate_limit_accounts_for_sentence_count(served_backend, connect_http):
    ones = torch.ones(4000, dtype=torch.int32)
    with run_server(served_backend, body_mb=1) as server:
        client = connect_http(server)
        texts_id = client.post(
            "/v1/texts", content=serialize_modified_texts(tokens=ones, lengths=ones.clone(), counts=[4000])
        ).json()["id"]
        prompts = serialization.pack_tensors(text_prompts=randn(2, 4, 128))
        assert client.post("/v1/text-embeddings", params={"texts": texts_id}, content=prompts).status_code == 413


def test_retry_with_same_idempotency_key_reuses_running_or_finished_job(default_server, connect_http, logits_calls):
    client, key_header = connect_http(default_server), {"Idempotency-Key": "once"}
    logits_calls.unblocked.clear()
    pending_responses = [client.post("/v1/logits", headers=key_header | {"Wait-Seconds": "0"}) for _ in range(2)]
    assert [response.status_code for response in pending_responses] == [202, 202]
    logits_calls.unblocked.set()
    response = client.get(pending_responses[0].headers["Location"])
    assert serialization.unpack_tensors(response.content, ["logits"])["logits"].shape == (1, 2, 3)
    assert client.post("/v1/logits", headers=key_header).content == response.content
    assert client.post("/v1/logits", headers=key_header, params={"read_only": True}).status_code == 409
    assert len(logits_calls) == 1


@pytest.mark.parametrize("disconnects", [True, False])
def test_abandoned_request_is_cancelled(default_server, connect_http, logits_calls, monkeypatch, disconnects):
    client, prompts = connect_http(default_server), serialization.pack_tensors(vision_prompts=randn(1, 1, 128))
    logits_calls.unblocked.clear()
    for key in ("running", "queued"):
        client.post("/v1/logits", content=prompts, headers={"Idempotency-Key": key, "Wait-Seconds": "0"})
        while not logits_calls:
            time.sleep(0.01)
    replies = [default_server._jobs.find_job("k" * 32, key).reply for key in ("running", "queued")]
    if disconnects:
        client.delete("/v1/uploads")
    else:
        monkeypatch.setattr(cancellation, "ABANDONED_REQUEST_TIMEOUT_SECONDS", 0)
    logits_calls.unblocked.set()
    while not all(reply.done() for reply in replies):
        time.sleep(0.01)
    assert (replies[0].result().status, len(logits_calls)) == (410, 1)
    assert client.get("/v1/answers/running").status_code == 404


def test_only_first_request_to_unreachable_server_waits_for_full_outage_timeout(
    default_server, connect_model, intercept_requests, sleep_durations
):
    (model, _, _), wait_durations = connect_model(default_server), []
    intercept_requests("/v1/texts", lambda request, send: httpx.Response(503))
    for _ in range(2):
        with pytest.raises(UsageError, match="Cannot reach"):
            model.embed_texts(TEXTS)
        wait_durations.append(sum(sleep_durations) - sum(wait_durations))
    assert wait_durations[0] > 50
    assert wait_durations[1] <= 3


def test_cached_tensors_never_exceed_the_store_size(served_backend, connect_http):
    with run_server(served_backend, stored_mb=1) as server:
        client, prompts = connect_http(server), serialization.pack_tensors(vision_prompts=randn(1, 1, 128))
        first_response, second_response = (
            client.post("/v1/logits", params={"read_only": True}, content=prompts) for _ in range(2)
        )
        assert (second_response.status_code, second_response.content) == (200, first_response.content)


def test_query_retried_after_read_timeout_is_computed_and_counted_once(
    default_server, connect_model, logits_calls, intercept_requests, sleep_durations
):
    def time_out_twice(request, send):
        response = send()
        if len(sleep_durations) < 2:
            response.close()
            raise httpx.ReadTimeout("timed out")
        return response

    model, queries, traffic = connect_model(default_server)
    intercept_requests("/v1/logits", time_out_twice)
    model.logits(Images.from_pixels(PIXELS), TEXTS)
    assert (len(logits_calls), queries, traffic.retries) == (1, Queries(calls=1, images=2, texts=1), 2)


def test_long_request_is_polled_without_being_resent(
    default_server, connect_model, logits_calls, intercept_requests, sleep_durations, monkeypatch
):
    def unblock_at_third_poll(request, send):
        polls.append(request)
        if len(polls) == 3:
            logits_calls.unblocked.set()
        return send()

    monkeypatch.setattr(connection, "POLL_SECONDS", 0)
    (model, _, traffic), polls = connect_model(default_server, outage_seconds=0), []
    logits_calls.unblocked.clear()
    intercept_requests("/v1/answers", unblock_at_third_poll)
    assert model.logits(Images.from_pixels(PIXELS), TEXTS).shape == (2, 3)
    assert (len(logits_calls), traffic.retries, len(polls) >= 3) == (1, 0, True)


def test_server_at_request_limit_returns_429(token_server, connect_http, logits_calls):
    client = connect_http(token_server, token=SECRET)
    logits_calls.unblocked.clear()
    pending_response = client.post("/v1/logits", headers={"Wait-Seconds": "0"})
    busy_response = client.post("/v1/logits")
    assert (busy_response.status_code, busy_response.headers["Retry-After"]) == (429, "1")
    logits_calls.unblocked.set()
    assert client.get(pending_response.headers["Location"]).status_code == 200
    assert client.post("/v1/logits").status_code == 200


def test_retry_after_is_honoured_in_seconds_and_as_a_date(
    default_server, connect_model, intercept_requests, sleep_durations
):
    retry_after_values = ["7", formatdate(time.time() + 900, usegmt=True), "soon"]
    model, *_ = connect_model(default_server)
    intercept_requests(
        "logits",
        lambda _, send: (
            httpx.Response(429, headers={"Retry-After": retry_after_values.pop(0)}) if retry_after_values else send()
        ),
    )
    model.logits(Images.from_pixels(PIXELS), TEXTS)
    assert sleep_durations == [7, pytest.approx(900, abs=200), pytest.approx(0.5, abs=0.1)]


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ({"status_code": 503}, "Cannot reach"),
        ({"status_code": 429, "headers": {"Retry-After": "600"}}, "is busy"),
        ({"status_code": 202}, "has not finished"),
        ({"status_code": 412}, "keeps changing"),
        ({"status_code": 307, "headers": {"Location": "/elsewhere"}}, "redirects"),
        ({"status_code": 500, "text": f"Your header: Bearer {SECRET}\x1b"}, r"500: Your header: Bearer \[token\]$"),
        (
            {"status_code": 200, "content": serialization.pack_tensors(logits=randn(1, 2, 1))},
            "response that is invalid",
        ),
    ],
)
def test_client_reports_the_cause_of_a_persistent_failure(
    default_server, connect_model, intercept_requests, sleep_durations, monkeypatch, response, message
):
    monkeypatch.setenv("TTA_BENCH_TOKEN", SECRET)
    (model, queries, _), images, paths = connect_model(default_server), Images.from_pixels(PIXELS), set()
    model.logits(images, TEXTS)

    def return_failure(request, send):
        paths.add(request.url.path)
        if request.url.path == "/v1/model" or request.method == "DELETE":
            return send()
        sleep_durations.append(20 if response["status_code"] == 202 else 0)
        return httpx.Response(**response)

    intercept_requests("/", return_failure)
    with pytest.raises(UsageError, match=message):
        model.logits(images, TEXTS)
    assert queries.calls == 1
    assert "/elsewhere" not in paths


def test_run_resumes_after_a_server_outage(default_server, run, intercept_requests, tmp_path):
    method, sent_requests = "b2tpt:population=4,iterations=2,batch_size=3,text_dim=4,vision_dim=4", []
    intercept_requests(
        "/v1/logits",
        lambda request, send: sent_requests.append(1) or (httpx.Response(503) if len(sent_requests) == 6 else send()),
    )
    with pytest.raises(RunsFailed, match="Cannot reach"):
        run(method, server=default_server.url, server_wait=0, out=tmp_path / "remote")
    (result,) = run(method, server=default_server.url, out=tmp_path / "remote")
    run(method, out=tmp_path / "local")
    assert read_outcomes(tmp_path / "remote") == read_outcomes(tmp_path / "local")
    requests_per_attempt, batch_size, population = 6, 3, 4
    assert len(sent_requests) == 2 * requests_per_attempt
    assert result.lost_queries == batch_size + batch_size * population


def test_evicted_uploads_are_resent(limited_server, connect_model, connect_http):
    (model, queries, traffic), images = connect_model(limited_server), Images.from_pixels(PIXELS)
    first_logits, initial_bytes_sent = model.logits(images, TEXTS), traffic.bytes_sent
    for key in "abc":
        connect_http(limited_server, key)
    assert torch.equal(model.logits(images, TEXTS), first_logits)
    assert traffic.bytes_sent == pytest.approx(2 * initial_bytes_sent, abs=100)
    assert (traffic.retries, queries.calls) == (1, 2)


def test_cached_tensors_count_towards_the_store_size(served_backend, connect_http, monkeypatch):
    with run_server(served_backend, stored_mb=8) as server:
        clients, prompts = [], serialization.pack_tensors(vision_prompts=randn(1, 1, 128))
        for key in "abc":  # Each client uploads 25 kB of pixels, and the server retains a 3 MB KV cache for them.
            clients.append(connect_http(server, key))
            assert clients[-1].post("/v1/logits", params={"read_only": True}, content=prompts).status_code == 200
        assert [client.post("/v1/logits").status_code for client in (clients[0], clients[-1])] == [404, 200]


def test_store_expires_entries_after_their_last_use(monkeypatch):
    now = 0
    monkeypatch.setattr(upload_store, "TTLCache", partial(upload_store.TTLCache, timer=lambda: now))
    store = upload_store.ClientStore(max_entry_count=2, max_bytes=10)
    store.put("client", "used", "a", 1)
    store.put("client", "idle", Images.from_pixels(PIXELS), 1)
    idle_reference = weakref.ref(store.get("client", "idle"))
    now += upload_store.IDLE_TIMEOUT_SECONDS - 1
    assert store.get("client", "used") == "a"
    now += 2
    store.delete_expired()
    assert idle_reference() is None
    assert (store.get("client", "used"), store.get("client", "idle")) == ("a", None)


def test_store_evicts_least_recently_used_entries_and_discards_oversized_values():
    store = upload_store.ClientStore(max_entry_count=2, max_bytes=10)
    for name, size_bytes in [("a", 4), ("b", 4), ("a", 4), ("c", 1), ("oversized", 11)]:
        store.put("client", name, name, size_bytes)
    assert [store.get("client", name) for name in ("a", "b", "c", "oversized")] == ["a", None, "c", None]
    store.resize("client", "c", 7)
    assert [store.get("client", name) for name in "ac"] == [None, "c"]


def test_retries_leave_global_rng_unchanged_and_free_request_body(
    default_server, intercept_requests, sleep_durations, exit_stack
):
    def fail_once(request, send):
        request_references.append(weakref.ref(request))
        return send() if sleep_durations else httpx.Response(503)

    client, request_references = exit_stack.enter_context(closing(connection.Connection(default_server.url))), []
    intercept_requests("/v1/images", fail_once)
    random_state = random.getstate()
    gc.disable()
    exit_stack.callback(gc.enable)
    client.send_request(
        "POST", "/v1/images", body=serialization.pack_tensors(pixels=PIXELS), outage_seconds=60, work_seconds=60
    )
    assert random.getstate() == random_state
    assert [reference_model() for reference_model in request_references] == [None, None]


def test_proxy_variables_are_ignored(default_server, limited_server, connect_model, monkeypatch):
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, limited_server.url)
    monkeypatch.setenv("no_proxy", "")
    model, *_ = connect_model(default_server)
    assert model.embed_texts(TEXTS).shape == (3, 32)


def test_secrets_are_omitted_from_output_and_logs(token_server, cli, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    for token, url, message in [
        ("", token_server.url, "requires a token"),
        (f"{SECRET}-wrong", token_server.url, "rejected the token"),
        (f"{SECRET}\nmore", token_server.url, "printable ASCII"),
        ("", token_server.url.replace("//", f"//me:{SECRET}@"), "no user name, password or query"),
        ("", f"{token_server.url}?token={SECRET}", "no user name, password or query"),
        ("", f"http://localhost:{SECRET}", "must be a URL"),
    ]:
        monkeypatch.setenv("TTA_BENCH_TOKEN", token)
        status, output, stderr = cli("run", "-m", "zeroshot", "--server", url)
        assert (status, message in stderr) == (2, True)
        assert SECRET not in output + stderr + caplog.text


def test_serve_rejects_invalid_settings_before_loading_weights(default_server, cli, monkeypatch):
    monkeypatch.setattr(Backbone, "create_backend", lambda *arguments: pytest.fail("The weights were loaded"))
    for options, message in [
        (["--host", "0.0.0.0"], "requires a token"),
        (["--port", default_server.url.rpartition(":")[2]], "Choose another --host or --port"),
        (["--access", "weights"], "'logits' or 'embeddings'"),
        (["--max-images", 0], "images=0"),
    ]:
        status, _, stderr = cli("serve", *options)
        assert (status, message in stderr) == (2, True), stderr


def test_missing_optional_dependency_error_names_the_pip_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    _, _, stderr = cli("serve", "--port", 0)
    assert 'pip install ".[serve]"' in stderr


def test_serve_help_does_not_import_torch_fastapi_or_httpx():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tta_bench", "serve", "--help"], capture_output=True, text=True
    )
    assert "--max-images" in process.stdout
    assert not [name for name in ("torch", "fastapi", "httpx") if name in process.stderr]
