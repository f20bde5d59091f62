"""Stable Diffusion image variations, with the settings of DiffTPT's released code and fixed seeds."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import normalize, to_tensor

from tta_bench import UsageError, content_digest

REPOSITORY, REVISION = "lambdalabs/sd-image-variations-diffusers", "v2.0"
PIXEL_MEAN, PIXEL_STD = [0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]
# The safety checker would replace some views with black images. The released code also disables it.
SAFETY_CHECKER_OPTIONS = {"safety_checker": None, "requires_safety_checker": False}


class ImageVariations:
    version = 1
    """Part of the cache key. Increment this and `DiffTPT.version` if a change alters the generated pixels."""
    group_size = 7  # Divides the default of 63 generated views.

    def __init__(
        self, local_path: Path | None, guidance: float, step_count: int, seed: int, device: torch.device
    ) -> None:
        self._local_path, self._guidance, self._step_count, self._seed, self._device = (
            local_path,
            guidance,
            step_count,
            seed,
            device,
        )
        weights_id = content_digest(local_path) if local_path else [REPOSITORY, REVISION]
        self.recipe: object = [self.version, weights_id, float(guidance), step_count, seed]

    def check(self) -> None:
        self._load_pipeline()

    def start(self) -> Callable[[Image.Image, Sequence[int]], Sequence[Image.Image]]:
        pipeline = self._load_pipeline().to(self._device)
        pipeline.set_progress_bar_config(disable=True)

        def generate_variations(image: Image.Image, seeds: Sequence[int]) -> Sequence[Image.Image]:
            return pipeline(
                preprocess_image(image, pipeline.image_encoder.config.image_size),
                guidance_scale=self._guidance,
                num_inference_steps=self._step_count,
                num_images_per_prompt=len(seeds),
                generator=[torch.Generator().manual_seed((seed + self._seed) % 2**63) for seed in seeds],
            ).images

        return generate_variations

    def _load_pipeline(self) -> Any:
        if not (find_spec("diffusers") and find_spec("transformers")):
            raise UsageError(
                'Generating views requires the difftpt extra: run pip install ".[difftpt]" in the repository, '
                "or pass existing views as difftpt:folder=DIR."
            )
        from diffusers import StableDiffusionImageVariationPipeline as Pipeline

        source, revision = (self._local_path, None) if self._local_path else (REPOSITORY, REVISION)
        dtype = torch.float16 if self._device.type == "cuda" else torch.float32
        try:
            return Pipeline.from_pretrained(source, revision=revision, dtype=dtype, **SAFETY_CHECKER_OPTIONS)
        except Exception as error:  # The hub client does not wrap the exceptions of its HTTP library.
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise UsageError(
                f"Cannot load the generator {source} ({cause}). Download revision {REVISION} of "
                f"huggingface.co/{REPOSITORY}, and pass its directory as difftpt:generator=DIR."
            ) from error


def preprocess_image(image: Image.Image, size: int) -> Tensor:
    """Resize `image` to `size` × `size` without antialiasing, as in the generator's training, and normalize it."""
    return normalize(F.interpolate(to_tensor(image)[None], (size, size), mode="bicubic"), PIXEL_MEAN, PIXEL_STD)
