"""Collecting a file plugin's source files by following its import statements."""

import sys
from pathlib import Path

from ..errors import warn_once
from .loader import ROOT_PLACEHOLDER, PluginFiles, SourceFile
from .sources import HARNESS_PACKAGE, find_imported_modules, get_package_name, is_installed, locate_module


def read_plugin(path: Path) -> PluginFiles:
    """Read the plugin file `path` and, transitively, the modules it imports from its directory or package."""
    return _SourceCollector(path.resolve()).files


class _SourceCollector:
    def __init__(self, path: Path) -> None:
        self._path, self._unscanned_sources = path, list[tuple[bytes, str]]()
        root = next((directory for directory in path.parents if not (directory / "__init__.py").is_file()), path.parent)
        self._parent_package = _get_module_name(path.parent, root)
        self.files = PluginFiles(
            self._parent_package if path.stem == "__init__" else _get_module_name(path.with_suffix(""), root)
        )
        self._add_module(ROOT_PLACEHOLDER, root)
        for package in path.parents[: path.parents.index(root)]:
            self._add_module(_get_module_name(package, root), package / "__init__.py")
        self._add_module(self.files.main_module, path)
        while self._unscanned_sources:
            for name in find_imported_modules(*self._unscanned_sources.pop()):
                self._follow_import(name)

    def _add_module(self, module: str, path: Path) -> None:
        source_bytes = b"" if path.is_dir() else path.read_bytes()
        is_package = path.is_dir() or path.name == "__init__.py"
        self.files.sources[module] = SourceFile(path, source_bytes, is_package)
        self._unscanned_sources.append((source_bytes, get_package_name(module, path)))

    def _follow_import(self, name: str) -> None:
        top_level, *submodules = name.split(".")
        if not (base_module := ROOT_PLACEHOLDER if top_level == ROOT_PLACEHOLDER else self._resolve_sibling(top_level)):
            self.files.external_imports.add(name)
            return
        for depth in range(len(submodules) + 1):
            module = ".".join([base_module, *submodules[:depth]])
            if module not in self.files.sources and (path := self._find_module_path(module)):
                self._add_module(module, path)

    def _resolve_sibling(self, name: str) -> str | None:
        for module in (f"{self._parent_package}.{name}", f"{ROOT_PLACEHOLDER}.{name}"):
            if (path := self._find_module_path(module)) and not self._is_library_import(name, path):
                return self.files.siblings.setdefault(name, module)
        return None

    def _find_module_path(self, module: str) -> Path | None:
        parent, _, name = module.rpartition(".")
        if not (parent_source := self.files.sources.get(parent)) or not parent_source.is_package:
            return None
        directory = parent_source.path if parent_source.path.is_dir() else parent_source.path.parent
        for path in (directory / name / "__init__.py", directory / f"{name}.py"):
            if path.is_file():
                return path
        return directory / name if (directory / name).is_dir() else None

    def _is_library_import(self, name: str, path: Path) -> bool:
        """Return whether `import name` refers to a library and not to the sibling file `path`.

        Libraries take precedence, so that a sibling named torch.py does not shadow torch.
        """
        importable_path = locate_module(name)
        is_stdlib_or_harness = name in sys.stdlib_module_names or name == HARNESS_PACKAGE
        # A directory without __init__.py, or the plugin file itself, is used only if no library has the same name.
        if path.is_dir() or path == self._path:
            return is_stdlib_or_harness or (importable_path is not None and importable_path.resolve() != path)
        is_library = is_stdlib_or_harness or (importable_path is not None and is_installed(importable_path))
        # Do not warn about `import tta_bench`, because a plugin in a clone of tta-bench has that package as a sibling.
        if is_library and path != importable_path and name != HARNESS_PACKAGE:
            warn_once(f"`import {name}` imports the library, not {path}. For the file, write `from . import {name}`.")
        return is_library


def _get_module_name(path: Path, root: Path) -> str:
    return ".".join([ROOT_PLACEHOLDER, *(part.replace(".", "_") for part in path.relative_to(root).parts)])
