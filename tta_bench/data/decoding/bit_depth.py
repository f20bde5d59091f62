"""Loading images of more than 8 bits per sample.

A 16-bit file is rejected if its samples are signed or use at most 12 bits. Cameras write such files without recording
the sample range in the header, so the conversion to 8 bits would give a nearly black image.
"""

import re

import numpy as np
from PIL import Image, ImageFile
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

from .headers import copy_orientation, open_image

MIN_16_BIT_PEAK = 2**12
"""A 16-bit image is rejected if its largest sample is greater than 0 and less than this value."""

_16_BIT_RAW_MODE = re.compile(r"(\w+);16([BLN])")
_JPEG_2000_16_BIT_HEADER = re.compile(rb"\xff\x4f\xff\x51.{38}\x0f", re.DOTALL)  # SOC, SIZ and the first Ssiz.


def load_as_8_bit(image: ImageFile.ImageFile, content: bytes) -> Image.Image:
    """Load and return `image` with 8 bits per sample. Raise `ValueError` if the range of its samples is unknown.

    `content` is the encoded file from which `image` was opened.
    """
    if image.mode == "F":
        raise ValueError("its pixels are floating-point, with no known range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white.
        return _convert_grey(image)
    # Pillow narrows 16-bit colour to 8 bits while it loads: by truncation, or for PPM and JPEG 2000 by rounding.
    if any(_16_BIT_RAW_MODE.fullmatch(_get_raw_mode(tile)) for tile in image.tile):
        if high_byte := _get_color_peak(image):
            _require_16_bit_range(0, (high_byte << 8) | 0xFF)
        else:
            _require_16_bit_range(0, _get_low_byte_peak(content))
    elif _is_rounded_from_16_bits(image, content):
        _require_16_bit_range(0, max(0, (_get_color_peak(image) << 8) - 1))
    image.load()
    return image


def _convert_grey(image: ImageFile.ImageFile) -> Image.Image:
    samples = np.asarray(image)
    if isinstance(image, TiffImageFile) and image.tag_v2.get(Tag.BitsPerSample) == (12,):
        return Image.fromarray((samples >> 4).astype(np.uint8))
    _require_16_bit_range(int(samples.min()), int(samples.max()))
    grey_image = Image.fromarray((samples >> 8).astype(np.uint8))
    copy_orientation(image, grey_image)
    return grey_image


def _require_16_bit_range(min_value: int, max_value: int) -> None:
    if min_value < 0 or 0 < max_value < MIN_16_BIT_PEAK or max_value >= 2**16:
        raise ValueError(
            f"its values lie between {min_value} and {max_value}, so it may not be 16-bit; save it with 8 bits"
        )


def _get_raw_mode(tile: ImageFile._Tile) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _get_color_peak(image: Image.Image) -> int:
    """Return the largest 8-bit sample in any band except alpha."""
    histograms = np.reshape(image.histogram(), (-1, 256))[[band != "A" for band in image.getbands()]]
    return int(histograms.nonzero()[1].max())


def _get_low_byte_peak(content: bytes) -> int:
    """Return the largest low byte of the 16-bit samples, by decoding `content` with the opposite byte order.

    If all high bytes are 0, the low bytes distinguish a black image from 8-bit data in 16-bit samples.
    """
    image = open_image(content)
    if isinstance(image, TiffImageFile) and image.use_load_libtiff and image.tag_v2.get(Tag.PlanarConfiguration) == 2:
        return 0xFF  # An upper bound: Pillow ignores the byte order for compressed planes.
    if _get_raw_mode(image.tile[0]) == "LA;16B":  # No little-endian mode exists, so read the 4 bytes as RGBA.
        image.tile = [tile._replace(args="RGBA") for tile in image.tile]
        return _get_color_peak(image.getchannel("G"))
    for index, tile in enumerate(image.tile):
        raw_mode = _get_raw_mode(tile)
        swapped_mode = raw_mode[:-1] + ("L" if raw_mode.endswith("B") else "B")
        image.tile[index] = tile._replace(
            args=(swapped_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped_mode
        )
    return _get_color_peak(image)


def _is_rounded_from_16_bits(image: ImageFile.ImageFile, content: bytes) -> bool:
    if image.format == "PPM":  # A smaller maxval declares the sample range, and Pillow scales by maxval.
        return image.tile[0].args == (image.mode, 2**16 - 1)
    return image.format == "JPEG2000" and bool(_JPEG_2000_16_BIT_HEADER.search(content))
