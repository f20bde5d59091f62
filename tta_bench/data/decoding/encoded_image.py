"""Decoding images. An `EncodedImage` is identified by its content rather than by its file name or label."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageOps
from PIL.JpegImagePlugin import JpegImageFile

from ...errors import UsageError
from .bit_depth import load_as_8_bit
from .headers import copy_orientation, open_image
from .pixel_budget import DECODING_BUDGET

MAX_FULL_RESOLUTION_PIXELS = 180_000_000
"""If an image has more pixels than this, decoding divides its width and height by `REDUCTION_FACTOR`."""
REDUCTION_FACTOR = 4
CHECK_VERSION = 2
"""Increment this when `EncodedImage.check` becomes stricter, to invalidate the cache of verified digests."""


@dataclass(frozen=True)
class FileReference:
    """The path and digest of an image file, stored instead of its bytes to limit the memory of a large batch."""

    path: Path
    image_digest: str


@dataclass(frozen=True, eq=False)
class EncodedImage:
    encoded: bytes | FileReference
    as_displayed: bool

    def digest(self) -> str:
        if isinstance(self.encoded, FileReference):
            return self.encoded.image_digest
        return hashlib.sha256(self.encoded + bytes([self.as_displayed])).hexdigest()

    def read_bytes(self) -> bytes:
        """Return the encoded image. Raise `UsageError` if its file is unreadable or no longer matches its digest."""
        if not isinstance(self.encoded, FileReference):
            return self.encoded
        try:
            content = self.encoded.path.read_bytes()
        except OSError as error:
            raise UsageError(f"{self.encoded.path} can no longer be read: {error.strerror}.") from error
        if EncodedImage(content, self.as_displayed).digest() != self.digest():
            raise UsageError(f"{self.encoded.path} changed during the run. Run the command again.")
        return content

    def check(self) -> None:
        """Raise the error that `decode` would raise, if any. A JPEG is decoded completely, but at 1/8 scale."""
        with self.open_decoded(min_jpeg_reduction=8):
            pass

    def decode(self) -> Image.Image:
        with self.open_decoded() as image:
            return image.copy()

    @contextmanager
    def open_decoded(self, min_jpeg_reduction: int = 1) -> Iterator[Image.Image]:
        """Yield the image in 8-bit RGB. On exit, close the image and release its reservation in `DECODING_BUDGET`."""
        content = self.read_bytes()
        source = open_image(content)
        pixel_count = source.width * source.height
        reduction = REDUCTION_FACTOR if pixel_count > MAX_FULL_RESOLUTION_PIXELS else 1
        # Reserve the full pixel count even for a reduced JPEG, because the decoder keeps all coefficients of a
        # progressive JPEG in memory.
        with DECODING_BUDGET.reserve_pixels(pixel_count), closing(source):
            if isinstance(source, JpegImageFile) and (divisor := max(reduction, min_jpeg_reduction)) > 1:
                source.draft(None, (max(1, source.width // divisor), max(1, source.height // divisor)))
                reduction = 1
            with closing(self._convert_to_rgb(load_as_8_bit(source, content), reduction)) as image:
                yield image

    def _convert_to_rgb(self, image: Image.Image, reduction: int) -> Image.Image:
        has_alpha = self.as_displayed and image.has_transparency_data
        if reduction > 1:
            image = _reduce_image(image, "RGBA" if has_alpha else "RGB", reduction)
        if self.as_displayed:
            ImageOps.exif_transpose(image, in_place=True)
        if has_alpha:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), _convert_mode(image, "RGBA"))
        return _convert_mode(image, "RGB")


def _reduce_image(image: Image.Image, mode: str, factor: int) -> Image.Image:
    """Convert `image` to `mode` and downscale it by `factor`, a few rows at a time to avoid a full-size copy."""
    reduced_image = Image.new(mode, (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    for top in range(0, image.height, row_count := 16 * factor):
        rows = image.crop((0, top, image.width, min(top + row_count, image.height)))
        reduced_image.paste(rows.convert(mode).reduce(factor), (0, top // factor))
    copy_orientation(image, reduced_image)
    return reduced_image


def _convert_mode(image: Image.Image, mode: str) -> Image.Image:
    """Like `Image.convert`, but without a copy if `image` already has that mode."""
    return image if image.mode == mode else image.convert(mode)
