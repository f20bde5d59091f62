"""Runs through hosted APIs, against a loopback server."""

import logging
import math
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from functools import partial

import pytest
import torch
from embedding_api import DIMENSION, ChecksumEmbedder, EmbeddingApi, decode_image
from helpers import make_batch, read_outcomes, read_predictions
from PIL import Image, PngImagePlugin

import tta_bench
from tta_bench import RunsFailed, UsageError, Views
from tta_bench.hosted import connection
from tta_bench.hosted.backbone import encode_image
from tta_bench.hosted.services import MAX_BYTES_PER_PIXEL
from tta_bench.model.backbones.lookup import resolve_backbone
from tta_bench.model.backends.base import BackendUnavailableError
from tta_bench.model.cache import clear_embedding_cache, get_cache_path
from tta_bench.model.devices import select_device_config

KEY = "sk-Zq7/Xw93+Kp41Vb"
KEY_VARIABLES = {
    "infinity": "INFINITY_API_KEY",
    "vllm": "VLLM_API_KEY",
    "jina": "JINA_API_KEY",
    "cohere": "CO_API_KEY",
}
TIMEOUT_SECONDS = 60


@pytest.fixture(autouse=True)
def api(monkeypatch):
    for variable in KEY_VARIABLES.values():
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(connection, "INITIAL_BACKOFF_SECONDS", 0.002)
    yield (api := EmbeddingApi())
    api.stop()


def create_backend(argument):
    return resolve_backbone(argument).create_backend(select_device_config("cpu"))


def create_images(count):
    return make_batch(range(count), Views()).images


def get_predictions(result):
    return read_predictions(result.folder.parent, result)


@pytest.mark.parametrize("service", KEY_VARIABLES)
def test_service_gives_the_predictions_of_the_served_model(service, api, run, monkeypatch, caplog):
    monkeypatch.setenv(KEY_VARIABLES[service], KEY)
    caplog.set_level(logging.DEBUG)
    (result,) = run("zeroshot", backbone=api.format_backbone(service))
    (expected,) = run("zeroshot", backbone=ChecksumEmbedder())
    assert get_predictions(result) == get_predictions(expected)
    assert (result.backbone, len(api.model.images)) == (f"{service}:tiny", 9)
    assert result.traffic.requests == len(api.requests) - 1  # The probe text precedes the run.
    assert {headers["Authorization"] for headers, _ in api.requests} == {f"Bearer {KEY}"}
    stored_files = [*result.folder.iterdir(), *get_cache_path().parent.glob("hosted*")]
    assert not any(KEY.encode() in path.read_bytes() for path in stored_files)
    assert KEY not in caplog.text


def test_inputs_are_sent_once_across_methods_seeds_limits_and_cache_settings(api, run, monkeypatch):
    monkeypatch.setenv("TTA_BENCH_CACHE_GB", "0")
    run("zeroshot", backbone=api.format_backbone(), limit=4)
    run(["tda", "b2tpt-plus:search=0", "zero:views=2"], backbone=api.format_backbone(), cache=False)
    assert (len(api.model.images), api.model.count_repeated_images()) == (18, 0)
    assert [text for text in api.model.texts if api.model.texts.count(text) > 1] == ["a photo."] * 2
    clear_embedding_cache()
    request_count = len(api.requests)
    results = run("tda", backbone=api.format_backbone(logit_scale=50, resolution=64), seeds=[1, 2])
    assert len(api.requests) == request_count
    assert all(result.reused_seconds > 0 for result in results)


def test_random_views_of_another_resolution_are_not_reused(api, run):
    for resolution in (32, 48):
        run("zero:views=2", backbone=api.format_backbone(resolution=resolution), limit=1)
    assert [image.size for image in api.model.images[1:]] == [(32, 32), (48, 48)]


def test_stored_result_needs_no_server_and_no_cache(api, run, tmp_path):
    (result,) = run("zeroshot", backbone=api.format_backbone(), out=tmp_path / "out")
    get_cache_path(is_permanent=True).unlink()
    api.requests.clear()
    backbone = api.format_backbone(concurrency=1, batch_size=2, text_batch_size=2, timeout=5, wait=0)
    assert run("zeroshot", backbone=backbone, out=tmp_path / "out")[0].finished == result.finished
    assert not api.requests


def test_identity_covers_the_options_that_change_logits(api):
    def get_spec(service="jina", **options):
        return resolve_backbone(api.format_backbone(service, **options)).spec

    other_url = f"http://127.0.0.1:{api.port}/other"
    changes = {"model": "other", "url": other_url, "revision": "2", "dimensions": 8, "max_pixels": 4096}
    changes |= {"logit_scale": 50, "resolution": 64, "text_task": "retrieval.query"}
    specs = [get_spec(), get_spec("vllm"), *(get_spec(**{name: value}) for name, value in changes.items())]
    assert len({spec.digest for spec in specs}) == len(specs)
    assert get_spec(logit_scale=100, url=f"http://127.0.0.1:{api.port}/v1/embeddings/") == get_spec()
    assert get_spec(revision="2", url=other_url) == get_spec(revision="2")
    assert get_spec(logit_scale=50, concurrency=2).name == "jina:tiny,logit_scale=50.0"
    assert not api.requests


