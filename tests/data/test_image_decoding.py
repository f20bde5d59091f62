import io
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pillow_heif
import pytest
from helpers import make_image
from PIL import Image, ImageOps

from tta_bench import UsageError
from tta_bench.data.decoding import encoded_image as encoded_image_module
from tta_bench.data.decoding import pixel_budget, verified_digests
from tta_bench.data.decoding.encoded_image import EncodedImage, FileReference
from tta_bench.data.decoding.headers import MAX_IMAGE_SIDE
from tta_bench.data.decoding.pixel_budget import PixelBudget
from tta_bench.testing.samples import encode_image_file
from tta_bench.views.images import plan_views
from tta_bench.views.rendering import Views, render_views, resize_centre_view
from tta_bench.views.spec import PreprocessConfig


def encode_png(samples, size=None):
    """Encode uint16 `samples` of shape [height, width, channels]. `size` overrides the size in the header."""
    height, width, channel_count = samples.shape
    color_type = {1: 0, 2: 4, 3: 2, 4: 6}[channel_count]
    header = struct.pack(">IIBBBBB", *(size or (width, height)), 16, color_type, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def encode_tiff(samples, byte_order="<", compressed=False, planar=False):
    height, width, channel_count = samples.shape
    strips = [
        plane.astype(byte_order + "u2").tobytes() for plane in (samples.transpose(2, 0, 1) if planar else [samples])
    ]
    strips = [zlib.compress(strip) for strip in strips] if compressed else strips
    lengths = [len(strip) for strip in strips]
    data = b"".join(strips) + b"\0" * (sum(lengths) % 2)
    tags = {256: [width], 257: [height], 258: [16] * channel_count, 259: [8 if compressed else 1], 262: [2]}
    tags |= {273: np.cumsum([8, *lengths[:-1]]).tolist(), 277: [channel_count], 278: [height], 279: lengths}
    tags[284] = [2 if planar else 1]
    entries = b""
    for tag, values in tags.items():
        packed_values = struct.pack(f"{byte_order}{len(values)}H", *values).ljust(4, b"\0")
        if len(packed_values) > 4:
            packed_values, data = struct.pack(byte_order + "I", 8 + len(data)), data + packed_values
        entries += struct.pack(byte_order + "HHI", tag, 3, len(values)) + packed_values
    header = (b"II" if byte_order == "<" else b"MM") + struct.pack(byte_order + "HI", 42, 8 + len(data))
    return header + data + struct.pack(byte_order + "H", len(tags)) + entries + bytes(4)


def encode_ppm(samples, maxval=65535):
    return f"P6 {samples.shape[1]} {samples.shape[0]} {maxval}\n".encode() + samples.astype(">u2").tobytes()


def add_alpha(samples):
    return np.dstack([samples, np.full(samples.shape[:2], 65535)])


ENCODERS = {
    "png-grey": lambda samples: encode_png(samples[..., :1]),
    "png-grey-alpha": lambda samples: encode_png(add_alpha(samples[..., :1])),
    "png-rgb": encode_png,
    "png-rgba": lambda samples: encode_png(add_alpha(samples)),
    "tiff": encode_tiff,
    "tiff-rgba": lambda samples: encode_tiff(add_alpha(samples)),
    "tiff-big-endian": lambda samples: encode_tiff(samples, ">"),
    "tiff-deflate": lambda samples: encode_tiff(samples, compressed=True),
    "tiff-planar": lambda samples: encode_tiff(samples, planar=True),
    "ppm": encode_ppm,
}


def make_gradient(peak):
    return np.linspace(0, peak, 48).round().astype(np.uint16).reshape(6, 8, 1).repeat(3, axis=2)


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize("peak", [255, 1023, 4095])
def test_16_bit_file_with_at_most_12_bit_data_is_rejected(encoding, peak):
    with pytest.raises(ValueError, match="may not be 16-bit"):
        EncodedImage(ENCODERS[encoding](make_gradient(peak)), True).check()


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize("peak", [0, 4400, 65535])
def test_16_bit_file_with_16_bit_data_decodes_to_high_bytes(encoding, peak):
    samples = make_gradient(peak)
    decoded_image = np.asarray(EncodedImage(ENCODERS[encoding](samples), True).decode())
    tolerance = 1 if encoding == "ppm" else 0
    assert np.abs(decoded_image.astype(int) - (samples >> 8)).max() <= tolerance


def test_compressed_planar_tiff_is_rejected_only_with_at_most_12_bit_data():
    EncodedImage(encode_tiff(make_gradient(4096), compressed=True, planar=True), True).check()
    for peak in (255, 4095):
        with pytest.raises(ValueError, match="may not be 16-bit"):
            EncodedImage(encode_tiff(make_gradient(peak), compressed=True, planar=True), True).check()


def test_ppm_is_scaled_by_its_maxval():
    assert EncodedImage(encode_ppm(make_gradient(4095), 4095), True).decode().getpixel((7, 5)) == (255, 255, 255)


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_16_bit_grey_is_rotated_once_by_exif_orientation(image_format):
    exif = Image.Exif()
    exif[0x0112] = 6
    samples = make_gradient(65535)[..., 0]
    decoded_image = encode_image_file(Image.fromarray(samples), image_format, exif=exif).decode()
    assert np.array_equal(np.asarray(decoded_image)[..., 0], np.rot90(samples >> 8, -1))


def test_verified_digests_are_invalidated_when_check_version_changes(monkeypatch):
    monkeypatch.setattr(verified_digests, "MIN_SAVED_DIGEST_COUNT", 1)
    verified_digests.save_verified_digests("versioned", {"digest"})
    assert verified_digests.load_verified_digests("versioned") == {"digest"}
    monkeypatch.setattr(verified_digests, "CHECK_VERSION", encoded_image_module.CHECK_VERSION + 1)
    assert verified_digests.load_verified_digests("versioned") == set()


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_heic_is_decoded_upright_without_registering_a_plugin(orientation):
    image = make_image(0, (96, 64))
    image.getexif()[0x0112] = orientation
    heif_file = pillow_heif.from_bytes("RGB", image.size, image.tobytes())
    heif_file.save(buffer := io.BytesIO(), quality=95, exif=image.getexif().tobytes())
    assert (b"irot" in buffer.getvalue()) == (orientation != 1)
    encoded_image = EncodedImage(buffer.getvalue(), True)
    encoded_image.check()
    assert np.abs(np.asarray(encoded_image.decode()).astype(int) - ImageOps.exif_transpose(image)).mean() < 4
    assert "HEIF" not in Image.OPEN


@pytest.mark.parametrize("tags", [{50706: b"\1\4\0\0"}, {254: 1}], ids=["dng", "nef"])
def test_raw_file_is_not_decoded_as_its_thumbnail(tags):
    with pytest.raises(ValueError, match="camera RAW"):
        encode_image_file(make_image(0), "TIFF", tiffinfo=tags).check()


def test_cr2_file_is_not_decoded_as_its_preview():
    content = encode_tiff(make_gradient(65535))
    with pytest.raises(ValueError, match="camera RAW"):
        EncodedImage(content[:8] + b"CR\2\0" + content[12:], True).check()


@pytest.mark.parametrize("size", [(20_000, 15_001), (100_000, 100_000), (1, MAX_IMAGE_SIDE + 1)])
def test_oversized_image_is_rejected_from_its_header(size):
    with pytest.raises(ValueError, match=r"too large.*300,000,000 pixels"):
        EncodedImage(encode_png(make_gradient(0), size), True).check()


def test_200_megapixel_jpeg_is_downscaled_and_pillow_limit_is_unchanged():
    limit = Image.MAX_IMAGE_PIXELS
    image = encode_image_file(Image.new("L", (16320, 12240), 90), "JPEG").decode()
    assert (image.size, image.getpixel((9, 9))) == ((4080, 3060), (90, 90, 90))
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize(("image_format", "mode"), [("JPEG", "RGB"), ("PNG", "RGBA"), ("PNG", "P"), ("TIFF", "RGB")])
def test_reduced_image_keeps_content_and_orientation(monkeypatch, image_format, mode):
    exif = Image.Exif()
    exif[0x0112] = 6
    encoded_image = encode_image_file(make_image(0, (160, 120)).convert(mode), image_format, exif=exif)
    expected = encoded_image.decode().reduce(4)
    monkeypatch.setattr(encoded_image_module, "MAX_FULL_RESOLUTION_PIXELS", 100)
    assert encoded_image.decode().size == (30, 40)
    assert np.abs(np.asarray(encoded_image.decode()).astype(int) - expected).mean() < 3


@pytest.mark.parametrize("size", [(1, 301), (400, 2), (7, 1000), (9000, 80)])
def test_centre_view_of_elongated_image_equals_full_resize_up_to_rounding(size):
    image = Image.fromarray(np.random.default_rng(0).integers(64, 192, (size[1], size[0], 3), np.uint8))
    width, height = (32 * side // min(size) for side in size)
    left, top = round((width - 32) / 2), round((height - 32) / 2)
    expected = image.resize((width, height), Image.Resampling.BICUBIC).crop((left, top, left + 32, top + 32))
    assert np.abs(np.asarray(resize_centre_view(image, PreprocessConfig(32))).astype(int) - expected).max() <= 2


@pytest.mark.parametrize("size", [(1, MAX_IMAGE_SIDE), (MAX_IMAGE_SIDE, 1)])
def test_elongated_image_is_never_resized_to_an_intermediate_size(monkeypatch, size):
    resize = Image.Image.resize

    def resize_with_size_check(image, size, *arguments):
        assert size == (224, 224)
        return resize(image, size, *arguments)

    monkeypatch.setattr(Image.Image, "resize", resize_with_size_check)
    image = Image.new("RGB", size, "red")
    assert resize_centre_view(image, PreprocessConfig(224)).getcolors() == [(224**2, (255, 0, 0))]
    _, view = render_views(plan_views([encode_image_file(image)], Views(2), 0, PreprocessConfig(224)))
    assert view[0].min() > view[1].max()


def test_oversized_reservation_waits_until_no_pixels_are_reserved():
    budget, reservation_event = PixelBudget(10), threading.Event()

    def reserve_oversized_image():
        with budget.reserve_pixels(50):
            reservation_event.set()

    with ThreadPoolExecutor(1) as pool, budget.reserve_pixels(4), budget.reserve_pixels(6):
        pool.submit(reserve_oversized_image)
        assert not reservation_event.wait(0.05)
    assert reservation_event.is_set()


def test_heap_is_trimmed_only_after_large_image(monkeypatch):
    trimmed_pixel_counts = []
    for pixel_count in (1000, pixel_budget.MIN_TRIMMED_PIXELS):
        monkeypatch.setattr(pixel_budget, "trim_heap", partial(trimmed_pixel_counts.append, pixel_count))
        with PixelBudget(10).reserve_pixels(pixel_count):
            pass
    assert trimmed_pixel_counts == [pixel_budget.MIN_TRIMMED_PIXELS]


def test_file_reference_is_read_on_demand_and_verified(tmp_path):
    in_memory_image = encode_image_file(make_image(0))
    (path := tmp_path / "image.png").write_bytes(in_memory_image.encoded)
    encoded_image = EncodedImage(FileReference(path, in_memory_image.digest()), True)
    assert encoded_image.decode().tobytes() == make_image(0).tobytes()
    make_image(1).save(path)
    with pytest.raises(UsageError, match="changed during the run"):
        encoded_image.decode()
