"""Tracking the files and environment variables that a user-defined method or optimizer reads during a run."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..config.method_spec import iterate_option_values
from ..hashing import compute_digest
from ..method import Method, MethodConfig, OptimizerName
from ..plugins.dependencies import (
    DIRECTORY,
    FILE,
    LOCATION_KEY,
    Dependencies,
    compute_dependency_digest,
    describe_change,
)
from ..plugins.dependency_tracing import get_dependencies, is_output, trace_dependencies
from ..plugins.fingerprints import is_versioned, read_source_tree
from ..plugins.global_state import ignore_state_changes
from ..prompts.checkpoints import Checkpoint


@dataclass(frozen=True)
class PluginInputs:
    modules_by_class: dict[type, dict[str, Path]]
    """The source files of each user-defined class, by module name. Classes bundled with tta-bench are omitted."""
    option_paths: tuple[Path, ...]
    """The values of path and checkpoint options. The content at these paths is part of the run's identity."""
    text_options: tuple[str, ...]

    @classmethod
    def from_method(cls, method: type[Method], config: MethodConfig) -> Self:
        values = [value for _, value in iterate_option_values(config, "")]
        optimizers = [value.load() for value in values if isinstance(value, OptimizerName)]
        plugins = [plugin for plugin in [method, *optimizers] if not is_versioned(plugin)]
        modules_by_class: dict[type, dict[str, Path]] = {plugin: read_source_tree(plugin).modules for plugin in plugins}
        paths = [value.path if isinstance(value, Checkpoint) else value for value in values]
        return cls(
            modules_by_class,
            tuple(path.absolute() for path in paths if isinstance(path, Path)),
            tuple(value for value in values if isinstance(value, str) and plugins),
        )

    @property
    def source_files(self) -> set[Path]:
        return {path for modules in self.modules_by_class.values() for path in modules.values()}

    @contextmanager
    def trace(self) -> Iterator[None]:
        """Record the dependencies of the code in this context. All plugin code must run inside it."""
        with ExitStack() as stack:
            for plugin, modules in self.modules_by_class.items():
                stack.enter_context(ignore_state_changes(plugin, modules))
            stack.enter_context(trace_dependencies(self.source_files))
            yield

    def get_dependencies(self) -> Dependencies:
        # Treat a string option that is a file's path as a dependency, because reads by native code are not traced.
        named_keys = [f"{FILE}:{Path(text).absolute()}" for text in self.text_options if os.path.isfile(text)]  # noqa: PTH113
        digests_by_key = {key: compute_dependency_digest(key) for key in named_keys if not is_output(key)}
        digests_by_key |= get_dependencies(self.source_files)
        dependencies = {key: value for key, value in digests_by_key.items() if not self._is_in_identity(key)}
        if any(key.startswith((FILE, DIRECTORY)) for key in dependencies):
            dependencies[LOCATION_KEY] = self._compute_location_digest()
        return dependencies

    def describe_change(self, dependencies: Mapping[str, str] | None) -> str | None:
        """Return the reason why a result or saved progress with `dependencies` is stale, or None if it is reusable."""
        if dependencies is None:
            return "what it read was not recorded" if self.modules_by_class else None
        return describe_change(dependencies, self._compute_location_digest())

    def _is_in_identity(self, key: str) -> bool:
        kind, _, name = key.partition(":")
        paths = [*self.option_paths, *filter(Path.is_file, self.source_files)]
        return kind in (FILE, DIRECTORY) and any(map(Path(name).is_relative_to, paths))

    def _compute_location_digest(self) -> str:
        return compute_digest(str(Path.cwd()), sorted(map(str, self.source_files)))