def test_run_survives_rate_limits_a_restart_and_a_kill(api, dataset_directory, tmp_path, monkeypatch, start_process):
    backbone = api.format_backbone(batch_size=1, concurrency=1)
    evaluate = partial(tta_bench.evaluate, "tda", dataset_directory, backbone=backbone, device="cpu", progress=False)
    is_request_in_flight, is_killed = threading.Event(), threading.Event()

    def intercept(number):
        if number == 4:
            api.stop()
            threading.Timer(0.3, api.start).start()
            return "disconnect"
        if number == 7:
            is_request_in_flight.set()
            is_killed.wait(TIMEOUT_SECONDS)
        return (429, {}, {}) if number in (2, 9) else None

    api.intercept = intercept
    process = start_process(partial(evaluate, out=tmp_path / "interrupted"))
    assert is_request_in_flight.wait(TIMEOUT_SECONDS)
    process.kill()
    process.join()
    is_killed.set()
    evaluate(out=tmp_path / "interrupted")
    assert (len(api.model.images), api.model.count_repeated_images()) == (10, 1)
    monkeypatch.setenv("TTA_BENCH_CACHE", str(tmp_path / "empty cache"))
    evaluate(out=tmp_path / "uninterrupted")
    assert read_outcomes(tmp_path / "interrupted") == read_outcomes(tmp_path / "uninterrupted")


def test_concurrency_is_bounded_and_a_failure_keeps_the_other_responses(api):
    backend = create_backend(api.format_backbone(batch_size=2, concurrency=3))
    barrier = threading.Barrier(3, timeout=TIMEOUT_SECONDS)

    def intercept(number):
        if number <= 3:
            barrier.wait()
            if number == 1:
                return 402, {}, {}
            backend._model.connection.cancellation.wait(TIMEOUT_SECONDS)

    api.intercept = intercept
    with pytest.raises(UsageError, match="status 402"):
        backend.embed_images(create_images(9))
    assert (api.image_request_count, len(api.model.images)) == (3, 4)
    backend.embed_images(create_images(9))
    assert (len(api.model.images), api.model.count_repeated_images()) == (9, 0)


def test_concurrent_clients_and_duplicate_images_send_each_image_once(api):
    backends = [create_backend(api.format_backbone(batch_size=1)) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda backend: backend.embed_images(make_batch([0, 1, 0], Views()).images), backends)
    assert len(api.model.images) == 2
    assert torch.equal(first, second)
    assert torch.equal(first[0, 0], first[0, 2])


def test_wrapped_pixels_are_sent_once(api):
    backend, pixels = create_backend(api.format_backbone()), create_images(2).pixels
    for _ in range(2):
        backend.embed_images(tta_bench.Images.from_pixels(pixels))
    assert (len(api.model.images), api.model.count_repeated_images()) == (2, 0)


@pytest.mark.parametrize("is_date", [False, True])
def test_retry_after_beyond_wait_stops_this_and_later_requests(is_date, api):
    retry_after = formatdate(time.time() + 3600, usegmt=True) if is_date else "3600"
    api.intercept = lambda number: (429, {}, {"Retry-After": retry_after})
    backend = create_backend(api.format_backbone())
    for _ in range(2):
        with pytest.raises(BackendUnavailableError, match=r" 3[56]\d\d s"):
            backend.embed_images(create_images(1))
    assert api.image_request_count == 1


def test_retry_waits_for_retry_after(api, monkeypatch):
    backend, delays = create_backend(api.format_backbone()), []
    api_connection = backend._model.connection

    def skip_delay(seconds):
        delays.append(seconds)
        api_connection._resume_time = 0

    monkeypatch.setattr(api_connection.cancellation, "wait", skip_delay)
    api.intercept = lambda number: (503, {}, {"Retry-After": "500"}) if number == 1 else None
    backend.embed_images(create_images(1))
    assert delays == [pytest.approx(500, abs=TIMEOUT_SECONDS)]
    assert (api_connection.traffic.requests, api_connection.traffic.retries) == (3, 1)


def test_outage_stops_the_run_and_the_next_command_resumes(api, run, tmp_path):
    api.intercept = lambda number: "disconnect" if number > 2 else None
    settings = {"backbone": api.format_backbone(batch_size=2, wait=0.02), "out": tmp_path / "out"}
    with pytest.raises(RunsFailed) as raised:
        run("zeroshot", **settings)
    assert isinstance(raised.value.failures[0][1], BackendUnavailableError)
    api.intercept = lambda number: None
    assert run("zeroshot", **settings)[0].n == len(api.model.images) == 9


