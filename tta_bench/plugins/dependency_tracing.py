"""Observing which files and environment variables a plugin's code reads.

Audit events report the files that Python opens. Native libraries, such as safetensors and OpenCV, raise no audit event,
so `sys.monitoring` is used to trace calls whose first argument is a path.
"""

import builtins
import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from .dependencies import ABSENT, DIRECTORY, ENVIRONMENT, FILE, UNTRACKED, Dependencies, compute_dependency_digest
from .sources import HARNESS_PACKAGE, is_installed

MONITORING_TOOL_ID = 4
UNTRACKED_EVENTS = {
    **dict.fromkeys(["subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"], "a subprocess"),
    "_winapi.CreateProcess": "a subprocess",
    **dict.fromkeys(["socket.connect", "socket.getaddrinfo"], "the network"),
    "builtins.input": "standard input",
}
TRACED_EVENTS = {"open", "exec", "sqlite3.connect", "os.listdir", "os.scandir", "os.mkdir", "os.rename"}
TRACED_EVENTS |= {"_thread.start_joinable_thread", *UNTRACKED_EVENTS}
EXISTENCE_CHECKS = (os.stat, os.access, os.path.exists, os.path.lexists, os.path.isfile, os.path.isdir)
# Reads that these packages make for their own settings and caches are ignored. A path that a plugin passes to one of
# these packages is still recorded.
INFRASTRUCTURE_PACKAGES = {
    HARNESS_PACKAGE,
    "torch",
    "triton",
    "tqdm",
    "logging",
    "linecache",
    "tempfile",
    "threadpoolctl",
}
FILE_NAME_PATTERN = re.compile(r"\S+\.[A-Za-z]\w*")
AMBIGUOUS = "ambiguous"
SYSTEM_DIRECTORIES = ("/proc/", "/sys/", "/dev/")

# Source file -> its dependencies. The entries persist between runs, because a plugin can read a value in one run and
# use the value in a later run.
_dependencies: defaultdict[str, Dependencies] = defaultdict(dict)
_output_keys: set[str] = set()
_active_traces: list[_Trace] = []
_thread_state = threading.local()
_ENVIRON_TYPE: Any = type(os.environ)
_original_environ_getitem, _original_environ_iter = _ENVIRON_TYPE.__getitem__, _ENVIRON_TYPE.__iter__


@dataclass(eq=False)
class _Trace:
    source_files: set[str]
    read_keys: set[str] = field(default_factory=set)
    output_keys: set[str] = field(default_factory=set)
    reread_outputs: dict[str, str] = field(default_factory=dict)
    """Output key -> the source file that later read that output, such as a generated configuration file."""
    source_files_by_thread: dict[object, str] = field(default_factory=dict)
    """Thread -> the plugin source file that started the thread."""

    def record_reread_outputs(self) -> None:
        for key, source_file in self.reread_outputs.items():
            if (current_digest := compute_dependency_digest(key)) != ABSENT:  # A deleted temporary file is ignored.
                _dependencies[source_file][key] = current_digest


def get_dependencies(source_files: Collection[Path]) -> Dependencies:
    """Return every input that code in `source_files` has read in this process, with its digest when it was read."""
    return {key: value for path in sorted(source_files) for key, value in _dependencies[str(path)].copy().items()}


def is_output(key: str) -> bool:
    """Return whether a plugin has written to the file `key` without reading it first."""
    return key in _output_keys


def clear_dependencies(source_files: Collection[Path]) -> None:
    """Discard the recorded inputs of `source_files`. Call this before their modules are imported again."""
    for path in source_files:
        _dependencies.pop(str(path), None)


@contextmanager
def trace_dependencies(source_files: Collection[Path]) -> Iterator[None]:
    """Record the inputs that code in `source_files` reads, directly or through a library."""
    if not source_files:
        yield
        return
    _install_hooks()
    _active_traces.append(trace := _Trace(set(map(str, source_files))))
    _set_tracing(enabled=True)
    try:
        yield
    finally:
        _active_traces.remove(trace)
        _set_tracing(enabled=bool(_active_traces))
        trace.record_reread_outputs()


@cache
def _install_hooks() -> None:
    sys.addaudithook(_handle_audit_event)
    sys.monitoring.use_tool_id(MONITORING_TOOL_ID, "tta-bench")
    sys.monitoring.register_callback(MONITORING_TOOL_ID, sys.monitoring.events.CALL, _handle_call)


def _set_tracing(enabled: bool) -> None:
    sys.monitoring.set_events(MONITORING_TOOL_ID, sys.monitoring.events.CALL if enabled else 0)
    _ENVIRON_TYPE.__getitem__ = _trace_environ_getitem if enabled else _original_environ_getitem
    _ENVIRON_TYPE.__iter__ = _trace_environ_iter if enabled else _original_environ_iter


def _trace_environ_getitem(environ: Any, name: Any) -> Any:
    # Ignore PYDANTIC_DISABLE_PLUGINS, because pydantic reads it whenever a Config class is defined.
    for trace, source_file in _find_responsible_plugins() if name != "PYDANTIC_DISABLE_PLUGINS" else ():
        _record_read(trace, source_file, f"{ENVIRONMENT}:{os.fsdecode(name)}")
    return _original_environ_getitem(environ, name)


def _trace_environ_iter(environ: Any) -> Any:
    for _, source_file in _find_responsible_plugins():
        _record_dependency(source_file, f"{UNTRACKED}:the whole environment")
    return _original_environ_iter(environ)


