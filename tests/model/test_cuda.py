"""The CUDA path. These tests are skipped without a GPU."""

import warnings

import pytest
import torch
from helpers import CLASS_NAMES, build, make_batch, make_image, read_outcomes, read_predictions, write_image
from safetensors.torch import load_file
from serving import run_server
from torch.nn.attention import SDPBackend, sdpa_kernel

import tta_bench
from b2tpt.method import B2TPT, B2TPTFast
from tta_bench import Method, RunsFailed, UsageError, Views
from tta_bench.model.backbones.lookup import resolve_backbone
from tta_bench.model.backbones.openai_models import wrap_openai_clip
from tta_bench.model.backends.torch_backend import TorchBackend
from tta_bench.model.devices import select_device_config
from tta_bench.registry import METHODS
from tta_bench.testing import tiny_clip
from tta_bench.testing.samples import encode_image_file
from tta_bench.views.images import create_batch_images, get_pixels, plan_views
from tta_bench.views.prefetch import prefetch_views
from tta_bench.views.rendering import render_views
from tta_bench.views.spec import PreprocessConfig

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture
def gpu_backend(reference_model):
    return TorchBackend(wrap_openai_clip(reference_model), "tiny", "digest", select_device_config("cuda"))


@pytest.fixture(params=METHODS.names())
def method(request, get_small_options):
    return {"name": request.param, **get_small_options(METHODS.load(request.param, Method))}


def read_confidences(output_directory, result):
    return [float(row["confidence"]) for row in read_predictions(output_directory, result)]


def render_on_gpu(specs, views, worker_count=0):
    size, device = specs[0].preprocess.size, torch.device("cuda")
    [pixels] = [
        get_pixels(create_batch_images(plan, views, prefetched)[1], range(len(plan)), size)
        for plan, prefetched in prefetch_views(
            [specs], views, size, lambda keys: [True] * len(keys), worker_count, device
        )
    ]
    return pixels


@pytest.mark.parametrize("worker_count", [0, 2])
@pytest.mark.parametrize("views", [Views(), Views(8), Views(64, augmix=True)])
def test_views_rendered_on_gpu_equal_cpu_views(views, worker_count):
    sizes = [(500, 375), (333, 500), (64, 64), (2100, 300), (1600, 1200)]
    images = [encode_image_file(make_image(seed, size), "JPEG") for seed, size in enumerate(sizes)]
    specs = plan_views(images, views, 0, PreprocessConfig(224))
    torch.testing.assert_close(render_on_gpu(specs, views, worker_count), render_views(specs).cuda(), atol=0, rtol=0)


def test_rendering_does_not_synchronize():
    views = Views(64, augmix=True)
    specs = plan_views([encode_image_file(make_image(0))], views, 0, PreprocessConfig(32))
    torch.cuda.set_sync_debug_mode("error")
    try:
        render_on_gpu(specs, views)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_default_precision_is_fp16_and_close_to_cpu(run, tmp_path):
    (cpu_result,), (gpu_result,) = (run("zeroshot", device=device, out=tmp_path) for device in ("cpu", "auto"))
    assert gpu_result.identity.precision == "fp16"
    assert read_confidences(tmp_path, gpu_result) == pytest.approx(read_confidences(tmp_path, cpu_result), abs=0.02)


def test_each_method_matches_cpu_in_fp32(run, method, tmp_path):
    if "generator" in method:
        pytest.skip("Each device generates its own views")
    (cpu_result,), (gpu_result,) = (
        run([method], device=device, precision="fp32", out=tmp_path / device) for device in ("cpu", "cuda")
    )
    assert read_confidences(tmp_path / "cuda", gpu_result) == pytest.approx(
        read_confidences(tmp_path / "cpu", cpu_result), abs=1e-3
    )


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_cache_and_loader_workers_preserve_predictions(run, method, precision, tmp_path):
    settings = {"device": "cuda", "precision": precision}
    run([method], cache=False, workers=0, out=tmp_path / "uncached", **settings)
    for name in ("cold", "warm"):
        run([method], out=tmp_path / name, **settings)
        assert read_outcomes(tmp_path / name) == read_outcomes(tmp_path / "uncached") != {}


