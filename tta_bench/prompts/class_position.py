"""Inferring the position of the class name among CoOp's context vectors. CoOp's checkpoints do not store it."""

import os
import re
from pathlib import Path
from typing import Literal, NamedTuple, cast

from ..errors import UsageError

ClassPosition = Literal["end", "middle", "front"]

# CoOp's scripts write to <dataset>/.../nctx16_cscFalse_ctpmiddle/seed1/{log.txt,prompt_learner/model.pth.tar-50}.
PATH_PATTERN = re.compile(r"(?<![a-z])ctp[-_=]?(end|middle|front)(?![a-z])")
LOG_PATTERN = re.compile(rb"^ +CLASS_TOKEN_POSITION: (end|middle|front)\r?$", re.MULTILINE)
# Only this many bytes of the training log are read, because CoOp prints its configuration first.
MAX_LOG_BYTES = 2**16


class PositionChoice(NamedTuple):
    value: ClassPosition
    source: str


def infer_class_position(checkpoint_path: Path) -> PositionChoice:
    """Infer the class position from `checkpoint_path`, its symlink-resolved path, and CoOp's training log."""
    sources: dict[str, str] = {}
    for path in (Path(os.path.normpath(checkpoint_path.absolute())), checkpoint_path.resolve()):
        if positions := PATH_PATTERN.findall(str(path).lower()):
            sources.setdefault(positions[-1], "its path")
        log_path = path.parent.parent / "log.txt"
        if path.parent.name == "prompt_learner" and log_path.is_file() and os.access(log_path, os.R_OK):
            with log_path.open("rb") as log_file:
                for position in LOG_PATTERN.findall(log_file.read(MAX_LOG_BYTES)):
                    sources.setdefault(position.decode(), str(log_path))
    if len(sources) > 1:
        conflict = ", ".join(f"{position} from {source}" for position, source in sources.items())
        raise UsageError(f"{checkpoint_path} has conflicting class positions: {conflict}. Set --class-position.")
    position, source = next(iter(sources.items()), ("end", "the default; set --class-position if it is wrong"))
    return PositionChoice(cast(ClassPosition, position), source)
