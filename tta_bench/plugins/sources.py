"""Finding and reading Python source without importing it."""

import ast
import csv
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.resources import files
from importlib.util import find_spec, resolve_name
from pathlib import Path

HARNESS_PACKAGE = "tta_bench"


def locate_module(module: str) -> Path | None:
    """Return the source file of `module`, or None if it has none."""
    if file := getattr(sys.modules.get(module), "__file__", None):
        return Path(file) if file.endswith(".py") and Path(file).is_file() else None
    top_level, *submodules = module.split(".")
    try:
        spec = find_spec(top_level)
    except ValueError:  # An interactive `__main__`.
        return None
    for part in submodules:
        directories = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, list(directories)) if directories else None
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def get_package_name(module: str, path: Path) -> str:
    """Return the package against which the relative imports of `module`, located at `path`, are resolved."""
    return module if path.is_dir() or path.stem == "__init__" else module.rpartition(".")[0]


def list_yaml_files(package: str) -> list[Path]:
    """Return the YAML files that are installed in `package`, sorted by name."""
    return sorted(Path(str(files(package))).glob("*.yaml"))


def is_installed(path: Path) -> bool:
    """Return whether `path` is part of an installed library, as opposed to the user's own code."""
    if path.is_relative_to(sysconfig.get_path("purelib")) or {"site-packages", "dist-packages"} & set(path.parts):
        return True
    directories = {Path(entry).absolute() for entry in sys.path}.intersection(path.parents)
    return any(path in _list_installed_files(directory) for directory in directories)


@cache
def _list_installed_files(directory: Path) -> frozenset[Path]:
    """Return the files that `pip install --target` installed in `directory` from a package index.

    Packages that were installed from a path or a URL are excluded.
    """
    record_paths = [
        path for path in directory.glob("*.dist-info/RECORD") if not path.with_name("direct_url.json").exists()
    ]
    rows = csv.reader(line for path in record_paths for line in path.read_text("utf-8").splitlines())
    return frozenset(directory / file_name for file_name, *_ in filter(None, rows))


@cache
def find_imported_modules(source: bytes, package: str) -> tuple[str, ...]:
    """Return `package` and every name that `source` may import as a module."""
    return tuple(_find_imported_names(source, package))


def _find_imported_names(source: bytes, package: str) -> Iterator[str]:
    if package:
        yield package
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:  # Importing the module later reports the error with its file name.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (base := _resolve_import_base(node, package)):
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)


def read_class_summary(module: str, class_name: str, visited_paths: tuple[Path, ...] = ()) -> str:
    """Return the first docstring line of `class_name`, following re-exports. Return "" if none is found."""
    if not (path := locate_module(module)) or path in visited_paths:
        return ""
    try:
        statements = ast.parse(path.read_bytes()).body
    except SyntaxError, ValueError, OSError:
        return ""
    for node in statements:
        if isinstance(node, ast.ClassDef) and node.name == class_name:
            return (ast.get_docstring(node) or "").partition("\n")[0]
        if isinstance(node, ast.ImportFrom) and (base := _resolve_import_base(node, get_package_name(module, path))):
            for alias in node.names:
                if class_name == (alias.asname or alias.name):
                    return read_class_summary(base, alias.name, (*visited_paths, path))
    return ""


def _resolve_import_base(node: ast.ImportFrom, package: str) -> str | None:
    try:
        return resolve_name("." * node.level + (node.module or ""), package)
    except ImportError:  # The relative import goes beyond the top-level package.
        return None
