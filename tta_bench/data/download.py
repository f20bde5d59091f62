"""Downloading the missing parts of a dataset. Only complete, verified parts are installed, and no file is replaced."""

import logging
import os
import shutil
import sys
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import pooch
from requests import RequestException

from ..errors import UsageError, format_truncated_list
from ..hashing import compute_digest
from ..locks import hold_lock, require_held_locks
from .archives import extract_archive
from .card import Download, Part
from .check import DatasetCheckResult, NameOrPath, check_dataset, resolve_datasets
from .location import SPLITS_VARIABLE, DatasetLocation

log = logging.getLogger(__name__)

HUB_URL = "https://huggingface.co/"


def fetch_data(
    datasets: NameOrPath | Sequence[NameOrPath], data_root: NameOrPath | None = None, *, progress: bool = True
) -> list[DatasetCheckResult]:
    """Download the missing parts of each dataset, and return the results of checking them, as `check_data` does.

    A failed download is reported in its dataset's result, and does not stop the other downloads.
    """
    results = []
    for location in resolve_datasets(datasets, data_root):
        failures = []
        for download in location.card.downloads:
            try:
                _fetch_missing_parts(location, download, progress)
            except UsageError as error:
                failures.append(str(error))
            except OSError as error:
                hint = "Use a writable data root with enough free space"
                if all(map(location.is_relocatable, download.holds)):
                    hint += f", or set {SPLITS_VARIABLE} to a writable directory"
                failures.append(f"Cannot save the download: {error}. {hint}.")
        result = check_dataset(location, "test", decode=False, progress=progress)
        results.append(replace(result, text="\n  ".join([result.text, *failures])))
    return results


def _fetch_missing_parts(location: DatasetLocation, download: Download, progress: bool) -> None:
    targets = {part: _resolve_target(location, part) for part in download.holds if location.find_part(part) is None}
    if not targets:
        return
    main_target = targets.get("images") or next(iter(targets.values()))
    # The work directory is hidden, so that image listing skips it. It is beside the target, so that installation is an
    # atomic rename.
    work_directory = main_target.with_name(f".{main_target.name}.fetch")
    work_directory.mkdir(parents=True, exist_ok=True)
    with hold_lock(work_directory / "lease", f"Another process is fetching {main_target}. Wait for it to finish."):
        file = _download_file(download, work_directory / "download", location.name, progress)
        require_held_locks()
        shutil.rmtree(work_directory / "unpacked", ignore_errors=True)
        # Use a unique directory name, so that a suspended process that has lost the lock cannot modify the files of the
        # current lock holder.
        scratch_directory = work_directory / "unpacked" / uuid.uuid4().hex[:8]
        try:
            sources = {
                part: _extract_member(
                    file, download.holds[part], location.is_directory(part), scratch_directory, progress
                )
                for part in targets
            }
            for part, target in targets.items():
                require_held_locks()
                _install_part(sources[part], target)
        finally:
            shutil.rmtree(scratch_directory, ignore_errors=True)
    shutil.rmtree(work_directory, ignore_errors=True)


def _resolve_target(location: DatasetLocation, part: Part) -> Path:
    """Return the installation path of `part`. Resolve symbolic links, because users link datasets to larger disks."""
    path = location.get_candidate_paths(part)[0]
    target = path.resolve()
    if path.is_symlink() and not path.exists():
        raise UsageError(f"{path} is a link to {target}, which does not exist. Mount the target, or remove the link.")
    _require_empty_target(target)
    return target


def _require_empty_target(target: Path) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UsageError(
            f"Cannot extract to {target}: the path exists and is not an empty directory. Move or delete it."
        )


def _download_file(download: Download, directory: Path, dataset_name: str, progress: bool) -> Path:
    """Return the downloaded file. A file that is already in `directory` is reused if its checksum matches."""
    file = directory / (PurePosixPath(urlsplit(download.url).path).name or dataset_name)
    downloader = pooch.HTTPDownloader(progressbar=progress and sys.stderr.isatty(), chunk_size=1 << 20, timeout=60)
    hint = f"Try again, or put a copy of the file at {file} and run this command again."
    url = _apply_hub_endpoint(download.url)
    log.info("Fetching %s for %s", url, dataset_name)
    pooch_log = pooch.get_logger()
    previous_level = pooch_log.level
    pooch_log.setLevel(logging.WARNING)
    try:
        return Path(pooch.retrieve(url, download.checksum, file.name, directory, downloader=downloader))
    except RequestException as error:
        raise UsageError(f"Cannot download {url}: {error}. {hint}") from error
    except ValueError as error:
        raise UsageError(
            f"The file from {url} does not have the checksum {download.checksum}, and was discarded. {hint}"
        ) from error
    finally:
        pooch_log.setLevel(previous_level)


def _apply_hub_endpoint(url: str) -> str:
    """Rewrite a Hugging Face Hub `url` to use the mirror in `HF_ENDPOINT`, if set. Return other URLs unchanged."""
    endpoint = os.environ.get("HF_ENDPOINT")
    return f"{endpoint.rstrip('/')}/{url.removeprefix(HUB_URL)}" if endpoint and url.startswith(HUB_URL) else url


def _extract_member(file: Path, member_path: str, is_directory: bool, scratch_directory: Path, progress: bool) -> Path:
    """Extract the archive `file` and return the path of its member `member_path`.

    Each nested archive in `member_path` is also extracted, at most once per `scratch_directory`.
    """

    def extract_if_archive(path: Path) -> Path:
        if path.is_dir():
            return path
        if not (directory := scratch_directory / compute_digest(str(path))[:8]).exists():
            extract_archive(path, directory, progress)
        return directory

    path = file
    for component in PurePosixPath(member_path).parts:
        path = extract_if_archive(path)
        if component not in (entry_names := sorted(entry.name for entry in path.iterdir())):
            raise UsageError(
                f"{file.name} does not contain {member_path}, the path in the card's `holds`. "
                f"It contains {format_truncated_list(entry_names)}."
            )
        path /= component
    return extract_if_archive(path) if is_directory else path


def _install_part(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    _require_empty_target(target)
    if target.is_dir():
        target.rmdir()
    source.rename(target)
    log.info("Saved %s", target)
