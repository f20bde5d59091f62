"""The int8 image encoder is compared with the fp32 encoder."""

import pytest
import torch
import torch.nn.functional as F
from helpers import randn
from serving import run_server
from tiny_libraries import write_model
from torch.testing import assert_close

from tta_bench import Images, UsageError
from tta_bench.model.backbones.lookup import resolve_backbone
from tta_bench.model.backbones.openai_models import wrap_openai_clip
from tta_bench.model.backends.torch_backend import TorchBackend
from tta_bench.model.devices import select_device_config
from tta_bench.model.optimized import int8
from tta_bench.model.optimized.layers import ScratchBuffer
from tta_bench.service.client.backend import RemoteBackend

INT8_CONFIG = select_device_config("cpu", "int8")
PIXELS = randn(5, 3, 32, 32)


def create_int8_backend(model):
    return TorchBackend(wrap_openai_clip(model), "tiny", "digest", INT8_CONFIG)


def compute_relative_errors(actual, expected):
    return (actual - expected).norm(dim=-1) / expected.norm(dim=-1)


@pytest.fixture(params=["emulated", "oneDNN"])
def int8_backend(request, reference_model, monkeypatch):
    if request.param == "oneDNN" and not int8.has_int8_instructions():
        if not torch.cpu.get_capabilities().get("avx2"):
            pytest.skip("oneDNN's int8 products need an x86 CPU")
        monkeypatch.setattr(int8, "MAX_QUANTIZED_WEIGHT", 63)  # Products of 7-bit weights do not saturate.
    monkeypatch.setattr(int8, "has_int8_instructions", lambda: request.param == "oneDNN")
    return create_int8_backend(reference_model)


@pytest.mark.parametrize(
    ("token_count", "read_only"), [(None, False), (0, False), (1, False), (3, False), (0, True), (3, True)]
)
def test_embeddings_differ_from_fp32_by_quantization_error(backend, int8_backend, token_count, read_only):
    prompts = None if token_count is None else randn(2, token_count, 128)
    actual, expected = (b.embed_images(Images.from_pixels(PIXELS), prompts, read_only) for b in (int8_backend, backend))
    errors = compute_relative_errors(actual, expected)
    assert 1e-5 < errors.min() <= errors.max() < 0.01


def test_embedding_is_bitwise_independent_of_other_images_and_of_the_kv_cache(int8_backend):
    expected = int8_backend.embed_images(Images.from_pixels(PIXELS[:1]))[0, 0]
    batch = torch.cat([100 * PIXELS[1:], PIXELS[:1]])
    for read_only in (False, True):
        assert torch.equal(int8_backend.embed_images(Images.from_pixels(batch), None, read_only)[0, -1], expected)


def test_calibration_is_independent_of_the_random_state_and_of_earlier_images(int8_backend, reference_model):
    with torch.random.fork_rng([]):
        torch.manual_seed(1)
        other_backend = create_int8_backend(reference_model)
    other_backend.embed_images(Images.from_pixels(10 * PIXELS), None, read_only=True)
    actual, expected = (
        b.embed_images(Images.from_pixels(PIXELS), randn(1, 2, 128), True) for b in (other_backend, int8_backend)
    )
    assert torch.equal(actual, expected)


@pytest.mark.parametrize("width", [64, 24, 7])
def test_linear_layer_tolerates_outlier_channels_outlier_tokens_and_image_offsets(width):
    weight, bias, magnitudes = randn(40, width), randn(40, seed=1), torch.ones(width)
    weight[:, 3], weight[5], magnitudes[3] = weight[:, 3] / 1000, 0, 1000
    layer = int8.Int8Linear(weight, bias, ScratchBuffer(), input_scale=0.5, output_scale=3)
    layer(randn(2, 50, width, seed=2) * magnitudes)
    tokens, offsets = randn(3, 50, width, seed=3) * magnitudes, 100 * randn(3, 1, width, seed=4)
    tokens[:, 0] *= 1000
    actual, expected = layer(tokens + offsets), 3 * F.linear(0.5 * (tokens + offsets), weight, bias)
    assert compute_relative_errors(actual[:, 0], expected[:, 0]).max() < 1e-5
    assert (actual - expected)[:, 1:].norm() < 0.03 * (1.5 * F.linear(tokens[:, 1:], weight)).norm()


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="oneDNN's int8 products need an x86 CPU")
def test_onednn_and_emulated_products_match_integer_arithmetic():
    max_weight, generator = 127 if int8.has_int8_instructions() else 63, torch.Generator().manual_seed(0)
    weight = torch.randint(-max_weight, max_weight + 1, (48, 80), generator=generator)
    rows, scales = torch.randint(256, (33, 88), generator=generator, dtype=torch.uint8)[:, :80], randn(48).abs()
    for matrix_type in (int8.OneDNNMatrix, int8.EmulatedMatrix):
        assert_close(matrix_type(weight.float(), scales)(rows), (rows.long() @ weight.T) * scales)


@pytest.mark.parametrize(("product", "expected"), [(64 * 127 * 255, True), (32 * 32767, False)])
def test_vnni_is_used_only_if_products_do_not_saturate(monkeypatch, product, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_vnni": True})
    monkeypatch.setattr(int8, "OneDNNMatrix", lambda *_: lambda rows: torch.full(rows.shape, float(product)))
    assert int8.has_int8_instructions.__wrapped__() is expected


@pytest.mark.parametrize("kind", ["open_clip-gelu", "open_clip-siglip"])
def test_other_vit_architectures_differ_from_fp32_by_quantization_error(kind, tmp_path):
    backbone = resolve_backbone(write_model(kind, tmp_path))
    backends = [backbone.create_backend(config) for config in (INT8_CONFIG, select_device_config("cpu"))]
    prompts = randn(2, 3, backends[0].info.vision_prompts.width)
    for arguments in [(), (prompts,), (prompts, True)]:
        errors = compute_relative_errors(*(b.embed_images(Images.from_pixels(PIXELS), *arguments) for b in backends))
        assert 1e-6 < errors.min() <= errors.max() < 0.02


def test_server_reports_int8_and_returns_its_embeddings(reference_model):
    local_backend = create_int8_backend(reference_model)
    with run_server(local_backend) as server:
        remote_backend = RemoteBackend(server.url, torch.device("cpu"), 0)
        assert remote_backend.device_config.precision == "int8"
        actual, expected = (b.embed_images(Images.from_pixels(PIXELS)) for b in (remote_backend, local_backend))
    assert torch.equal(actual, expected)


def test_resnet_is_refused(tiny_resnet):
    with pytest.raises(UsageError, match="int8 needs a ViT"):
        resolve_backbone(tiny_resnet).create_backend(INT8_CONFIG)


def test_gpu_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(UsageError, match="only on a CPU, and the device is cuda"):
        select_device_config("auto", "int8")
