"""Opening an encoded image and validating its header, before any pixel is decoded."""

import io
import threading
import warnings

from PIL import Image, ImageFile, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

MAX_IMAGE_PIXELS = 300_000_000
MAX_IMAGE_SIDE = 1_000_000

_SIZE_LIMITS = f"the limits are {MAX_IMAGE_PIXELS:,} pixels and {MAX_IMAGE_SIDE:,} pixels per side; resize it"
_REDUCED_RESOLUTION_FLAG = 1
_PILLOW_LIMIT_LOCK = threading.Lock()


def open_image(content: bytes) -> ImageFile.ImageFile:
    """Return the image with its pixels not yet loaded. Raise `ValueError` for a RAW file or an oversized image."""
    try:
        image = _open_with_pillow(content)
    except Image.DecompressionBombError:
        raise ValueError(f"it is too large: {_SIZE_LIMITS}") from None
    except UnidentifiedImageError:
        # Import pillow_heif on demand. Do not register it as a Pillow plugin, because registration would change
        # `Image.open` for the whole process.
        import pillow_heif

        if not pillow_heif.is_supported(content):
            raise
        image = pillow_heif.HeifImageFile(io.BytesIO(content))  # type: ignore[no-untyped-call]
    if image.width * image.height > MAX_IMAGE_PIXELS or max(image.size) > MAX_IMAGE_SIDE:
        raise ValueError(f"it is too large, at {image.width:,} x {image.height:,}: {_SIZE_LIMITS}")
    if isinstance(image, TiffImageFile) and _is_raw_or_preview(image, content):
        raise ValueError("it is a camera RAW file, or a TIFF that starts with a thumbnail; export it as JPEG or PNG")
    return image


def copy_orientation(source: Image.Image, target: Image.Image) -> None:
    """Copy the EXIF orientation from `source` to `target`.

    `source` must already be loaded, because loading a TIFF applies the orientation and removes the tag.
    """
    target.getexif()[Tag.Orientation] = source.getexif().get(Tag.Orientation, 1)


def _open_with_pillow(content: bytes) -> ImageFile.ImageFile:
    """Open `content`. If it exceeds Pillow's global size limit, raise that limit while the header is parsed."""
    with _PILLOW_LIMIT_LOCK, warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            return Image.open(io.BytesIO(content))
        except Image.DecompressionBombError:
            previous_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_IMAGE_PIXELS
            try:
                return Image.open(io.BytesIO(content))
            finally:
                Image.MAX_IMAGE_PIXELS = previous_limit


def _is_raw_or_preview(image: TiffImageFile, content: bytes) -> bool:
    """Return whether `image` is a camera RAW file or a TIFF that starts with a reduced-resolution preview.

    Most RAW formats are TIFF containers. Pillow decodes only the first image, which is a preview.
    """
    is_preview = bool(image.tag_v2.get(Tag.NewSubfileType, 0) & _REDUCED_RESOLUTION_FLAG)
    is_canon_cr2 = content[8:11] == b"CR\x02"
    return is_preview or is_canon_cr2 or Tag.DNGVersion in image.tag_v2
