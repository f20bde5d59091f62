"""`StreamSpec`: which images a run evaluates, and in which order."""

from typing import Literal

from pydantic import BaseModel, Field, PositiveInt

Order = Literal["shuffled", "class-sorted", "dirichlet"]


class Sampling(BaseModel, frozen=True):
    """How images are selected from a dataset. The steps apply in the order of the fields."""

    few_classes: PositiveInt | None = None
    long_tail: float | None = None
    limit: PositiveInt | None = None
    seed: int = 0

    @property
    def is_imbalanced(self) -> bool:
        return bool(self.few_classes or self.long_tail)

    def apply_limit(self, image_count: int) -> int:
        return min(image_count, self.limit or image_count)


class Segment(BaseModel, frozen=True):
    dataset: str
    corruption: str | None = None
    sampling: Sampling = Sampling()


class StreamSpec(BaseModel, frozen=True):
    segments: tuple[Segment, ...] = Field(min_length=1)
    order: Order = "shuffled"
    concentration: float | None = None
    """The parameter of the Dirichlet order. None for any other order."""
    reset: Literal["never", "segment"] = "never"
    """When the method's state is discarded."""

    @property
    def order_name(self) -> str:
        return self.order if self.concentration is None else f"{self.order} {self.concentration:.12g}"
