"""Fingerprints that identify a class's code.

A class that is bundled with tta-bench is identified by its declared version. Any other class is identified by a digest
of its source and global state.
"""

import sys
import uuid
from collections.abc import Iterator
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import ClassVar, NamedTuple

from ..hashing import compute_digest, normalize_newlines
from .global_state import compute_state_digest
from .loader import PluginFiles, get_plugin_files
from .sources import HARNESS_PACKAGE, find_imported_modules, get_package_name, is_installed, locate_module

# Path -> (module spec, source when that spec was first observed). Reloading a module replaces its spec.
_loaded_sources: dict[Path, tuple[object, bytes]] = {}


class SourceTree(NamedTuple):
    """The modules that define a class and its bases, and the user's modules that they import."""

    digest: str | None
    """None for a local class, a class without a source file, or an unresolved import in code that uses sys.path."""
    modules: dict[str, Path]


class Fingerprinted:
    """A class whose code is part of a run's identity."""

    version: ClassVar[int]
    """The version of a class that is registered in tta-bench's own entry points. Ignored for any other class."""
    _source_at_import: ClassVar[str | None]
    _constants_at_import: ClassVar[dict[tuple[str, str], object]]

    def __init_subclass__(cls) -> None:
        cls._constants_at_import = dict(_get_constants(cls))
        cls._source_at_import = None if _is_bundled(cls) else read_source_tree(cls).digest

    @classmethod
    def fingerprint(cls) -> str:
        """Return the declared version of a bundled class, or else a digest of the class's source and global state.

        If either digest cannot be computed, return a random value, so that no stored result is reused.
        """
        if is_versioned(cls):
            return f"version {cls.version}"
        source_tree = read_source_tree(cls)
        state_digest = source_tree.digest and compute_state_digest(cls, source_tree.modules)
        # A file can be edited after it is imported, so the digest covers both the imported and the current source.
        return (
            compute_digest(cls._source_at_import, source_tree.digest, state_digest)
            if state_digest
            else uuid.uuid4().hex
        )


def is_versioned(cls: type[Fingerprinted]) -> bool:
    """Return whether `cls` is bundled with tta-bench, declares a version, and has had no constant reassigned."""
    return (
        _is_bundled(cls)
        and "version" in vars(cls)
        and cls._constants_at_import.items() <= dict(_get_constants(cls)).items()
    )


def read_source_tree(cls: type) -> SourceTree:
    """Return the digest and the modules of the source of `cls` and its base classes.

    Imports are followed within the class's own package, and into any module that is not an installed library.
    """
    classes = _list_fingerprinted_bases(cls)
    is_source_known = all(
        "<locals>" not in base.__qualname__ and (get_plugin_files(base.__module__) or locate_module(base.__module__))
        for base in classes
    )
    pending_modules = [base.__module__ for base in classes if is_source_known]
    packages = {module.partition(".")[0] for module in pending_modules}
    sources_by_path: dict[Path, tuple[str, str]] = {}
    modules: dict[str, Path] = {}
    has_unresolved_import = False
    while pending_modules:
        module = pending_modules.pop()
        if files := get_plugin_files(module):
            sources_by_path |= _get_plugin_sources(files)
            modules |= files.get_module_paths()
            pending_modules += files.external_imports
            continue
        path = None if _is_stdlib_or_harness(module) else locate_module(module)
        has_unresolved_import |= path is None and "." not in module and not _is_stdlib_or_harness(module)
        if path is None or module in modules:
            continue
        if module.partition(".")[0] in packages or not is_installed(path):
            source_bytes, modules[module] = normalize_newlines(path.read_bytes()), path
            sources_by_path[path] = source_bytes.hex(), _get_loaded_source(module, path, source_bytes).hex()
            pending_modules += find_imported_modules(source_bytes, get_package_name(module, path))
    if has_unresolved_import and any(
        b"sys.path" in bytes.fromhex(loaded_source) for _, loaded_source in sources_by_path.values()
    ):
        # The unresolved import may succeed at run time, and the digest would not cover the imported module.
        is_source_known = False
    return SourceTree(
        compute_digest(cls.__qualname__, sorted(sources_by_path.values())) if is_source_known else None, modules
    )


def _get_plugin_sources(files: PluginFiles) -> dict[Path, tuple[str, str]]:
    """Return path -> (file name, loaded source in hexadecimal) for each non-empty file of the plugin.

    The main file's name is replaced by "", so that renaming the main file does not change the digest.
    """
    return {
        path: ("" if module == files.main_module else path.name, normalize_newlines(source_bytes).hex())
        for module, (path, source_bytes, _) in files.sources.items()
        if source_bytes
    }


def _get_loaded_source(module: str, path: Path, source: bytes) -> bytes:
    """Return the source that `path` had when the current import of `module` was first observed."""
    spec = getattr(sys.modules.get(module), "__spec__", None)
    loaded_spec, loaded_source = _loaded_sources.get(path, (None, b""))
    if spec is not None and loaded_spec is spec:
        return loaded_source
    _loaded_sources[path] = spec, source
    return source


def _get_constants(cls: type) -> Iterator[tuple[tuple[str, str], object]]:
    """Yield the attributes of the class and its bases, and the upper-case globals of their modules."""
    for base in _list_fingerprinted_bases(cls):
        module_globals = vars(sys.modules.get(base.__module__, base))
        yield from (((base.__module__, name), value) for name, value in module_globals.items() if name.isupper())
        yield from (((base.__qualname__, name), value) for name, value in vars(base).items() if name[0] != "_")


def _is_bundled(cls: type) -> bool:
    return f"{cls.__module__}:{cls.__qualname__}" in _get_bundled_entry_points()


@cache
def _get_bundled_entry_points() -> frozenset[str]:
    return frozenset(entry.value for entry in distribution("tta-bench").entry_points)


def _list_fingerprinted_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if not _is_stdlib_or_harness(base.__module__)]


def _is_stdlib_or_harness(module: str) -> bool:
    """Return whether `module` is in the standard library, or in tta_bench outside its optimizers.

    These modules are not fingerprinted. ENGINE_VERSION identifies the code of tta_bench.
    """
    top_level = module.partition(".")[0]
    return (
        top_level == HARNESS_PACKAGE and not module.startswith(f"{top_level}.optimizers.")
    ) or top_level in sys.stdlib_module_names
