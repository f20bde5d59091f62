"""Entry-point registries of methods, backbones, datasets, suites and optimizers. An entry is imported on first use."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from inspect import isabstract
from pathlib import Path
from typing import Any

from .errors import UsageError, format_unknown_name
from .plugins.discovery import read_plugin
from .plugins.loader import get_plugin_files
from .plugins.sources import is_installed


@dataclass(frozen=True)
class Registry:
    kind: str
    group: str

    def names(self) -> list[str]:
        return sorted(_list_entry_points(self.group).names)

    def entry(self, name: str) -> EntryPoint:
        entries = {entry.value: entry for entry in _list_entry_points(self.group).select(name=name)}
        if not entries:
            raise UsageError(format_unknown_name(self.kind, name, self.names()))
        if len(entries) > 1:
            raise UsageError(
                f"The {self.kind} {name!r} is registered more than once ({', '.join(sorted(entries))}). "
                "Rename or uninstall all but one."
            )
        value, entry = entries.popitem()
        if not EntryPoint.pattern.match(value):
            raise UsageError(f"The {self.kind} {name!r} must be registered as `module:name`, not as {value!r}.")
        return entry

    def load(self, name: str, base: type) -> Any:
        entry = self.entry(name)
        description = f"The {self.kind} {name!r} ({entry.value})"
        with _convert_import_errors(description):
            loaded_object = entry.load()
        return _require_subclass(loaded_object, base, description)

    def load_file(self, path: Path, class_name: str, base: type) -> Any:
        """Import the file at `path` and return its class `class_name`, which must be a subclass of `base`."""
        description = f"The {self.kind} file {path}"
        if not path.is_file():
            raise UsageError(f"{description} does not exist. Relative paths are resolved from {Path.cwd()}.")
        with _convert_import_errors(description):
            namespace = vars(read_plugin(path).load())
        if class_name in namespace:
            cls = _require_subclass(namespace[class_name], base, f"{class_name} in {path}")
            # Reject a class that the file only imports. The file could modify the class without changing the class's
            # fingerprint.
            if not get_plugin_files(cls.__module__):
                raise UsageError(f"{path} only imports {class_name}, from {cls.__module__}. Define a subclass of it.")
            return cls
        classes = {name: cls for name, cls in namespace.items() if isinstance(cls, type) and issubclass(cls, base)}
        choices = [name for name, cls in classes.items() if get_plugin_files(cls.__module__) and not isabstract(cls)]
        if class_name:
            raise UsageError(f"{path}: {format_unknown_name('class', class_name, choices)}")
        examples = " or ".join(f"{path}:{name}" for name in choices or ["Class"])
        raise UsageError(f"The class name is missing after {path}. Write {examples}")


def _list_entry_points(group: str) -> EntryPoints:
    """Return the entry points of `group`. The slow scan is repeated only if a `sys.path` directory changes."""
    directories = [Path(entry).absolute() for entry in sys.path]
    return _scan_entry_points(group, tuple((path, path.stat().st_mtime_ns) for path in directories if path.exists()))


@cache  # `directory_versions` serves only as part of the cache key.
def _scan_entry_points(group: str, directory_versions: tuple[tuple[Path, int], ...]) -> EntryPoints:
    return entry_points(group=group)


@contextmanager
def _convert_import_errors(description: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise UsageError(f"{description} failed to load: {_format_import_error(error)}") from error


def _format_import_error(error: BaseException) -> str:
    """Return the error's message and the file and line number where it occurred.

    The location is the innermost module-level frame in user code, or else in an installed library.
    """
    if isinstance(error, SyntaxError) and error.filename:
        return f"{type(error).__name__}: {error.msg} ({error.filename}, line {error.lineno})"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    frames = [frame for frame in frames if not is_installed(Path(frame.filename))] or frames
    location = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    if isinstance(error, SystemExit):
        return f'it called sys.exit({error.code!r}){location}. Put scripts under `if __name__ == "__main__":`.'
    return f"{type(error).__name__}: {error}{location}"


def _require_subclass(loaded_object: object, base: type, description: str) -> Any:
    if not (isinstance(loaded_object, type) and issubclass(loaded_object, base)):
        raise UsageError(f"{description} must subclass tta_bench.{base.__name__}.")
    return loaded_object


METHODS = Registry("method", "tta_bench.methods")
BACKBONES = Registry("backbone", "tta_bench.backbones")
DATASETS = Registry("dataset", "tta_bench.datasets")
SUITES = Registry("suite", "tta_bench.suites")
OPTIMIZERS = Registry("optimizer", "tta_bench.optimizers")
