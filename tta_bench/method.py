"""The interface that a method implements, and the types of its inputs and outputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from pydantic import BaseModel, ConfigDict
from pydantic_core import CoreSchema, core_schema
from torch import Tensor

from .errors import UsageError
from .hashing import derive_seed
from .model.access import Access, GradientsModel
from .optimizers import Optimizer
from .plugins.fingerprints import Fingerprinted
from .prompts.class_texts import ClassTexts
from .registry import OPTIMIZERS
from .views.images import Images
from .views.rendering import Views
from .views.shots import Shots

Protocol = Literal["episodic", "online", "whole-set"]
PromptUse = Literal["any", "tunable", "own"]


class MethodConfig(BaseModel):
    """The base class of a method's options: a frozen pydantic model that rejects unknown names, NaN and infinity.

    If an option is a `Path`, the content of that file or directory is part of the run's identity.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)


class OptimizerName(str):
    """An option type that names a registered optimizer. The optimizer's fingerprint is part of the run's identity."""

    def load(self) -> type[Optimizer]:
        """Import and return the optimizer class."""
        return OPTIMIZERS.load(self, Optimizer)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> CoreSchema:
        def validate_name(name: str) -> OptimizerName:
            try:
                return cls(OPTIMIZERS.entry(name).name)
            except UsageError as error:
                raise ValueError(error) from None

        return core_schema.no_info_after_validator_function(validate_name, core_schema.str_schema())


@dataclass(frozen=True)
class Task:
    """The description of a stream that a method receives. It contains no labels."""

    class_names: tuple[str, ...]
    """The class names, in the order of the logits."""
    texts: ClassTexts
    """The text of each class, from the templates, descriptions or learned prompt that the user selected."""
    length: int
    """The number of images in the stream."""
    tags: frozenset[str]
    """The tags on the dataset's card."""
    seed: int
    """The run's seed."""

    def seed_for(self, purpose: str) -> int:
        """Return a seed derived from the run's seed and `purpose`. Each `purpose` gives an independent seed."""
        return derive_seed("method", self.seed, purpose)

    def generator(self, purpose: str) -> torch.Generator:
        """Return a new CPU generator, seeded with `seed_for(purpose)`."""
        return torch.Generator().manual_seed(self.seed_for(purpose))


@dataclass(frozen=True)
class Batch:
    """The input of `Method.predict`. It contains no labels, paths or file names. `len(batch)` is the image count."""

    images: Images
    """View 0, the centre crop, of each image. Its shape is (images,)."""
    views: Images
    """The views that `Method.views` specifies, with view 0 first. Its shape is (images, views)."""

    def __len__(self) -> int:
        return len(self.images)


@dataclass(frozen=True)
class Prediction:
    """The output of `Method.predict`: logits with optional diagnostics."""

    logits: Tensor
    """Logits of shape [images, classes]. An image's confidence is its largest softmax probability."""
    candidates: Tensor | None = None
    """The class index that each candidate predicted, of shape [candidates, images], for label-picked accuracy."""
    losses: Sequence[float] = ()
    """The method's loss at each optimization step on this batch, for loss curves."""


class Method(Fingerprinted, ABC):
    """The base class of test-time adaptation methods. A subclass sets the attributes below and implements `predict`.

    The harness constructs the method once per run, and may construct it once more beforehand to validate its options.
    Keep `__init__` cheap, and raise `UsageError` there for options that cannot work.
    """

    Config: ClassVar[type[MethodConfig]] = MethodConfig
    """The method's options, as a subclass of `MethodConfig`."""
    access: ClassVar[Access] = "logits"
    """The calls that `self.model` offers: `logits`, `embeddings`, `gradients` or `weights`. Levels are cumulative."""
    protocol: Protocol = "episodic"
    """`episodic` predicts each image independently, `online` adapts along the stream, `whole-set` gets one batch."""
    sequential: ClassVar[bool] = False
    """Whether an online method's prediction depends only on that image and earlier ones, at any batch size.

    The harness passes such a method several images per batch, which is faster, and records a batch size of 1.
    """
    prompts: ClassVar[PromptUse] = "any"
    """`any` accepts any class texts, `tunable` requires a template or a learned prompt, `own` ignores `task.texts`."""
    per_dataset: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Option values by registered dataset name, such as a paper's. They apply only with `preset=per-dataset`."""
    developed_on: ClassVar[tuple[str, ...]] = ()
    """The datasets whose labels guided the method's design or defaults. Tables mark results on these datasets."""

    views: Views = Views()
    """The views of each image in `batch.views`. The default is the centre crop only."""
    batch_size: int | None = None
    """Images per batch. Required for an online method that is not sequential, and ignored for a whole-set method."""

    def __init__(self, config: Any, model: Any, task: Task) -> None:
        """Store `config` (a `Config` instance), `model` (restricted to `access`) and `task` as attributes."""
        self.config = config
        self.model = model
        self.task = task

    @classmethod
    def expected_queries(cls, config: Any, images: int) -> int | None:
        """Return the number of image queries for a stream of `images` images, or None if it is unknown.

        `--dry-run` and the progress bar use this estimate.
        """
        return None

    @abstractmethod
    def predict(self, batch: Batch) -> Tensor | Prediction:
        """Return logits of shape [images, classes] for `batch`, or a `Prediction`. Probabilities are rejected."""

    def state(self) -> dict[str, Any]:
        """Return an online method's adapted state as tensors, arrays and plain values, so that a run can resume."""
        return {}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Load a value that `state()` returned into a newly constructed method."""

    def tuned_texts(self) -> ClassTexts:
        """Return the class texts with the current tuned prompt as `learned`, for `--save-prompt`.

        The harness also calls this before the first batch. The default implementation raises `UsageError`.
        """
        raise UsageError(f"{type(self).__name__} keeps no tuned prompt to save. Remove --save-prompt.")


class TrainableMethod(Method):
    """The base class of supervised methods. `tta-bench train` saves a checkpoint, which a `Checkpoint` option loads."""

    TrainConfig: ClassVar[type[MethodConfig]] = MethodConfig
    """The training options, as a subclass of `MethodConfig`."""

    @classmethod
    @abstractmethod
    def train(cls, config: Any, model: GradientsModel, task: Task, shots: Shots) -> dict[str, Tensor]:
        """Train on the labelled images in `shots`, and return the checkpoint's tensors by name.

        `config` is a `TrainConfig` instance. The checkpoint is never evaluated on the images in `shots`.
        """
