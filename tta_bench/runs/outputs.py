"""Locking a command's output files, and protecting files that other programs create while the command runs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from ..errors import UsageError
from ..files import require_writable
from ..locks import hold_lock, require_held_locks

DestinationResolver = Callable[[Path], Path]


def get_lock_path(output_path: Path) -> Path:
    """Return the lock file's path for `output_path`. Symbolic links are resolved, so they share the target's lock."""
    target_path = output_path.resolve()
    return target_path.with_name(f".{target_path.name}.lease")


@contextmanager
def reserve_outputs(paths_by_option: Mapping[str, Path], force: bool) -> Iterator[DestinationResolver]:
    """Lock each path, and yield the function from `protect_new_files`.

    Raise `UsageError` if a path is already locked, or if it exists and `force` is False.
    """
    with ExitStack() as stack:
        for option, path in paths_by_option.items():
            require_writable(path.parent, path.name, option)
            busy_message = f"Another process is writing {path}. Wait for it to finish, or choose another {option}."
            stack.enter_context(hold_lock(get_lock_path(path), busy_message))
            if path.exists() and not force:
                raise UsageError(f"{path} exists. Choose another {option}, or replace it with --force.")
        yield stack.enter_context(protect_new_files(force))


@contextmanager
def protect_new_files(force: bool) -> Iterator[DestinationResolver]:
    """Yield a function that maps an output path to the path to write. Call it immediately before writing.

    If the path exists and `force` is False, the function returns an unused path such as `out.1.csv`,
    and the context raises `UsageError` on exit to report the conflict.
    """
    conflicts = []

    def resolve_destination(path: Path) -> Path:
        require_held_locks()
        if force or not path.exists():
            return path
        candidates = (path.with_stem(f"{path.stem}.{number}") for number in count(1))
        destination = next(candidate for candidate in candidates if not candidate.exists(follow_symlinks=False))
        conflicts.append(
            f"{path} was created while this command ran, and is unchanged. The output is in {destination}."
        )
        return destination

    yield resolve_destination
    if conflicts:
        raise UsageError(" ".join(conflicts))
