"""The validated settings of each command, whether they come from the CLI, a YAML file or the Python API."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PositiveInt,
    WrapValidator,
    field_validator,
    model_validator,
)

from ..data.arrays import InMemoryArrays
from ..data.streams import Order, Sampling, Segment, StreamSpec
from ..errors import UsageError
from ..files import expand_user_path, get_default_data_root
from ..model.backbones.catalog import DEFAULT_BACKBONE
from ..prompts.class_position import ClassPosition
from ..service.address import validate_url

MAX_RUN_COUNT = 100_000


def require_run_count_within_limit(run_count: int) -> None:
    if run_count > MAX_RUN_COUNT:
        raise UsageError(
            f"Run limit exceeded: at least {run_count:,} runs (methods x sweep points x datasets x seeds) > "
            f"{MAX_RUN_COUNT:,}. Split the runs into several commands."
        )


def ensure_list(value: Any) -> Any:
    """Convert a list, tuple or range to a list, and wrap any other value in a single-element list."""
    if isinstance(value, range):
        require_run_count_within_limit(len(value[: MAX_RUN_COUNT + 1]))
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _parse_shard(value: Any) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", str(value))
    shard_index, shard_count = map(int, match.groups()) if match else (0, 0)
    if shard_count == 0 or shard_index > shard_count:
        raise ValueError("Expected I/N, with I from 1 to N or from 0 to N-1")
    return shard_index, shard_count


def _wrap_arrays(value: Any, validate_name: Callable[[Any], str]) -> str | InMemoryArrays:
    if isinstance(value, Mapping):
        return InMemoryArrays(id(value), dict(value))
    if hasattr(value, "shape"):
        raise ValueError("Pass arrays in a mapping with the keys embeddings, labels and class_names")
    return value if isinstance(value, InMemoryArrays) else validate_name(value)


UserPath = Annotated[Path, AfterValidator(expand_user_path)]
PathToString = BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)
NameOrPath = Annotated[str, PathToString]
if TYPE_CHECKING:
    DatasetArgument = str | InMemoryArrays
else:  # Not a union, for which pydantic would report an invalid value once per member.
    DatasetArgument = Annotated[NameOrPath, WrapValidator(_wrap_arrays)]
Seed = Annotated[int, Field(ge=0)]
EnsureList = BeforeValidator(ensure_list)
NonEmptyList = Annotated[list[Any], Field(min_length=1), EnsureList]


class PromptSettings(BaseModel, extra="forbid", frozen=True):
    template: str | None = None
    prompts: UserPath | None = None
    class_position: ClassPosition | None = None

    @model_validator(mode="after")
    def _require_single_prompt_source(self) -> Self:
        if self.template is not None and self.prompts is not None:
            raise ValueError("Set either `template` or `prompts`, not both")
        return self


class CommonSettings(BaseModel, extra="forbid", frozen=True):
    """The settings of every command that loads a backbone."""

    data_root: UserPath = Field(default_factory=get_default_data_root)
    backbone: Annotated[Any, PathToString] = DEFAULT_BACKBONE
    architecture: NameOrPath | None = None
    device: str = "auto"
    precision: str = "auto"
    progress: bool = True


class TrainSettings(CommonSettings, frozen=True):
    method: Any
    dataset: NameOrPath
    output: UserPath
    shots: PositiveInt = 16
    seed: Seed = 0
    force: bool = False


class StreamSettings(CommonSettings, PromptSettings, frozen=True):
    """The settings that `run` and `predict` share."""

    workers: Annotated[int, Field(ge=0, le=256)] | None = None
    save_every: float = Field(30, ge=0)
    cache: bool = True
    force: bool = False
    # validate_url raises UsageError directly, because pydantic's error would quote a password in the URL.
    server: Annotated[str, BeforeValidator(validate_url)] | None = None
    server_wait: float = Field(120, ge=0, allow_inf_nan=False)
    max_queries: Annotated[int, Field(ge=0)] | None = None


class PredictSettings(StreamSettings, frozen=True):
    folder: UserPath
    classes: list[str]
    method: Any
    output: UserPath | None = None
    save_prompt: UserPath | None = None
    seed: Seed = 0


class EmbedSettings(StreamSettings, frozen=True):
    dataset: NameOrPath
    output: UserPath
    subset: UserPath | None = None
    limit: PositiveInt | None = None
    subset_seed: Seed = 0


class Settings(StreamSettings, frozen=True):
    """The settings of `tta-bench run` and `evaluate`."""

    methods: NonEmptyList
    datasets: Annotated[list[DatasetArgument], Field(min_length=1, fail_fast=True), EnsureList] = ["digits"]
    seeds: Annotated[list[Seed], Field(min_length=1, fail_fast=True), EnsureList] = [0]
    subset: UserPath | None = None
    skip_trained: bool = False
    few_classes: PositiveInt | None = None
    long_tail: Annotated[float, Field(gt=1, allow_inf_nan=False)] | None = None
    limit: PositiveInt | None = None
    subset_seed: Seed = 0
    order: Order = "shuffled"
    concentration: float = Field(0.1, gt=0, le=1e6)
    sweep: dict[str, NonEmptyList] = {}
    train: Annotated[list[dict[str, Any]], EnsureList] = []
    also: Annotated[list[dict[str, Any]], EnsureList] = []
    executor: Literal["serial", "ray"] = "serial"
    shard: Annotated[tuple[int, int], BeforeValidator(_parse_shard)] | None = None
    out: UserPath = Path("results")
    plots: bool = False

    @property
    def sampling(self) -> Sampling:
        return Sampling(few_classes=self.few_classes, long_tail=self.long_tail, limit=self.limit, seed=self.subset_seed)

    def create_stream_spec(self, dataset: str) -> StreamSpec:
        return StreamSpec(
            segments=(Segment(dataset=dataset, sampling=self.sampling),),
            order=self.order,
            concentration=self.concentration if self.order == "dirichlet" else None,
        )

    @field_validator("sweep")
    @classmethod
    def _normalize_sweep_names(cls, sweep: dict[str, list[Any]]) -> dict[str, list[Any]]:
        original_keys: dict[str, str] = {}
        for key in sweep:
            first_key = original_keys.setdefault(key.replace("-", "_").replace(" ", ""), key)
            if first_key != key:
                raise ValueError(f"{first_key!r} and {key!r} name the same option. List its values under one key")
        return {normalized_key: sweep[key] for normalized_key, key in original_keys.items()}