@pytest.mark.parametrize("name", ["zeroshot", "tpt:views=4", "tent:batch_size=4"])
def test_resnet_matches_cpu(run, name, tiny_resnet, tmp_path):
    (cpu_result,), (gpu_result,) = (
        run(name, backbone=tiny_resnet, device=device, out=tmp_path) for device in ("cpu", "cuda")
    )
    assert read_confidences(tmp_path, gpu_result) == pytest.approx(read_confidences(tmp_path, cpu_result), abs=0.02)


@pytest.mark.parametrize("name", ["tda", "onzeta", "ecalp", "adapt", "tent", "b2tpt-fast:population=4,iterations=1"])
def test_resumed_stream_matches_uninterrupted_run(run, name, tmp_path):
    for index in range(130):
        write_image(tmp_path / "long" / CLASS_NAMES[index % 3] / f"{index}.png", index)
    (uninterrupted_result,) = run(name, tmp_path / "long", device="cuda", out=tmp_path / "uninterrupted")
    with pytest.raises(RunsFailed, match="128 of 130"):
        run(
            name,
            tmp_path / "long",
            device="cuda",
            out=tmp_path / "stopped",
            max_queries=uninterrupted_result.queries.images - 1,
        )
    run(name, tmp_path / "long", device="cuda", out=tmp_path / "stopped")
    assert read_outcomes(tmp_path / "stopped") == read_outcomes(tmp_path / "uninterrupted")


@pytest.mark.parametrize("name", ["coop", "cocoop"])
def test_training_matches_cpu(name, tiny_vit, tmp_path):
    settings = {"shots": 1, "backbone": tiny_vit, "precision": "fp32", "progress": False}
    cpu_tensors, gpu_tensors = (
        load_file(
            tta_bench.train(f"{name}:epochs=2", "digits", tmp_path / f"{device}.safetensors", device=device, **settings)
        )
        for device in ("cpu", "cuda")
    )
    torch.testing.assert_close(gpu_tensors, cpu_tensors, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["zeroshot", "tda", "b2tpt:population=4", "b2tpt-fast:population=4"])
def test_gpu_server_matches_local_run(run, name, tiny_vit, tmp_path):
    (local_result,) = run(name, device="cuda", out=tmp_path / "local")
    with run_server(resolve_backbone(tiny_vit).create_backend(select_device_config("cuda"))) as server:
        (remote_result,) = run(name, device="auto", server=server.url, out=tmp_path / "remote")
    assert read_confidences(tmp_path / "remote", remote_result) == pytest.approx(
        read_confidences(tmp_path / "local", local_result), abs=1e-5
    )


@pytest.mark.parametrize("name", ["tpt:views=1", "tent:batch_size=4", "b2tpt:population=4,batch_size=4", "tda"])
def test_as_module_runs_on_device_of_given_model(name):
    pixels, model = make_batch(range(4), Views()).images.pixels, tiny_clip()
    expected = tta_bench.as_module(name, model, CLASS_NAMES)(pixels)
    logits = tta_bench.as_module(name, model.cuda(), CLASS_NAMES)(pixels.cuda())
    torch.testing.assert_close(logits, expected.cuda(), atol=0.02, rtol=0)


def test_b2tpt_plus_resumes_and_saves_prompt(tiny_vit, tmp_path):
    for index in range(128):
        write_image(tmp_path / "images" / f"{index}.png", index)

    def predict_images(name, **settings):
        files = {"output": tmp_path / f"{name}.csv", "save_prompt": tmp_path / f"{name}.safetensors"}
        return tta_bench.predict(tmp_path / "images", CLASS_NAMES, "b2tpt-plus", backbone=tiny_vit, **files, **settings)

    with pytest.raises(UsageError, match="96 of 128"):
        predict_images("stopped", max_queries=100)
    assert predict_images("stopped") == predict_images("uninterrupted")


@pytest.mark.parametrize("cls", [B2TPT, B2TPTFast])
def test_attention_is_fused_and_cuda_sync_count_is_independent_of_population_size(gpu_backend, cls):
    def count_synchronizations(population):
        method, batch = build(cls, gpu_backend, population=population), make_batch(range(4), Views())
        fused_backends = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
        with warnings.catch_warnings(record=True, action="always") as recorded_warnings, sdpa_kernel(fused_backends):
            torch.cuda.set_sync_debug_mode("warn")
            try:
                method.predict(batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(warning.message) for warning in recorded_warnings)

    assert 0 < count_synchronizations(40) == count_synchronizations(4)
