"""A timing workload: seeded JPEG files with arbitrary labels over real class names, and a backbone loaded once."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image

import tta_bench
from tta_bench.clip_package import clip
from tta_bench.data.card import load_registered_card
from tta_bench.model.backbones.base import Backbone
from tta_bench.model.backbones.lookup import resolve_backbone
from tta_bench.model.devices import DeviceConfig
from tta_bench.results.schema import Result

DATASET_BY_CLASS_COUNT = {10: "eurosat", 100: "caltech101", 1000: "imagenet"}
IMAGE_SIZES = [(500, 375), (500, 333), (375, 500), (500, 375)]
TEXTURE_SIZE, OFFSET_COUNT = 1536, 1024


def get_class_names(class_count: int) -> list[str]:
    return list(load_registered_card(DATASET_BY_CLASS_COUNT[class_count]).names.values())


def write_images(directory: Path, count: int) -> list[Path]:
    """Write `count` distinct crops of a noise texture. A file has about 100 kB, like one of ImageNet's."""
    rng, texture = np.random.default_rng(0), np.full((TEXTURE_SIZE, TEXTURE_SIZE, 3), 128, np.float32)
    for cell_size, amplitude, channel_count in [(128, 40, 3), (16, 20, 3), (4, 14, 1), (1, 8, 1)]:
        noise = torch.from_numpy(rng.standard_normal((1, channel_count, *[TEXTURE_SIZE // cell_size] * 2), np.float32))
        noise = torch.nn.functional.interpolate(noise, TEXTURE_SIZE, mode="bicubic")
        texture += amplitude * noise[0].permute(1, 2, 0).numpy()
    image = Image.fromarray(texture.clip(0, 255).astype(np.uint8))
    offsets = rng.permutation(OFFSET_COUNT**2).tolist()

    def write_image(index: int) -> Path:
        (left, top), (width, height) = divmod(offsets[index], OFFSET_COUNT), IMAGE_SIZES[index % len(IMAGE_SIZES)]
        image.crop((left, top, left + width, top + height)).save(path := directory / f"{index}.jpg", quality=94)
        return path

    with ThreadPoolExecutor() as pool:
        return list(pool.map(write_image, range(count)))


def create_random_backbone(directory: Path) -> Backbone:
    """Return a ViT-B/16 with seeded random weights, which are written to `directory`."""
    torch.manual_seed(0)
    state_dict = clip.model.CLIP(512, 224, 12, 768, 16, 77, 49408, 512, 8, 12).state_dict()
    state_dict["logit_scale"].fill_(math.log(100))
    safetensors.torch.save_file(state_dict, path := directory / "random-ViT-B-16.safetensors")
    return resolve_backbone(path, "openai")


class Workload:
    def __init__(
        self, backbone: str | Backbone, device_config: DeviceConfig, image_count: int, directory: Path
    ) -> None:
        self.device_config, self._directory = device_config, directory
        self.paths = write_images(directory, max(image_count, *DATASET_BY_CLASS_COUNT))
        self.backbone = resolve_backbone(backbone)
        self.backbone.create_backend = cache(self.backbone.create_backend)
        self.backend = self.backbone.create_backend(device_config)

    def write_card(self, class_count: int) -> Path:
        labels = (index % class_count for index in range(len(self.paths)))
        test_split = [[str(path), label, f"c{label}"] for path, label in zip(self.paths, labels, strict=True)]
        (self._directory / "split.json").write_text(json.dumps({"test": test_split}))
        names = {f"c{label}": name for label, name in enumerate(get_class_names(class_count))}
        (card_path := self._directory / "card.yaml").write_text(
            json.dumps({"split": "split.json", "class_names": names})
        )
        return card_path

    def evaluate(self, methods: list[str], class_count: int, image_count: int) -> list[Result]:
        """Run `methods` on `image_count` files. The cache is enabled only for several methods."""
        return tta_bench.evaluate(
            methods,
            self.write_card(class_count),
            backbone=self.backbone,
            device=str(self.device_config.device),
            precision=self.device_config.precision,
            limit=image_count,
            cache=len(methods) > 1,
            out=self._directory / "results",
            force=True,
            progress=False,
        )
