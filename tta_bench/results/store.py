"""The result store: one directory per run, in which `result.json` is written only when the run is complete."""

import csv
import hashlib
import io
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..documents import read_mapping, validate_values
from ..errors import UsageError
from ..files import write_files
from ..hashing import compute_digest, content_digest, normalize_newlines
from ..plugins.source_digests import METHOD_DIGESTS, OPTIMIZER_DIGESTS, VERSION_1
from .migrations import migrate_format_1
from .predictions import CURVES_FILENAME, PREDICTIONS_FILENAME, PredictionRow, check_prediction_files
from .schema import FORMAT_VERSION, Curves, Identity, Result

RESULT_FILENAME = "result.json"
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")

log = logging.getLogger(__name__)


def get_run_directory(output_directory: Path, identity: Identity) -> Path:
    """Return the run's directory. If release 0.3.0 created a directory for the same run, return that path."""
    dataset, method = (
        re.sub(r"[^A-Za-z0-9-]+", "-", name)[:40].strip("-") for name in (identity.dataset, identity.method)
    )
    prefix = f"{dataset}_{method}_seed{identity.seed}_"
    existing_directory = output_directory / (prefix + _restore_source_digests(identity).run_id)
    return existing_directory if existing_directory.is_dir() else output_directory / (prefix + identity.run_id)


def _restore_source_digests(identity: Identity) -> Identity:
    """Return `identity` as release 0.3.0 computed it: each `VERSION_1` fingerprint becomes a source digest."""
    if identity.source != VERSION_1:
        return identity
    optimizer_digest = OPTIMIZER_DIGESTS.get(str(identity.config.get("optimizer")))
    files = {name: optimizer_digest if value == VERSION_1 else value for name, value in identity.files.items()}
    return identity.model_copy(update={"source": METHOD_DIGESTS.get(identity.method), "files": files})


def choose_result_directory(run_directory: Path, dependencies: Mapping[str, str]) -> Path:
    """Return `run_directory`, or a sibling directory if `run_directory` has a result with other `dependencies`."""
    with suppress(UsageError):
        if (read_result(run_directory / RESULT_FILENAME).dependencies or {}) != dependencies:
            return run_directory.with_name(f"{run_directory.name}-{compute_digest(dependencies)[:8]}")
    return run_directory


def compute_stored_digest(run_directory: Path) -> str | None:
    """Return the digests of the run's result files, separated by spaces, or None if there is no result file."""
    return " ".join(map(content_digest, _iterate_run_result_files(run_directory))) or None


def find_reusable_result(
    run_directory: Path,
    identity: Identity,
    replaced_digests: str | None,
    describe_change: Callable[[Mapping[str, str] | None], str | None],
) -> tuple[Result | None, str | None]:
    """Return `(result, None)` for a valid, up-to-date stored result, or else `(None, rejection reason or None)`.

    Result files whose digest is in `replaced_digests` are ignored. `describe_change` receives a result's dependencies
    and returns None if they are unchanged.
    """
    reason = None
    for path in _iterate_run_result_files(run_directory):
        if content_digest(path) in (replaced_digests or ""):
            continue
        try:
            result = read_result(path)
            if result.identity == identity and not (reason := describe_change(result.dependencies)):
                check_prediction_files(result)
                _verify_checksum(path.parent / PREDICTIONS_FILENAME, result.predictions_checksum)
                return result, None
        except UsageError as error:
            reason = str(error)
    return None, reason


def _iterate_run_result_files(run_directory: Path) -> Iterator[Path]:
    """Yield the result file in `run_directory`, then those in the siblings named by `choose_result_directory`."""
    if (path := run_directory / RESULT_FILENAME).is_file():
        yield path
    if run_directory.is_dir():
        yield from sorted(run_directory.parent.glob(f"{run_directory.name}-*/{RESULT_FILENAME}"))


def save_result(directory: Path, result: Result, rows: Sequence[PredictionRow], curves: Curves | None) -> Result:
    """Store the run's files, and return `result` with its predictions' checksum."""
    csv_buffer = io.StringIO()
    writer = csv.writer(csv_buffer, lineterminator="\n")
    writer.writerow(PredictionRow._fields)
    writer.writerows(row._replace(id=escape_path_cell(row.id)) for row in rows)
    files = {PREDICTIONS_FILENAME: csv_buffer.getvalue()} | (
        {CURVES_FILENAME: curves.model_dump_json()} if curves else {}
    )
    result = result.model_copy(update={"predictions_checksum": _compute_checksum(csv_buffer.getvalue().encode())})
    files[RESULT_FILENAME] = result.model_dump_json(indent=2) + "\n"
    write_files(directory, {name: text.encode() for name, text in files.items()})
    return result


def _verify_checksum(path: Path, expected_checksum: str | None) -> None:
    if expected_checksum not in (None, _compute_checksum(path.read_bytes())):
        raise UsageError(f"{path} does not match its checksum.")


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(normalize_newlines(content)).hexdigest()


def escape_path_cell(path: str) -> str:
    """Prefix `./` if a spreadsheet would read `path` as a formula. The path still names the same file."""
    return f"./{path}" if path.startswith(FORMULA_PREFIXES) else path


def escape_text_cell(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would read `text` as a formula."""
    return f"'{text}" if text.startswith(FORMULA_PREFIXES) else text


def read_result(path: Path) -> Result:
    values = read_mapping(path, "result")
    version = values.get("format_version")
    if not isinstance(version, int):
        raise UsageError(f"{path} is not a tta-bench result.")
    if version > FORMAT_VERSION:
        raise UsageError(f"{path} has format {version}, which is newer than this tta-bench. Upgrade to read it.")
    try:
        result = validate_values(Result, values | {"folder": path.parent.absolute()}, str(path))
        # `options` and `identity.config` accept any value. Serialize them now, so that a report cannot fail later.
        _ = result.identity.run_id, result.model_dump_json()
        return migrate_format_1(result) if version == 1 else result
    except (RecursionError, ValueError) as error:
        raise UsageError(
            f"{path} is damaged: it is nested too deeply, or has an invalid order or non-Unicode text."
        ) from error


def find_result_files(directories: Iterable[Path]) -> Iterable[Path]:
    """Return the result files under `directories`, without duplicates if the directories overlap."""
    paths_by_resolved_path: dict[Path, Path] = {}
    for directory in directories:
        if not directory.is_dir():
            raise UsageError(f"{directory} is not a directory. Pass the --out directory of `tta-bench run`.")
        root = directory.resolve()
        for path in sorted(directory.rglob(RESULT_FILENAME)):
            paths_by_resolved_path.setdefault(root / path.relative_to(directory), path)
    return paths_by_resolved_path.values()


def find_results(directories: Iterable[Path]) -> dict[Path, Result]:
    """Return the results under `directories`, keyed by run directory. Log and skip unreadable files."""
    results = {}
    for path in find_result_files(directories):
        try:
            results[path.parent] = read_result(path)
        except UsageError as error:
            log.warning("Skipped: %s", error)
    return results


def create_no_results_error(directories: Iterable[Path]) -> UsageError:
    location = ", ".join(map(str, directories)) or "the input"
    return UsageError(f"No results in {location}. Create results with `tta-bench run`.")
