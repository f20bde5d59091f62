"""Learned-prompt checkpoints from `train`, `--save-prompt` and CoOp. Reading one never executes code."""

import pickle
import re
import warnings
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from pydantic import BaseModel
from pydantic_core import CoreSchema, core_schema
from torch import Tensor

from ..errors import UsageError
from ..files import expand_user_path, write_files
from ..hashing import compute_digest, content_digest
from ..plugins.source_digests import Fingerprint
from ..tensor_files import CorruptFileError, read_tensors, serialize_tensors
from .class_position import ClassPosition, PositionChoice, infer_class_position

CHECKPOINT_SUFFIX = ".safetensors"
TRAINING_KEY, TUNING_KEY = "tta-bench", "tta-bench-prompt"
# Matches the prefixes that are added to tensor names by DataParallel, by torch.compile, and by saving the module that
# contains the prompt learner.
WRAPPER_PREFIX = re.compile(r"^((module|_orig_mod|model|prompt_learner)\.)+")


class CorruptCheckpointError(UsageError):
    """The checkpoint file is truncated or does not match its checksum."""


class TrainingIdentity(BaseModel, frozen=True):
    """The settings that a checkpoint was trained with."""

    method: str
    source: Fingerprint
    options: dict[str, Any]
    backbone: str
    weights: str
    dataset: str
    shots: int
    seed: int


