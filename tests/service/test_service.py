"""Evaluation runs against a `tta-bench serve` subprocess on the loopback interface."""

import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import safetensors.torch
import torch
from helpers import CLASS_NAMES, randn, read_outcomes

import tta_bench
from tta_bench import ClassTexts, Images, RunsFailed, UsageError
from tta_bench.cli.app import main
from tta_bench.model.queries import Queries
from tta_bench.model.restriction import create_restricted_model
from tta_bench.service.client.backend import RemoteBackend

SEARCH_OPTIONS = "population=4,iterations=2,batch_size=3,text_dim=4,vision_dim=4"
TOKEN = "a-token-that-must-stay-secret"


def run_server(log_path, *arguments):
    sys.argv = ["tta-bench", "serve", "--device", "cpu", *map(str, arguments)]
    sys.stderr = log_path.open("a", buffering=1)
    main()


class ServerProcess:
    def __init__(self, start_process, log_path, backbone):
        self._start_process, self.log_path, self._backbone = start_process, log_path, backbone
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self, *options, backbone=None):
        arguments = ["--backbone", backbone or self._backbone, "--port", self.port, *options]
        self._process = self._start_process(run_server, self.log_path, *arguments)

    def start_and_wait(self, *options):
        self.start(*options)
        while self._process.is_alive() and not (self.log_path.exists() and "Serving" in self.log_path.read_text()):
            time.sleep(0.02)

    def kill(self):
        self._process.kill()
        self._process.join()


@pytest.fixture
def server(start_process, tiny_vit, tmp_path, monkeypatch):
    monkeypatch.setenv("TTA_BENCH_TOKEN", TOKEN)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # The same thread count as the server.
    yield ServerProcess(start_process, tmp_path / "server.log", tiny_vit)
    torch.set_num_threads(thread_count)


@pytest.fixture
def schedule_before_logits_request(monkeypatch):
    """Return a function that schedules `actions[n]` to run just before the client's nth logits request."""

    def schedule_actions(actions):
        send, requests = httpx.HTTPTransport.handle_request, []

        def run_action_and_send(transport, request):
            if request.url.path == "/v1/logits":
                requests.append(request)
                actions.get(len(requests), lambda: None)()
            return send(transport, request)

        monkeypatch.setattr(httpx.HTTPTransport, "handle_request", run_action_and_send)

    return schedule_actions


def test_remote_predictions_equal_local_predictions(server, run, get_tiny_checkpoint, tmp_path, monkeypatch, caplog):
    methods = ["zeroshot", f"b2tpt:{SEARCH_OPTIONS}", f"b2tpt-fast:{SEARCH_OPTIONS}"]
    methods += [{"name": name, "checkpoint": get_tiny_checkpoint(name)} for name in ("coop", "cocoop")]
    methods += [{"name": "zeroshot", "prompts": get_tiny_checkpoint("coop")}]
    server.start_and_wait()
    local_results = run(methods, out=tmp_path / "local")
    monkeypatch.setattr("tta_bench.Backbone.create_backend", lambda *_: pytest.fail("The client loaded weights"))
    with caplog.at_level("DEBUG"):
        remote_results = run(methods, out=tmp_path / "remote", server=server.url, backbone=None)

    assert len(read_outcomes(tmp_path / "local")) == len(methods)
    assert read_outcomes(tmp_path / "remote") == read_outcomes(tmp_path / "local")
    assert [result.queries for result in remote_results] == [result.queries for result in local_results]
    assert all(result.traffic is None for result in local_results)
    text_upload_count, batch_count, logits_requests_per_batch, deletion_count = 2, 3, 3, 2
    request_count = text_upload_count + batch_count * (1 + logits_requests_per_batch) + deletion_count
    image_count, iteration_count, population, text_length, vision_length, width, float_bytes = 9, 2, 4, 8, 5, 128, 4
    pixel_bytes = image_count * 3 * 32 * 32 * float_bytes
    prompt_bytes = batch_count * iteration_count * population * (text_length + vision_length) * width * float_bytes
    search_traffic = remote_results[1].traffic
    assert (search_traffic.requests, search_traffic.retries) == (request_count, 0)
    assert 0 < search_traffic.bytes_sent - pixel_bytes - prompt_bytes < 3000
    assert search_traffic.bytes_received > 4 * remote_results[1].queries.images * len(CLASS_NAMES)
    file_contents = [path.read_text() for path in [server.log_path, *(tmp_path / "remote").glob("*/*")]]
    assert "Scored 4 x 3 images" in file_contents[0]
    assert not any(TOKEN in text for text in [*file_contents, caplog.text])


