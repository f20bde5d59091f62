"""Converting the image tensors of another toolkit's data loader to a `Batch`."""

import io
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from PIL import Image
from torch import Tensor

from ..data.decoding.encoded_image import EncodedImage
from ..errors import UsageError
from ..method import Batch
from ..views.images import Images, create_batch_images, plan_views
from ..views.rendering import Views
from ..views.spec import PreprocessConfig

# Resampling and noise can move a pixel value slightly outside its range.
RANGE_TOLERANCE = 0.25
# Normalized pixel values have a magnitude of up to about 2.2, or a few times that with strong noise.
MAX_NORMALIZED_MAGNITUDE = 10


def convert_to_pixels(
    images: Tensor | Sequence[Tensor], normalized: bool | None, preprocess: PreprocessConfig
) -> Tensor:
    """Return `images` as an fp32 tensor of shape [images, views, 3, height, width], normalized for the model."""
    return _normalize_pixels(_stack_views(images, preprocess.size), normalized, preprocess)


def _stack_views(images: Tensor | Sequence[Tensor], resolution: int) -> Tensor:
    if isinstance(images, list | tuple) and images and all(isinstance(view, Tensor) for view in images):
        if len({view.shape for view in images}) > 1 or images[0].ndim != 4:
            raise UsageError("A list of views must contain tensors of equal shape [images, 3, height, width].")
        images = torch.stack(list(images), dim=1)
    if not (isinstance(images, Tensor) and images.is_floating_point()):
        actual_type = images.dtype if isinstance(images, Tensor) else type(images).__name__
        raise UsageError(f"Images must be a floating-point tensor, or a list with one per view, not {actual_type}.")
    if images.ndim not in (4, 5) or images.shape[-3:] != (3, resolution, resolution):
        raise UsageError(f"Images must have shape [images, 3, {resolution}, {resolution}], not {list(images.shape)}.")
    return (images if images.ndim == 5 else images[:, None]).detach().float()


def _normalize_pixels(pixels: Tensor, normalized: bool | None, preprocess: PreprocessConfig) -> Tensor:
    min_value, max_value = map(float, pixels.aminmax()) if pixels.numel() else (0.0, 0.0)
    if not -MAX_NORMALIZED_MAGNITUDE <= min_value <= max_value <= MAX_NORMALIZED_MAGNITUDE:
        raise UsageError(
            f"Pixel values are in [{min_value:.3g}, {max_value:.3g}]. Scale them to [0, 1], or normalize them."
        )
    if normalized is None and 0 <= min_value < max_value <= 1:
        raise UsageError(
            f"Pixel values are in [{min_value:.3g}, {max_value:.3g}], so they are probably not normalized. "
            "Pass normalized=False to as_module, or normalized=True if they are normalized."
        )
    if normalized is not False:
        return pixels
    if min_value < -RANGE_TOLERANCE or max_value > 1 + RANGE_TOLERANCE:
        raise UsageError(f"normalized=False requires pixel values in [0, 1], not [{min_value:.3g}, {max_value:.3g}].")
    mean, std = pixels.new_tensor([preprocess.mean, preprocess.std])[..., None, None]
    return (pixels - mean) / std


def create_batch(pixels: Tensor, views: Views, seed: int, preprocess: PreprocessConfig) -> Batch:
    """Return a `Batch` of the first `views.total_count` views in `pixels`.

    If `pixels` contains only view 0, render the other views from view 0.
    """
    pixels = pixels[:, : views.total_count].cpu()
    if pixels.shape[1] == 1 and views.total_count > 1:
        pixels = torch.cat([pixels, _render_views(pixels[:, 0], views, seed, preprocess)[:, 1:]], dim=1)
    if (view_count := pixels.shape[1]) < views.total_count:
        raise UsageError(
            f"This method requires {views.total_count} views per image, but got {view_count}. "
            "Pass all the views or only view 0, or change the method's options."
        )
    return Batch(Images.from_pixels(pixels[:, 0]), Images.from_pixels(pixels))


def _render_views(base_pixels: Tensor, views: Views, seed: int, preprocess: PreprocessConfig) -> Tensor:
    images = [_encode_pixels(pixels, preprocess) for pixels in base_pixels]
    if views.generated:
        views.generated.check({f"image {index}": image.digest() for index, image in enumerate(images)})
        views.generated.prepare({image.digest(): partial(replace, image) for image in images}, progress=False)
    _, view_images = create_batch_images(plan_views(images, views, seed, preprocess), views, {})
    return view_images.pixels


def _encode_pixels(pixels: Tensor, preprocess: PreprocessConfig) -> EncodedImage:
    mean, std = pixels.new_tensor([preprocess.mean, preprocess.std])[..., None, None]
    rgb_values = (255 * (pixels * std + mean).numpy()).round().clip(0, 255).astype("uint8")
    Image.fromarray(rgb_values.transpose(1, 2, 0)).save(buffer := io.BytesIO(), "PPM")
    return EncodedImage(buffer.getvalue(), as_displayed=True)
