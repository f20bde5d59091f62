"""OpenAI's weights on real images. These tests run only if TTA_BENCH_DATA is set, and download the weights."""

import csv

import naive
import pytest
import torch
from helpers import create_view_images, randn, read_predictions
from torch.nn.functional import normalize

import tta_bench
from tta_bench import ClassTexts, Views
from tta_bench.data.dataset import open_dataset
from tta_bench.data.subset import select_subset
from tta_bench.model.backbones.lookup import resolve_backbone
from tta_bench.model.devices import select_device_config


def test_zero_shot_matches_reference_predictions(data_root, tmp_path):
    path = data_root / "zeroshot-caltech101-vit-b16.csv"
    if not path.exists():
        pytest.skip(f"{path.name} is not in the data root")
    with path.open() as file:
        expected = {row["id"]: row for row in csv.DictReader(file)}
    (result,) = tta_bench.evaluate("zeroshot", "caltech101", limit=64, device="cpu", out=tmp_path)
    assert result.n == 64
    for row in read_predictions(tmp_path, result):
        assert (row["label"], row["prediction"]) == (expected[row["id"]]["label"], expected[row["id"]]["prediction"])
        assert float(row["confidence"]) == pytest.approx(float(expected[row["id"]]["confidence"]), abs=1e-3)


@pytest.mark.parametrize("backbone", ["ViT-B/16", "ViT-B/32", "RN50"])
def test_real_backbone_matches_naive_forward_pass_in_any_batch(data_root, backbone):
    subset = select_subset(open_dataset("eurosat", data_root), 3, 0)
    backend = resolve_backbone(backbone).create_backend(select_device_config("cpu"))
    model, class_names = backend._model.module, subset.dataset.class_names

    def load_images(samples):
        return create_view_images([subset.encoded_image(sample) for sample in samples], Views(), 0, 224)[0]

    batch = load_images(subset.samples)
    torch.testing.assert_close(backend.embed_images(batch)[0], normalize(model.encode_image(batch.pixels)))
    assert torch.equal(backend.embed_images(load_images(subset.samples[2:]))[0, 0], backend.embed_images(batch)[0, 2])
    torch.testing.assert_close(
        backend.embed_texts(ClassTexts.from_templates(["a photo of a {}."], class_names))[0],
        naive.embed_sentences(model, [f"a photo of a {name}." for name in class_names]),
    )
    if backend.info.vision_prompts:
        prompts = randn(1, 5, 768)
        for read_only, embed_naively in [(False, naive.embed_prompted_images), (True, naive.embed_read_only_images)]:
            expected = embed_naively(model, batch.pixels, prompts[0])
            torch.testing.assert_close(backend.embed_images(batch, prompts, read_only)[0], expected)
