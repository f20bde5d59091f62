"""Views of an image as plain data, which can be hashed, pickled and planned without decoding the image."""

from dataclasses import dataclass, field
from typing import Literal

from ..data.decoding.encoded_image import EncodedImage

CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)


@dataclass(frozen=True, slots=True)
class PreprocessConfig:
    """A model's input resolution, how view 0 is resized to it, and the normalization of RGB values in [0, 1]."""

    size: int
    mean: tuple[float, float, float] = CLIP_MEAN
    std: tuple[float, float, float] = CLIP_STD
    resize_mode: Literal["shortest", "longest", "squash"] = "shortest"
    """`shortest` scales the short side and crops, `longest` scales the long side and pads, `squash` scales both."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bicubic"
    resize_size: int | None = None
    """The side length before cropping, if it exceeds `size`."""
    floors_crop_offset: bool = False
    """Whether a fractional crop offset is rounded down, as in transformers, or to even, as in torchvision."""
    fill_value: int = 0
    """The intensity of the padding, from 0 to 255."""


@dataclass(frozen=True, slots=True)
class Augmentation:
    """A random resized crop and horizontal flip, optionally followed by AugMix.

    The crop box depends on the size of the decoded image, so the renderer samples all parameters from `seed`.
    """

    seed: int
    augmix: bool = False
    bicubic: bool = False
    """Whether the crop is resized with bicubic rather than bilinear interpolation."""


@dataclass(frozen=True, slots=True)
class ViewSpec:
    """One view of an image. Equal specs render to equal pixels."""

    image_digest: str
    image: EncodedImage = field(compare=False, repr=False)
    preprocess: PreprocessConfig
    augmentation: Augmentation | None = None
    """None selects the centre crop."""

    @property
    def cache_key(self) -> str:
        """The key of the view in the embedding cache. It omits `preprocess`, because each model has its own cache."""
        if (augmentation := self.augmentation) is None:
            return self.image_digest
        prefix = f"{self.image_digest}/{augmentation.seed}"
        if augmentation.bicubic:
            return f"{prefix}/bicubic-augmix" if augmentation.augmix else prefix
        return f"{prefix}/{augmentation.augmix}"
