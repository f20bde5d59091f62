"""A digest of the values reachable from a class: its attributes and the globals that its functions reference.

These values can differ for identical source code, for example if a module reads a file, the environment or `sys.argv`
on import, or if a script assigns to a global.
"""

import copyreg
import gc
import hashlib
import logging
import os
import random
import sys
import types
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from threading import Lock, RLock

from ..errors import warn_once

SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes)
IGNORED_TYPES = (logging.Logger, type(os.environ), Lock, type(RLock()), type(sys.__stderr__))
# Name prefixes of the internal attributes that Python and tta-bench add to a class. They are not hashed.
INTERNAL_PREFIXES = ("_abc_", "__annotate", "_source_at_import", "_constants_at_import")

# Maps the state digest at the end of a run to the digest at its start.
_initial_digests: dict[str, str] = {}


@contextmanager
def ignore_state_changes(cls: type, modules: Collection[str]) -> Iterator[None]:
    """Map the state digest of `cls` at exit to its state digest at entry.

    Mutations during a run, such as filling a module-level cache, then do not change the fingerprint.
    """
    initial_digest = compute_state_digest(cls, modules)
    try:
        yield
    finally:
        if initial_digest and (final_digest := compute_state_digest(cls, modules)):
            _initial_digests.setdefault(final_digest, initial_digest)


def compute_state_digest(cls: type, modules: Collection[str]) -> str | None:
    """Return a digest of the values reachable from `cls`, traversing only `modules`.

    Return None if a value cannot be serialized.
    """
    hasher = _StateHasher(modules)
    try:
        hasher.update(cls)
    except Exception as error:  # `__reduce_ex__` can raise any error.
        warn_once(f"Stored results of {cls.__name__} are not reused: one of its globals cannot be hashed: {error}.")
        return None
    state_digest = hasher.sha256.hexdigest()
    return _initial_digests.get(state_digest, state_digest)


class _StateHasher:
    def __init__(self, modules: Collection[str]) -> None:
        self.sha256 = hashlib.sha256()
        self._modules = modules
        # id(object) -> (visit index, object). Storing the object prevents the reuse of its id.
        self._visited: dict[int, tuple[int, object]] = {}

    def update(self, value: object) -> None:
        if type(value) in SCALAR_TYPES:
            value_bytes = value if isinstance(value, bytes) else repr(value).encode()
            self.sha256.update(f"{type(value).__name__} {len(value_bytes)} ".encode())
            self.sha256.update(value_bytes)
        elif id(value) in self._visited:
            visit_index, _ = self._visited[id(value)]
            self.update(f"reference {visit_index}")
        else:
            # Do not track tuples by id, because the compiler may merge equal tuples into one object.
            if type(value) is not tuple:
                self._visited[id(value)] = len(self._visited), value
            components = list(self._get_components(_resolve_lazy_import(value)))
            self.update(f"{type(value).__qualname__} {len(components)}")
            for component in components:
                self.update(component)

    def _get_components(self, value: object) -> Iterable[object]:
        torch = sys.modules.get("torch")
        match value:
            # `_lru_list_elem` is the type of an `lru_cache`'s linked-list nodes, which cannot be serialized.
            case _ if isinstance(value, IGNORED_TYPES) or type(value).__name__ == "_lru_list_elem":
                return []
            case _ if _is_global_rng(value):  # Ignore the state of the global RNGs, because tta-bench seeds them.
                return []
            case list() | tuple():
                return value
            case set() | frozenset():  # Sort, because set order differs between processes.
                return sorted(value, key=repr)
            case types.MappingProxyType():
                return value.items()
            case _ if type(value) is dict:
                return value.items()
            case types.ModuleType():
                return _get_attributes(vars(value)) if value.__name__ in self._modules else [value.__name__]
            case type() if value.__module__ in self._modules:
                return [value.__qualname__, value.__bases__, *_get_attributes(vars(value))]
            case type():
                return [value.__qualname__]
            case types.FunctionType() if value.__globals__.get("__name__") in self._modules:
                return self._get_function_components(value)
            case types.MethodType():
                return [value.__self__, value.__func__]
            case property():
                return [value.fget]
            case _ if hasattr(type(value), "cache_info"):
                # Hash an `lru_cache` wrapper's function and entries, which only `gc.get_referents` exposes.
                return gc.get_referents(value)
            case _ if callable(value) or isinstance(value, classmethod):
                if wrapped_function := getattr(value, "__wrapped__", None):
                    return [wrapped_function]
                if isinstance(value, types.FunctionType):
                    return [value.__qualname__, *(cell.cell_contents for cell in value.__closure__ or ())]
        if torch and isinstance(value, torch.Tensor):  # A tensor's pickle contains its memory address.
            tensor_bytes = value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
            return [str(value.dtype), tuple(value.shape), tensor_bytes]
        reducer = copyreg.dispatch_table.get(type(value))
        reduce_result = reducer(value) if reducer else value.__reduce_ex__(4)
        return [list(part) if isinstance(part, Iterator) else part for part in reduce_result]

    def _get_function_components(self, function: types.FunctionType) -> Iterator[object]:
        # The line number distinguishes definitions in different branches of an `if`.
        yield function.__qualname__, function.__code__.co_firstlineno, function.__defaults__, function.__kwdefaults__
        yield from _get_attributes(vars(function))
        for cell in function.__closure__ or ():
            yield cell.cell_contents
        names = sorted(_get_referenced_names(function.__code__))
        yield from _get_attributes({name: function.__globals__[name] for name in names if name in function.__globals__})
        if {"sys", "argv"} <= set(names):
            yield sys.argv
        # Include the modules that the function imports in its body.
        yield from (sys.modules[name] for name in names if name in self._modules and name in sys.modules)


def _is_global_rng(value: object) -> bool:
    """Return whether `value` is the global RNG of `random` or `numpy.random`."""
    functions = [random.shuffle, getattr(sys.modules.get("numpy.random"), "shuffle", random.shuffle)]
    return any(value is getattr(function, "__self__", ...) for function in functions)


def _get_attributes(namespace: Mapping[str, object]) -> list[tuple[str, object]]:
    return [
        (name, value)
        for name, value in namespace.items()
        if not name.startswith(INTERNAL_PREFIXES)
        and (not (name.startswith("__") and name.endswith("__")) or isinstance(value, types.FunctionType))
    ]


def _get_referenced_names(code: types.CodeType) -> set[str]:
    nested_code_objects = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*map(_get_referenced_names, nested_code_objects))


def _resolve_lazy_import(value: object) -> object:
    """Resolve a `lazy from` import, so that the digest is the same before and after its first use."""
    if sys.version_info >= (3, 15) and isinstance(value, types.LazyImportType):
        # Ignore a failed import, because it may be optional. A required import raises again on first use.
        with suppress(Exception):
            return value.resolve()
        return ()
    return value
