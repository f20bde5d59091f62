"""The device renderer, on CPU tensors, against the Pillow renderer."""

import os
import signal
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import make_image, read_outcomes
from PIL import Image

from tta_bench import UsageError, Views
from tta_bench.data.decoding.encoded_image import EncodedImage, FileReference
from tta_bench.testing.samples import encode_image_file
from tta_bench.views import augmix, device_augmix, images, packing, prefetch
from tta_bench.views.device_rendering import render_packed_views
from tta_bench.views.images import create_batch_images, get_pixels, plan_views
from tta_bench.views.rendering import render_views
from tta_bench.views.spec import Augmentation, PreprocessConfig

CPU = torch.device("cpu")
SIZES = [(90, 61), (33, 75), (32, 32), (7, 5), (1, 1), (2, 190), (2, 300), (300, 2)]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Loader workers require Linux")


@pytest.fixture
def noise_images(rng):
    arrays = [rng.integers(0, 256, (height, width, 3), np.uint8) for width, height in SIZES]
    return [encode_image_file(Image.fromarray(array)) for array in arrays]


@pytest.fixture
def device_renderer(monkeypatch):
    monkeypatch.setattr(prefetch, "DEVICE_RENDERING_TYPES", {"cpu"})


def pack_and_compare(specs, buffer_bytes=10**6):
    """Assert that both renderers give equal pixels, and return the packed views."""
    buffer = np.full(buffer_bytes, 255, np.uint8)
    views, byte_count = packing.pack_views(specs, buffer)
    assert byte_count <= buffer_bytes
    pixels = render_packed_views(views, torch.from_numpy(buffer[:byte_count]))
    torch.testing.assert_close(pixels, render_views(specs), atol=0, rtol=0)
    return views


def get_source_sizes(views):
    sources = {tuple(source) for batch in views.resize_batches for source in batch.sources.tolist()}
    return [(width, height) for _, width, height in sorted(sources)]


def prefetch_batches(encoded_images, worker_count, is_needed=True):
    plans = [plan_views(encoded_images, Views(), 0, PreprocessConfig(8))]
    for plan, views in prefetch.prefetch_views(
        plans, Views(), 8, lambda keys: [is_needed] * len(keys), worker_count, CPU
    ):
        yield plan, create_batch_images(plan, Views(), views)[0]


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"resize_mode": "squash", "resize_size": 35},
        {"resize_mode": "longest", "fill_value": 9},
        {"resize_size": 37, "floors_crop_offset": True, "mean": (0.5, 0.1, 0), "std": (0.5, 0.3, 1)},
    ],
)
def test_centre_view_equals_pillow(noise_images, interpolation, options):
    pack_and_compare(plan_views(noise_images, Views(), 0, PreprocessConfig(32, interpolation=interpolation, **options)))


@pytest.mark.parametrize("size", [32, 15])
def test_random_views_equal_pillow_and_each_image_is_packed_once(noise_images, size):
    augmentations = [None, *(Augmentation(seed, seed % 4 > 0, seed % 3 == 0) for seed in range(12))]
    centre_specs = plan_views(noise_images[:6], Views(), 0, PreprocessConfig(size))
    specs = [replace(spec, augmentation=augmentation) for spec in centre_specs for augmentation in augmentations]
    assert get_source_sizes(pack_and_compare(specs)) == SIZES[:6]


@pytest.mark.parametrize("index", range(len(augmix.OPERATIONS)))
def test_augmix_operation_equals_cpu_operation(index, rng):
    planes = [rng.integers(*bounds, (3, 224, 224), np.uint8) for bounds in [(0, 256), (30, 131), (9, 10), (0, 2)]]
    planes += [augmix.convert_to_planes(make_image(seed, (224, 224))) for seed in range(2)]
    levels = [-0.9871, 0.7307, 0.5, 0.1049, -0.5123, 1.0]
    expected = np.stack([augmix.OPERATIONS[index](*arguments) for arguments in zip(planes, levels, strict=True)])
    level_tensor = torch.tensor(levels, dtype=torch.float64).view(-1, 1, 1, 1)
    assert np.array_equal(device_augmix.OPERATIONS[index](torch.from_numpy(np.stack(planes)), level_tensor), expected)