def _handle_call(code: object, offset: int, function: object, argument: Any) -> object:
    """Record `argument` as a dependency if a plugin passed a file path to `function`.

    Return DISABLE to stop monitoring a call site if `argument` is not a path, or if audit events already cover
    `function`.
    """
    if not issubclass(type(argument), str | bytes | os.PathLike):
        return sys.monitoring.DISABLE
    checks_existence = any(function is check for check in EXISTENCE_CHECKS)
    if not checks_existence and _is_standard_library(function):
        return sys.monitoring.DISABLE
    for trace, source_file in _find_responsible_plugins():
        key = _get_path_key(FILE, argument)
        # A nonexistent file is recorded too, because the plugin may catch the reader's error.
        if key and (checks_existence or FILE_NAME_PATTERN.fullmatch(os.fsdecode(argument)) or os.path.isfile(argument)):  # noqa: PTH113
            if key not in trace.output_keys:
                _record_dependency(source_file, key)
            elif not checks_existence:
                trace.reread_outputs[key] = source_file
    return None


def _is_standard_library(function: object) -> bool:
    owner = getattr(function, "__objclass__", function)
    package = str(getattr(owner, "__module__", "")).partition(".")[0]
    if package == "builtins":  # The default `__module__` of extension types, such as safetensors'.
        return hasattr(builtins, getattr(owner, "__name__", ""))
    return package in sys.stdlib_module_names


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _active_traces or event not in TRACED_EVENTS:
        return
    for trace, source_file in _find_responsible_plugins(ignore_import_system=event != "exec"):
        if event in UNTRACKED_EVENTS:
            _record_dependency(source_file, f"{UNTRACKED}:{UNTRACKED_EVENTS[event]}")
        elif event == "_thread.start_joinable_thread":
            trace.source_files_by_thread[getattr(arguments[0], "__self__", None)] = source_file
        elif event == "exec":  # Record a module that is loaded without an import statement.
            filename = getattr(arguments[0], "co_filename", "<>")
            if filename not in trace.source_files and _is_user_file(filename):
                _record_dependency(source_file, _get_path_key(FILE, filename))
        elif event in ("os.listdir", "os.scandir"):
            _record_read(trace, source_file, _get_path_key(DIRECTORY, arguments[0] or "."))
        elif key := _get_path_key(FILE, arguments[1 if event == "os.rename" else 0]):
            is_write = event in ("os.mkdir", "os.rename") or (event == "open" and _is_write_only(arguments[2]))
            if is_write and key not in trace.read_keys:  # A log or a cache that the plugin creates is an output.
                trace.output_keys.add(key)
                _output_keys.add(key)
                _dependencies[source_file].pop(key, None)
            elif not is_write and key not in trace.output_keys:
                _record_read(trace, source_file, key)
            elif not is_write:
                trace.reread_outputs[key] = source_file


def _find_responsible_plugins(ignore_import_system: bool = True) -> Iterator[tuple[_Trace, str]]:
    """Yield each trace whose plugin caused the current event, with the plugin's innermost source file.

    Events that the tracing code itself causes while it processes a yielded item are ignored.
    """
    if getattr(_thread_state, "is_handling_event", False):
        return
    _thread_state.is_handling_event = True
    try:
        for trace in _active_traces.copy():
            # Skip this generator and the hook that iterates over it.
            if source_file := _find_source_file(trace, sys._getframe(1).f_back, ignore_import_system):
                yield trace, source_file
    finally:
        _thread_state.is_handling_event = False


def _find_source_file(trace: _Trace, frame: FrameType | None, ignore_import_system: bool) -> str | None:
    while frame:
        filename, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__")).partition(".")[0]
        if filename in trace.source_files:
            return filename
        if package in INFRASTRUCTURE_PACKAGES and frame.f_code.co_name != "import_with_siblings":
            return None
        if _is_user_file(filename):
            ignore_import_system = False
        elif frame.f_code.co_name == "<module>" or (ignore_import_system and "importlib" in package):
            return None  # A library is being imported.
        frame = frame.f_back
    return trace.source_files_by_thread.get(threading.current_thread())


def _record_dependency(source_file: str, key: str | None) -> None:
    """Record the current digest of `key` as a dependency of `source_file`.

    If a different digest was recorded earlier, record AMBIGUOUS, because the plugin may be using either value.
    """
    if key:
        current_digest = compute_dependency_digest(key)
        if _dependencies[source_file].setdefault(key, current_digest) != current_digest:
            _dependencies[source_file][key] = AMBIGUOUS


def _record_read(trace: _Trace, source_file: str, key: str | None) -> None:
    """Record a read of `key`. The first read in `trace` replaces the digest that an earlier trace recorded."""
    if key and key not in trace.read_keys:
        trace.read_keys.add(key)
        _dependencies[source_file].pop(key, None)
    _record_dependency(source_file, key)


def _get_path_key(kind: str, path: Any) -> str | None:
    """Return the dependency key of `path`, or None for a file descriptor or a path in SYSTEM_DIRECTORIES."""
    if isinstance(path, int):
        return None
    absolute_path = str(Path(os.fsdecode(path)).absolute())
    is_system_path = absolute_path.startswith(SYSTEM_DIRECTORIES) and "/shm/" not in absolute_path
    return None if is_system_path else f"{kind}:{absolute_path}"


def _is_write_only(flags: int) -> bool:
    return bool(flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL))


@cache
def _is_user_file(filename: str) -> bool:
    path = Path(filename)
    return path.is_file() and not path.is_relative_to(Path(os.__file__).parent) and not is_installed(path)