def test_concurrent_clients_receive_their_own_logits(server, backend):
    server.start_and_wait("--max-requests", 3)

    def compute_logits(model, client_index):
        texts = ClassTexts.from_sentences([[f"{name} {client_index}"] for name in CLASS_NAMES], 2)
        for batch_index in range(3):
            images = Images.from_pixels(randn(5, 3, 32, 32, seed=10 * client_index + batch_index))
            for read_only in (False, True):
                prompts = randn(2, 4, 2, 128, seed=client_index)
                yield model.logits(images, texts, *prompts, read_only=read_only)

    def compute_remote_logits(client_index):
        remote_backend = RemoteBackend(server.url, torch.device("cpu"), 60)
        logits = torch.stack(
            list(compute_logits(create_restricted_model(remote_backend, "logits", Queries()), client_index))
        )
        remote_backend.close()
        return logits

    with ThreadPoolExecutor(4) as pool:
        for client_index, logits in enumerate(pool.map(compute_remote_logits, range(4))):
            assert torch.equal(
                logits,
                torch.stack(list(compute_logits(create_restricted_model(backend, "logits", Queries()), client_index))),
            )


def test_server_restart_loses_no_prediction_or_query(server, run, schedule_before_logits_request, tmp_path):
    server.start_and_wait("--access", "logits")
    # The server restarts with different limits.
    schedule_before_logits_request(
        {5: lambda: (server.kill(), server.start("--access", "logits", "--max-classes", 50))}
    )
    (remote_result,) = run(f"b2tpt-fast:{SEARCH_OPTIONS}", out=tmp_path / "remote", server=server.url)
    (local_result,) = run(f"b2tpt-fast:{SEARCH_OPTIONS}", out=tmp_path / "local")
    assert read_outcomes(tmp_path / "remote") == read_outcomes(tmp_path / "local")
    assert (remote_result.queries, remote_result.lost_queries) == (local_result.queries, 0)
    assert remote_result.traffic.retries > 0
    assert server.log_path.read_text().count("Serving") == 2


def test_run_stops_on_changed_weights_and_resumes_with_the_original_weights(
    server, run, schedule_before_logits_request, tiny_vit, tmp_path
):
    weights = safetensors.torch.load_file(tiny_vit)
    weights["ln_final.bias"][0] += 1e-3
    safetensors.torch.save_file(weights, other_weights := tmp_path / tiny_vit.name)
    server.start_and_wait()
    schedule_before_logits_request({5: lambda: (server.kill(), server.start(backbone=other_weights))})
    method, out = f"b2tpt:{SEARCH_OPTIONS}", tmp_path / "remote"
    with pytest.raises(RunsFailed, match="weights have changed"):
        run(method, out=out, server=server.url)
    assert not read_outcomes(out)
    with pytest.raises(UsageError, match="Drop --backbone"):
        run(method, out=out, server=server.url)

    (resumed_result,) = run(method, out=out)
    tta_bench.evaluate(method, tmp_path / "animals", backbone=tiny_vit, device="cpu", out=tmp_path / "local")
    assert read_outcomes(out) == read_outcomes(tmp_path / "local")
    assert resumed_result.lost_queries == 3  # The unprompted query of the second batch is repeated.