def test_pillow_resizes_views_of_image_that_exceeds_side_limit_or_buffer(noise_images, monkeypatch):
    specs = plan_views(noise_images[:2], Views(3, augmix=True), 0, PreprocessConfig(8))
    assert get_source_sizes(pack_and_compare(specs, packing.PADDING_BYTES + 20_000)) == [SIZES[0], *[(8, 8)] * 3]
    monkeypatch.setattr(packing, "MAX_SOURCE_SIDE", 80)
    assert get_source_sizes(pack_and_compare(specs)) == [*[(8, 8)] * 3, SIZES[1]]


def test_resize_batches_respect_element_limit(noise_images, monkeypatch):
    monkeypatch.setattr(packing, "MAX_RESIZE_ELEMENT_COUNT", 50_000)
    views = pack_and_compare(plan_views(noise_images[:4], Views(9), 0, PreprocessConfig(32)))
    assert len(views.resize_batches) > 2
    for _, _, sources, source_indices, _ in views.resize_batches:
        _, width, height = sources.max(0)
        assert 3 * height * (len(sources) * width + len(source_indices) * 32) <= 50_000


@linux_only
@pytest.mark.usefixtures("device_renderer")
@pytest.mark.parametrize("worker_count", [0, 1])
def test_blocks_give_equal_pixels_in_any_access_order(noise_images, monkeypatch, worker_count):
    monkeypatch.setattr(prefetch, "MAX_BLOCK_IMAGE_COUNT", 2)
    monkeypatch.setattr(prefetch, "MAX_RETAINED_VIEW_COUNT", 2)
    monkeypatch.setattr(images, "render_views", None)
    for plan, batch in prefetch_batches([*noise_images, noise_images[0]], worker_count):
        expected = render_views(plan)
        for indices in [[0], [6, 7, 8], [3, 2, 2, 5]]:
            assert torch.equal(get_pixels(batch, indices, 8), expected[indices])
        batch.pixels.zero_()
        assert torch.equal(batch.pixels, expected)


@linux_only
def test_workers_render_every_block_of_long_batch(noise_images, monkeypatch):
    monkeypatch.setattr(prefetch, "MAX_BLOCK_IMAGE_COUNT", 1)
    inline_specs = []  # A worker extends its own copy of this list.
    monkeypatch.setattr(prefetch, "render_views", lambda specs: inline_specs.extend(specs) or render_views(specs))
    assert [torch.equal(batch.pixels, render_views(plan)) for plan, batch in prefetch_batches(noise_images, 1)] == [
        True
    ]
    assert not inline_specs


@linux_only
def test_device_renderer_does_not_change_results(run, tmp_path, request):
    methods = ["zeroshot", "tda:views=3,augmix=true"]
    run(methods, cache=False, out=tmp_path / "pillow")
    request.getfixturevalue("device_renderer")
    run(methods, workers=2, out=tmp_path / "device")
    assert read_outcomes(tmp_path / "device") == read_outcomes(tmp_path / "pillow") != {}


@linux_only
@pytest.mark.parametrize(("worker_count", "is_cached"), [(0, True), (1, True), (1, False)])
def test_changed_file_is_reported(tmp_path, worker_count, is_cached):
    make_image(0).save(path := tmp_path / "image.png")
    batches = prefetch_batches([EncodedImage(FileReference(path, "other digest"), True)], worker_count, not is_cached)
    with pytest.raises(UsageError, match=r"^\S+image.png changed during the run"):
        [is_cached or batch.pixels for _, batch in batches]


@linux_only
def test_killed_worker_is_reported(noise_images, monkeypatch):
    monkeypatch.setattr(prefetch, "render_views", lambda specs: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(UsageError, match="worker was killed"):
        [batch.pixels for _, batch in prefetch_batches(noise_images, 1)]