class TrainingRecord(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    training: TrainingIdentity
    class_names: tuple[str, ...]
    images: tuple[str, ...]
    """The SHA-256 of each training image's file."""
    start_token: str | None = None
    """A digest of the start token's embedding, which identifies a backbone that has no weights file."""
    dependencies: dict[str, str] | None = None
    """The digests of the files and environment variables that training read, as in `Result.dependencies`."""


class TuningRecord(BaseModel, frozen=True):
    """The metadata of a prompt that a method tuned on unlabelled images."""

    format_version: Literal[1] = 1
    method: str
    backbone: str
    weights: str
    supervision: str | None
    """A description of the labelled training data of the checkpoint that the method started from, if any."""
    sentences: dict[str, tuple[tuple[int, ...], ...]]
    """The token ids of each class's sentences."""
    images: tuple[str, ...]
    start_token: str


Record = TrainingRecord | TuningRecord | None


class _CheckpointContent(NamedTuple):
    tensors: dict[str, Tensor]
    record: Record


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint option. A run that uses one is marked as supervised, and excludes the training images."""

    path: Path
    position_override: ClassPosition | None = None
    """The `class_position` setting."""

    @property
    def digest(self) -> str:
        """The SHA-256 of the file, combined with the class position unless that is `end`."""
        position = self.class_position.value
        return content_digest(self.path) if position == "end" else compute_digest(content_digest(self.path), position)

    @cached_property
    def class_position(self) -> PositionChoice:
        # A meta_net identifies CoCoOp or KgCoOp. Both ignore CLASS_TOKEN_POSITION in their configuration.
        if self.record or self.tuning or any(name.startswith("meta_net.") for name in self.prompt_tensors):
            return PositionChoice("end", "fixed for this type of checkpoint")
        if self.position_override:
            return PositionChoice(self.position_override, "the class_position setting")
        return infer_class_position(self.path)

    @property
    def prompt_tensors(self) -> dict[str, Tensor]:
        """`tensors`, keyed by their names in CoOp's prompt learner."""
        return {WRAPPER_PREFIX.sub("", name): tensor for name, tensor in self.tensors.items()}

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The checkpoint's tensors, in fp32 on the CPU."""
        return self._content.tensors

    @property
    def record(self) -> TrainingRecord | None:
        """The training metadata, or None if `train` did not write the file."""
        return self._content.record if isinstance(self._content.record, TrainingRecord) else None

    @property
    def tuning(self) -> TuningRecord | None:
        return self._content.record if isinstance(self._content.record, TuningRecord) else None

    @property
    def supervision(self) -> str | None:
        if self.tuning:
            return self.tuning.supervision
        return f"{self.record.training.shots}-shot {self.record.training.dataset}" if self.record else "unrecorded data"

    @cached_property
    def _content(self) -> _CheckpointContent:
        if not self.path.is_file():
            raise UsageError(
                f"The checkpoint {self.path} is not a file. Create one with `tta-bench train`, or use CoOp's "
                "prompt_learner/model.pth.tar-EPOCH."
            )
        read_file = _read_safetensors if self.path.suffix.lower() == CHECKPOINT_SUFFIX else _read_torch_checkpoint
        try:
            tensors, record = read_file(self.path)
            tensors = {name: tensor.detach().float() for name, tensor in tensors.items() if name != "token_suffix"}
        except CorruptFileError as error:
            raise CorruptCheckpointError(
                f"Cannot read the checkpoint {self.path}: {error}. Restore it from a copy, or create it again."
            ) from error
        except Exception as error:
            raise UsageError(f"Cannot read the checkpoint {self.path}: {_format_load_error(error)}.") from error
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise UsageError(f"The checkpoint {self.path} contains NaN or infinite values. Train it again.")
        return _CheckpointContent(tensors, record)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> CoreSchema:
        serializer = core_schema.plain_serializer_function_ser_schema(lambda checkpoint: str(checkpoint.path))
        return core_schema.no_info_after_validator_function(
            lambda path: cls(expand_user_path(path)), handler(Path), serialization=serializer
        )


def is_checkpoint(path: Path) -> bool:
    return bool({CHECKPOINT_SUFFIX, ".pt", ".pth"} & {suffix.lower() for suffix in path.suffixes})


def is_intact(path: Path) -> bool:
    """Return whether the safetensors file at `path` exists and matches its checksum."""
    try:
        read_tensors(path)
    except FileNotFoundError, CorruptFileError:
        return False
    except OSError:  # An unreadable file may be intact. Loading the checkpoint reports the OSError.
        return path.exists()
    return True


def write_checkpoint(path: Path, tensors: Mapping[str, Tensor], record: TrainingRecord) -> None:
    _write_safetensors(path, tensors, {TRAINING_KEY: record.model_dump_json()})


def write_tuned_prompt(path: Path, prompt: Tensor, record: TuningRecord) -> None:
    _write_safetensors(path, {"prompt": prompt}, {TUNING_KEY: record.model_dump_json()})


def get_training_image_digests(checkpoints: Collection[Checkpoint]) -> set[str]:
    records = filter(None, (checkpoint.record or checkpoint.tuning for checkpoint in checkpoints))
    return {digest for record in records for digest in record.images}


def describe_supervision(checkpoints: Collection[Checkpoint]) -> str | None:
    return " and ".join(dict.fromkeys(filter(None, (checkpoint.supervision for checkpoint in checkpoints)))) or None


def _write_safetensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    write_files(path.parent, {path.name: serialize_tensors(tensors, metadata)})


def _read_safetensors(path: Path) -> tuple[dict[str, Tensor], Record]:
    tensors, metadata = read_tensors(path)
    if TUNING_KEY in metadata:
        return tensors, TuningRecord.model_validate_json(metadata[TUNING_KEY])
    return tensors, TrainingRecord.model_validate_json(metadata[TRAINING_KEY]) if TRAINING_KEY in metadata else None


def _create_safe_globals() -> list[Any]:
    """Return stub classes for the scheduler and optimizer objects that CoOp pickles in its checkpoints."""
    names = [f"torch.optim.{name.lower()}.{name}" for name in ("SGD", "Adam", "AdamW", "RMSprop")]
    names += [f"torch.optim.lr_scheduler.{name}" for name in ("CosineAnnealingLR", "StepLR", "MultiStepLR")]
    stub_classes: list[Any] = [(type("Inert", (), {}), name) for name in names]
    return [*stub_classes, (lambda factory: {}, "collections.defaultdict"), dict]


def _verify_archive(path: Path) -> None:
    """Check the CRC-32 of each zip member, which torch.load does not do."""
    if not zipfile.is_zipfile(path):
        return
    try:
        with zipfile.ZipFile(path) as archive:
            # After torch.serialization.set_crc32_options(False), torch.save writes 0 for every CRC.
            is_corrupt = any(member.CRC for member in archive.infolist()) and archive.testzip() is not None
    except zipfile.BadZipFile:
        is_corrupt = True
    if is_corrupt:
        raise CorruptFileError("the file is damaged (its content does not match its CRC-32 checksums)")


def _read_torch_checkpoint(path: Path) -> tuple[dict[str, Tensor], None]:
    _verify_archive(path)
    with torch.serialization.safe_globals(_create_safe_globals()), warnings.catch_warnings(action="ignore"):
        content = torch.load(path, map_location="cpu", weights_only=True)
    state = content.get("state_dict", content) if isinstance(content, dict) else None
    if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
        raise ValueError("it has no state_dict")
    return dict(state), None


def _format_load_error(error: Exception) -> str:
    if not isinstance(error, pickle.UnpicklingError | EOFError):
        return str(error).partition("\n")[0].rstrip(".")
    # Replace torch's error message, because that message recommends loading the file unsafely.
    if match := re.search(r"GLOBAL (\S+)", str(error)):
        return f"it would run {match[1]}, and only tensors are loaded"
    return "it is damaged, not a torch checkpoint, or in the format from before PyTorch 1.6, which has no safe reader"
