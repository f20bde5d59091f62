"""Importing a Python file by its path, together with the sibling files that it imports.

The source files are read once, and imported from memory as a private package whose name contains their digest. As a
result, files with the same name do not collide, no library is shadowed, an edited file is imported as a new module, and
a worker process runs the same source as its parent process.
"""

import builtins
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ..hashing import compute_digest
from .dependencies import UNTRACKED, describe_change
from .dependency_tracing import clear_dependencies, get_dependencies, trace_dependencies

# A placeholder for the private package's name, used until the digest is computed. The placeholder is not an identifier,
# so it cannot collide with an imported name.
ROOT_PLACEHOLDER = "<root>"

_plugins_by_package: dict[str, PluginFiles] = {}


class SourceFile(NamedTuple):
    path: Path
    text: bytes
    is_package: bool


@dataclass(eq=False)
class PluginFiles(MetaPathFinder, Loader):
    main_module: str
    """The module name of the requested file. Like the keys of `sources`, it starts with `ROOT_PLACEHOLDER`."""
    sources: dict[str, SourceFile] = field(default_factory=dict)
    siblings: dict[str, str] = field(default_factory=dict)
    """Maps the name in an absolute `import name` statement to the sibling module that it refers to."""
    external_imports: set[str] = field(default_factory=set)
    """The imported modules that are not part of the plugin."""

    @property
    def package(self) -> str:
        source_records = [(name, str(source.path), source.text.hex()) for name, source in sorted(self.sources.items())]
        return f"plugin_{compute_digest(self.main_module, source_records)[:12]}"

    def load(self) -> ModuleType:
        if (package := self.package) not in _plugins_by_package:
            _plugins_by_package[package] = self
            sys.meta_path.insert(0, self)
        modules = self.get_module_paths()
        # Import the modules again if a file or an environment variable that they read has changed, because the modules
        # may hold stale values.
        inputs = {
            key: value for key, value in get_dependencies(modules.values()).items() if not key.startswith(UNTRACKED)
        }
        if describe_change(inputs):
            clear_dependencies(modules.values())
            for name in [name for name in sys.modules if name.startswith(package)]:
                del sys.modules[name]
        with trace_dependencies(modules.values()):
            return import_module(self.main_module.replace(ROOT_PLACEHOLDER, package))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Import the plugin on unpickling, so that its classes can be unpickled afterwards."""
        vars(self).update(state)
        self.load()

    def get_module_paths(self) -> dict[str, Path]:
        package = self.package
        return {name.replace(ROOT_PLACEHOLDER, package): source.path for name, source in self.sources.items()}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if get_plugin_files(name) is not self or not (source := self._get_source(name)):
            return None
        # The search path is empty, so a file that is missing from `sources` and from the digest cannot be imported.
        spec = ModuleSpec(name, self, origin=str(source.path), is_package=source.is_package)
        spec.has_location = source.path.suffix == ".py"
        return spec

    def exec_module(self, module: ModuleType) -> None:
        source, package = self._get_source(module.__name__), module.__name__.partition(".")[0]
        assert source

        def import_with_siblings(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> ModuleType:
            top_level, dot, submodule = name.partition(".")
            if level or top_level not in self.siblings:
                return builtins.__import__(name, globals, locals, fromlist, level)
            sibling = self.siblings[top_level].replace(ROOT_PLACEHOLDER, package)
            imported_module = builtins.__import__(sibling + dot + submodule, fromlist=fromlist)
            return imported_module if fromlist else sys.modules[sibling]

        vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_with_siblings}
        # Bypass the .pyc cache, because it does not detect an edit that changes neither the file's size nor its mtime
        # in seconds.
        exec(compile(source.text, source.path, "exec", dont_inherit=True), vars(module))

    def _get_source(self, name: str) -> SourceFile | None:
        return self.sources.get(ROOT_PLACEHOLDER + "".join(name.partition(".")[1:]))


def get_plugin_files(module: str) -> PluginFiles | None:
    """Return the PluginFiles that contain `module`, or None if `module` was not loaded by path."""
    return _plugins_by_package.get(module.partition(".")[0])
