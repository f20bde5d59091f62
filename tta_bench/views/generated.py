"""Generated variations of each image, either generated on demand and cached, or read from a directory.

Variations are looked up by the digest of the original image, so no file name or label is involved.
"""

import io
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Protocol

from PIL import Image
from tqdm import tqdm

from ..data.decoding.encoded_image import EncodedImage
from ..errors import UsageError, format_truncated_list
from ..files import get_generated_views_directory, require_writable, write_files
from ..hashing import compute_digest, derive_seed
from ..locks import run_jobs_with_locks

JPEG_QUALITY = 95

GenerateFunction = Callable[[Image.Image, Sequence[int]], Sequence[Image.Image]]
"""Takes an image and seeds, and returns one variation per seed."""
ImageLoaders = Mapping[str, Callable[[], EncodedImage]]
"""Maps the digest of each original image to a function that loads that image."""


class ImageGenerator(Protocol):
    recipe: object
    """Plain values that determine the images. Their digest names the cache directory."""
    group_size: int
    """Images per call. Only complete groups are generated, so a resumed cache equals an uninterrupted one."""

    def check(self) -> None:
        """Raise `UsageError` if `start` would fail."""

    def start(self) -> GenerateFunction:
        """Load the model. The caller releases the returned function once all variations are generated."""


class Variations(ABC):
    """`count` generated images for each original."""

    def __init__(self, count: int) -> None:
        self.count = count

    @abstractmethod
    def check(self, digests: Mapping[str, str]) -> None:
        """Raise `UsageError` unless variations exist or can be generated. `digests` is keyed by sample id."""

    @abstractmethod
    def prepare(self, originals: ImageLoaders, progress: bool) -> float | None:
        """Generate missing variations. Return the generation time of all variations of `originals`, if it is known."""

    @abstractmethod
    def files(self, digest: str) -> list[Path]:
        """Return the paths of the variations of the image that has `digest`."""

    def read_images(self, digest: str) -> list[EncodedImage]:
        return [EncodedImage(file.read_bytes(), as_displayed=False) for file in self.files(digest)]


class CachedVariations(Variations):
    """Variations from `generator`, cached on disk after each group. Several processes can generate them."""

    def __init__(self, count: int, generator: ImageGenerator) -> None:
        super().__init__(count)
        self._generator = generator
        self._root = (
            get_generated_views_directory() / compute_digest(generator.recipe, generator.group_size, JPEG_QUALITY)[:16]
        )

    def check(self, digests: Mapping[str, str]) -> None:
        if not all(file.exists() for digest in digests.values() for file in self.files(digest)):
            self._generator.check()
            require_writable(self._root, "generated images", "TTA_BENCH_CACHE")

    def prepare(self, originals: ImageLoaders, progress: bool) -> float:
        pending_digests = [digest for digest in originals if self._find_missing_groups(digest)]
        if pending_digests:
            generate = self._generator.start()
            with tqdm(desc="Generating views", total=len(pending_digests), leave=False, disable=not progress) as bar:

                def generate_variations(digest: str) -> None:
                    self._generate_missing_groups(originals[digest](), generate)
                    bar.update()

                run_jobs_with_locks(
                    pending_digests, lambda digest: self._root / "locks" / f"{digest}.lease", generate_variations
                )
        return sum(_read_generation_seconds(file) or 0 for digest in originals for file in self.files(digest))

    def files(self, digest: str) -> list[Path]:
        return [self._root / digest / f"{index}.jpg" for index in range(self.count)]

    def _find_missing_groups(self, digest: str) -> list[int]:
        missing_indices = (
            index for index, file in enumerate(self.files(digest)) if _read_generation_seconds(file) is None
        )
        return sorted({index // self._generator.group_size for index in missing_indices})

    def _generate_missing_groups(self, image: EncodedImage, generate: GenerateFunction) -> None:
        digest, group_size = image.digest(), self._generator.group_size
        for group in self._find_missing_groups(digest):
            indices, start_time = range(group * group_size, (group + 1) * group_size), time.perf_counter()
            variations = generate(image.decode(), [derive_seed("variation", digest, index) for index in indices])
            seconds = (time.perf_counter() - start_time) / group_size
            files = {
                f"{index}.jpg": _encode_jpeg(variation, seconds)
                for index, variation in zip(indices, variations, strict=True)
            }
            write_files(self._root / digest, files)


class FolderVariations(Variations):
    """Variations in the directory `folder`: `name_0.ext`, `name_1.ext` and so on, beside a copy of `name.ext`."""

    def __init__(self, count: int, folder: Path) -> None:
        super().__init__(count)
        self._directory = folder

    def check(self, digests: Mapping[str, str]) -> None:
        if missing_ids := sorted(
            sample_id for sample_id, digest in digests.items() if digest not in self._original_paths
        ):
            raise UsageError(
                f"{self._directory} has generated views for {len(digests) - len(missing_ids)} of these {len(digests)} "
                f"images, and none for {format_truncated_list(missing_ids)}. To score the images that it has, add "
                f"--subset {self._directory / 'selected_data_list.txt'}."
            )
        for file in (file for digest in digests.values() for file in self.files(digest)):
            try:
                EncodedImage(file.read_bytes(), as_displayed=False).check()
            except Exception as error:  # Decoders raise many kinds of error on damaged data.
                cause = getattr(error, "strerror", None) or "it is damaged"
                raise UsageError(f"Cannot read the generated view {file}: {cause}. Generate it again.") from error

    def prepare(self, originals: ImageLoaders, progress: bool) -> None:
        return None

    def files(self, digest: str) -> list[Path]:
        return [_get_variation_path(self._original_paths[digest], index) for index in range(self.count)]

    @cached_property
    def _original_paths(self) -> dict[str, Path]:
        """The path of each original image in the directory, by digest."""
        if not self._directory.is_dir():
            raise UsageError(f"The directory of generated views, {self._directory}, does not exist.")
        files = set(self._directory.rglob("[!.]*.*"))
        original_paths = (file for file in sorted(files) if _get_variation_path(file, 0) in files)
        return {
            EncodedImage(file.read_bytes(), as_displayed).digest(): file
            for file in original_paths
            for as_displayed in (False, True)
        }


def _get_variation_path(file: Path, index: int) -> Path:
    return file.with_stem(f"{file.stem}_{index}")


def _encode_jpeg(image: Image.Image, seconds: float) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=JPEG_QUALITY, comment=f"{seconds:.6f}")
    return buffer.getvalue()


def _read_generation_seconds(file: Path) -> float | None:
    """Return the generation time in the JPEG comment, or None if `file` is missing or truncated."""
    try:
        with Image.open(file) as image:
            image.draft(None, (1, 1))
            image.load()
            return float(image.info["comment"])
    except OSError, KeyError:
        return None