def format_response(*embeddings, model="tiny"):
    data = [{"index": index, "embedding": embedding} for index, embedding in enumerate(embeddings)]
    return 200, {"model": model, "data": data}, {}


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ((401, {"detail": KEY}, {}), "rejected the key in INFINITY_API_KEY"),
        ((402, {"detail": f"No credit for {KEY[:9]}***"}, {}), "status 402.*No credit.*balance"),
        ((404, {"detail": f"Bearer {KEY}\x1b"}, {}), "status 404.*Check url and model"),
        ((307, {}, {"Location": "/elsewhere"}), "redirects are not followed"),
        ((200, [KEY], {}), "unexpected format"),
        (format_response([1] * DIMENSION, model=KEY), r"serves \[redacted\] not tiny"),
        (format_response([1] * DIMENSION, [1] * DIMENSION), r"shape \[2, 12\] for 1 images"),
        (format_response([1, 2]), r"Expected \[1, 12\]"),
        (format_response([math.nan] * DIMENSION), "NaN"),
        (format_response([0] * DIMENSION), "zero"),
        (format_response(KEY), "no array of numbers"),
    ],
)
def test_permanent_failure_is_not_retried_or_stored_and_omits_the_key(response, message, api, monkeypatch):
    monkeypatch.setenv("INFINITY_API_KEY", KEY)
    api.intercept = lambda number: response if number == 1 else None
    backend = create_backend(api.format_backbone())
    with pytest.raises(UsageError, match=message) as raised:
        backend.embed_images(create_images(1))
    assert KEY[:7] not in "".join(traceback.format_exception(raised.value))
    assert api.image_request_count == 1
    backend.embed_images(create_images(1))
    assert len(api.model.images) == 1


def test_invalid_key_or_url_is_not_quoted(api, monkeypatch):
    with pytest.raises(UsageError, match="no user name") as raised:
        create_backend(api.format_backbone(url=f"http://user:{KEY}@127.0.0.1:{api.port}"))
    assert KEY not in "".join(traceback.format_exception(raised.value))
    monkeypatch.setenv("INFINITY_API_KEY", f"{KEY}\n{KEY}")
    with pytest.raises(UsageError, match=r"^INFINITY_API_KEY must be printable ASCII with no spaces\.$"):
        create_backend(api.format_backbone())


def test_changed_weights_are_detected_before_an_image_is_sent(api):
    create_backend(api.format_backbone())
    api.model = ChecksumEmbedder(seed=1)
    with pytest.raises(UsageError, match="revision=LABEL"):
        create_backend(api.format_backbone()).embed_images(create_images(1))
    assert not api.model.images
    create_backend(api.format_backbone(revision=2)).embed_images(create_images(1))


def test_unusable_store_stops_before_any_request(api):
    get_cache_path(is_permanent=True).mkdir(parents=True)
    with pytest.raises(UsageError, match="Cannot keep the API's embeddings"):
        create_backend(api.format_backbone())
    assert not api.requests


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        ("tpt", "`gradients` access"),
        ("tent", "`weights` access"),
        ("b2tpt-plus", "soft prompts"),
        ("b2tpt:vision_length=0", "soft prompts"),
    ],
)
def test_method_that_needs_more_than_embeddings_is_refused_before_any_image(method, reason, api, run):
    with pytest.raises(UsageError, match=reason):
        run(["zeroshot", method], backbone=api.format_backbone())
    assert not api.model.images


def test_file_metadata_is_not_sent(api, run, dataset_directory):
    (text_chunks := PngImagePlugin.PngInfo()).add_text("Title", "label")
    for path in dataset_directory.glob("*/*.png"):
        with Image.open(path) as image:
            image.copy().save(path, pnginfo=text_chunks, icc_profile=b"label")
    for backbone in (api.format_backbone(), api.model):
        run("zeroshot", backbone=backbone)
    assert [image.info for image in api.model.images] == [{}] * 18


@pytest.mark.parametrize(
    ("size", "expected_size"),
    [((64, 64), (64, 64)), ((256, 64), (128, 32)), ((1, 2), (4, 4)), ((1, 9000), (4, 1024))],
)
def test_encoded_image_is_within_the_size_limits(size, expected_size, rng):
    data_uri = encode_image(Image.frombytes("RGB", size, rng.bytes(3 * math.prod(size))), max_pixels=4096)
    assert decode_image(data_uri).size == expected_size
    assert len(data_uri) <= 4096 * MAX_BYTES_PER_PIXEL


@pytest.mark.parametrize(
    ("service", "options", "message"),
    [
        ("infinity", {"batch_size": 33}, "32"),
        ("vllm", {"batch_size": 2}, "batch_size"),
        ("cohere", {"model": "embed-english-v3.0", "batch_size": 2}, "one image per request"),
        ("cohere", {"model": "embed-v4.0", "batch_size": 5}, "20 MB"),
    ],
)
def test_options_beyond_a_service_limit_are_refused(service, options, message, api):
    with pytest.raises(UsageError, match=message):
        resolve_backbone(api.format_backbone(service, **options))
