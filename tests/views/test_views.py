import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import make_batch, make_image
from PIL import Image, ImageOps
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop

from tta_bench import Views
from tta_bench.clip_package import clip
from tta_bench.data.decoding.encoded_image import EncodedImage
from tta_bench.hashing import derive_seed
from tta_bench.testing.samples import encode_image_file
from tta_bench.views.augmix import OPERATIONS, apply_augmix, convert_to_planes
from tta_bench.views.images import create_batch_images, create_training_views, plan_views
from tta_bench.views.rendering import render_views, sample_crop_box
from tta_bench.views.spec import Augmentation, PreprocessConfig


def test_centre_view_equals_clip_preprocessing(rng):
    for seed, size in enumerate([(224, 224), (8, 8), (225, 224), *map(tuple, rng.integers(5, 700, (25, 2)).tolist())]):
        image = make_image(seed, size)
        [view] = render_views(plan_views([encode_image_file(image)], Views(), 0, PreprocessConfig(224)))
        assert torch.equal(view, clip.clip._transform(224)(image)), size


@pytest.mark.parametrize("size", [(300, 200), (500, 40)])
def test_crop_box_distribution_matches_torchvision(rng, size):
    boxes = np.array([sample_crop_box(*size, rng) for _ in range(1500)])
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        crops = [RandomResizedCrop.get_params(Image.new("L", size), (0.08, 1), (3 / 4, 4 / 3)) for _ in range(1500)]
    expected = np.array([(left, top, left + width, top + height) for top, left, height, width in crops])
    assert ks_2samp(boxes, expected).pvalue.min() > 0.001


def apply_affine(image, *matrix):
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


@pytest.mark.parametrize("level", [-0.9871, -0.5123, 0.1049, 0.7307])
def test_augmix_operations_match_pillow(level, rng):
    noise = [rng.integers(low, high, (224, 224, 3), np.uint8) for low, high in [(0, 256), (30, 131), (9, 10), (0, 2)]]
    for image in [*map(Image.fromarray, noise), *(make_image(seed, (224, 224)) for seed in range(5))]:
        expected = [
            ImageOps.autocontrast(image),
            ImageOps.equalize(image),
            ImageOps.posterize(image, 4),
            image.rotate(int(3 * level), Image.Resampling.BILINEAR),
            ImageOps.solarize(image, 256 - int(25.6 * abs(level))),
            apply_affine(image, 1, 0.03 * level, 0, 0, 1, 0),
            apply_affine(image, 1, 0, 0, 0.03 * level, 1, 0),
            apply_affine(image, 1, 0, int(7.467 * level), 0, 1, 0),
            apply_affine(image, 1, 0, 0, 0, 1, int(7.467 * level)),
        ]
        for operation, expected_image in zip(OPERATIONS, expected, strict=True):
            errors = np.abs(operation(convert_to_planes(image), level).transpose(1, 2, 0).astype(int) - expected_image)
            is_shear = operation in OPERATIONS[5:7]
            assert errors.max() <= (1 if is_shear else 0)
            assert errors.mean() < 0.002


def test_augmix_weights_sum_to_one(rng, monkeypatch):
    monkeypatch.setattr("tta_bench.views.augmix.OPERATIONS", [lambda planes, level: planes])
    for _ in range(20):
        apply_augmix(np.full((3, 2, 2), 128, np.uint8), rng, mixed_pixels := np.empty((3, 2, 2), np.float32))
        assert mixed_pixels == pytest.approx(128, abs=1e-3)


def test_view_depends_only_on_image_seed_and_index():
    single_image_batch, larger_batch = make_batch([1], Views(3, True)), make_batch([0, 1, 1], Views(5, True))
    assert torch.equal(single_image_batch.views.pixels[0], larger_batch.views.pixels[1, :3])
    assert torch.equal(larger_batch.images.pixels, larger_batch.views.pixels[:, 0])
    reseeded_pixels = render_views(
        plan_views([encode_image_file(make_image(1))], Views(3, True), 1, PreprocessConfig(32))
    )
    assert (reseeded_pixels == single_image_batch.views.pixels[0]).flatten(1).all(1).tolist() == [True, False, False]


def test_view_specs_are_equal_and_render_identically_after_pickling():
    specs = plan_views(
        [encode_image_file(make_image(seed)) for seed in range(2)], Views(3, True), 0, PreprocessConfig(32)
    )
    copies = pickle.loads(pickle.dumps(specs))
    assert copies == specs
    assert len({*specs, *copies}) == 6
    assert torch.equal(render_views(copies[::-1]), render_views(specs).flip(0))


def test_view_keys_are_stable_and_need_no_decoding():
    image = EncodedImage(b"not decodable", as_displayed=False)
    digest = image.digest()
    _, views = create_batch_images(plan_views([image], Views(2), 7, PreprocessConfig(32)), Views(2), {})
    assert views.keys == (digest, f"{digest}/{derive_seed('view', 7, digest, 1)}/False")
    assert create_training_views([image], 7, PreprocessConfig(32)).keys == (
        f"{digest}/{derive_seed('training view', 7, digest)}",
    )


def test_different_augmentations_have_different_keys_and_pixels():
    [centre_spec] = plan_views([encode_image_file(make_image(0))], Views(), 0, PreprocessConfig(32))
    augmentations = [Augmentation(0, augmix, bicubic) for augmix in (False, True) for bicubic in (False, True)]
    specs = [centre_spec, *(replace(centre_spec, augmentation=augmentation) for augmentation in augmentations)]
    assert len({spec.cache_key for spec in specs}) == len(render_views(specs).unique(dim=0)) == 5


def test_renderer_applies_preprocess_config():
    [spec] = plan_views([encode_image_file(Image.new("RGB", (9, 9), "red"))], Views(), 0, PreprocessConfig(32))
    pixels = render_views([replace(spec, preprocess=PreprocessConfig(4, mean=(0.5, 0.5, 0), std=(0.5, 0.25, 1)))])
    assert torch.equal(pixels, torch.tensor([1.0, -2.0, 0.0]).view(1, 3, 1, 1).expand(1, 3, 4, 4))
