"""The schemas of `result.json` and `curves.json`, and of a run's identity."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, field_validator

from ..data.streams import StreamSpec
from ..hashing import compute_digest
from ..model.backbones.spec import BackboneSpec
from ..model.queries import Queries, Traffic
from ..plugins.source_digests import Fingerprint

FORMAT_VERSION = 2
PRESET_OPTION = {"preset": "per-dataset"}
MAX_STORED_VALUE = 10**18  # Larger than any real measurement, and too small to overflow in reports.

Count = Annotated[int, Field(ge=0, le=MAX_STORED_VALUE)]
PositiveCount = Annotated[int, Field(gt=0, le=MAX_STORED_VALUE)]
Seconds = Annotated[float, Field(ge=0, le=MAX_STORED_VALUE)]
Percent = Annotated[float, Field(ge=0, le=100)]


class Identity(BaseModel, frozen=True):
    """Everything that a run's predictions depend on. Long values are stored as SHA-256 digests."""

    method: str
    source: Fingerprint
    """A built-in method's version, or a digest of any other method's source and global state."""
    config: dict[str, Any]
    """The method's options, excluding paths, so that moving a file does not change the identity."""
    files: dict[str, Fingerprint]
    """The digest of each option that names a file, a directory or an optimizer."""
    engine_version: int
    weights: str
    precision: str
    dataset: str
    content: str
    """A digest of the ids, labels and bytes of the selected images or embeddings."""
    class_names: str
    tags: list[str]
    prompts: str
    subset_seed: int | None
    """None if the seed had no effect on the selection of images."""
    order: str
    seed: int
    uneven: tuple[int | None, float | None] | None = None
    """`(few_classes, long_tail)`. Tables separate runs that differ in these values, even if the images are the same."""
    supplied_embeddings: bool = False
    """Whether the dataset supplied the image embeddings, so that the backbone encoded only texts."""

    @property
    def run_id(self) -> str:
        return compute_digest(self.model_dump(mode="json", exclude_defaults=True))[:12]


class Result(BaseModel, frozen=True, allow_inf_nan=False):
    """The metrics, cost and provenance of one run, as stored in `result.json`."""

    format_version: Literal[1, 2] = 2
    """The version of the file format. Older formats are converted on reading."""
    method: str
    """The method's registered name, or its class name if it is not registered."""
    options: dict[str, Any]
    """The method options that differ from their defaults."""
    access: str
    """The method's access level: `logits`, `embeddings`, `gradients` or `weights`."""
    protocol: str
    """The method's protocol: `episodic`, `online` or `whole-set`."""
    batch_size: PositiveCount | None
    """Images per batch: 1 for a sequential method, and None for an episodic method, where it has no effect."""
    supervision: str | None = None
    """The labelled data on which the run's checkpoint was trained. None if the run used no such checkpoint."""
    prompts: str
    """The name of the template or the prompts file."""
    backbone: str
    """The backbone's registered name, or the name of its weights file."""
    backbone_spec: BackboneSpec | None = None
    """The backbone's loader, weights digest, architecture, tokenizer and preprocessing."""
    dataset: str
    """The dataset's name."""
    stream: StreamSpec | None = None
    """The stream's segments, sampling, order and reset policy."""
    dataset_size: PositiveCount
    """The number of images in the dataset, before any selection."""
    developed_on_dataset: bool = False
    """Whether the method lists this dataset in `developed_on`."""
    few_classes: PositiveCount | None = None
    """The number of classes that `few_classes` selected. None if it was not set."""
    long_tail: float | None = None
    """The `long_tail` ratio of the largest class to the smallest. None if it was not set."""
    limit: PositiveCount | None = None
    """The `limit` on the number of images. None if it was not set or exceeded the number available."""
    narrowed: bool = False
    """Whether a subset file or `skip_trained` excluded images before sampling."""
    seed: int
    """The run's seed, which determines the stream order, the views and the method's random draws."""
    n: PositiveCount
    """The number of images evaluated."""
    accuracy: Percent
    """Top-1 accuracy, in percent."""
    balanced_accuracy: Percent | None = None
    """The mean per-class accuracy over the classes in the stream, in percent."""
    domain_accuracy: dict[str, Percent] | None = None
    """The accuracy on each domain, in percent. None for a stream with one domain."""
    ece: Percent
    """The expected calibration error over 20 equal-width bins, in percent."""
    label_picked_accuracy: Percent | None
    """A diagnostic: the accuracy if true labels chose each batch's best candidate. None without candidates."""
    seconds: Seconds
    """The run's wall-clock time, excluding loading the backbone and generating views."""
    reused_seconds: Seconds
    """The time that earlier runs spent computing the embeddings that this run read from the cache."""
    generated_views: Count = 0
    """The number of generated views that the run used."""
    generation_seconds: Seconds | None = 0.0
    """The time spent generating those views, in this run or an earlier one. None if unknown."""
    peak_memory_bytes: Count | None = None
    """Peak tensor memory on a CUDA device, or the process's peak resident memory on a CPU. None if unknown."""
    queries: Queries
    """The counts of model calls and of image, text and gradient queries, including cache hits."""
    lost_queries: Count = 0
    """Image queries in batches that a query limit or a server failure interrupted. `queries` excludes them."""
    traffic: Traffic | None = None
    """The counts of requests, retries and bytes. None unless the run used a server."""
    identity: Identity
    """Everything that the predictions depend on. `identity.run_id` is its digest."""
    dependencies: dict[str, str] | None = None
    """A digest of each file and environment variable that a plugin read. None if they were not recorded."""
    predictions_checksum: str | None = None
    """The SHA-256 of `predictions.csv`. None if it was not recorded."""
    versions: dict[str, str]
    """The versions of Python, tta-bench and the main libraries."""
    hardware: dict[str, str | int]
    """A description of the device that ran the model."""
    finished: str
    """The completion time in UTC, in ISO 8601 format."""
    class_names: list[str] | None = Field(default=None, repr=False)
    """The class names, indexed by label. None if they were not recorded."""
    folder: Path | None = Field(default=None, exclude=True)
    """The directory that contains the result and its predictions. It is not stored in `result.json`."""

    @field_validator("queries", "traffic")
    @classmethod
    def _check_count_range(cls, counts: BaseModel | None) -> BaseModel | None:
        if counts and not all(0 <= count <= MAX_STORED_VALUE for _, count in counts):
            raise ValueError(f"Each count must be between 0 and {MAX_STORED_VALUE}")
        return counts


class Curves(BaseModel, allow_inf_nan=False):
    """The content of `curves.json`: a run's metrics in stream order."""

    batch_accuracy: list[Percent] = []
    batch_label_picked_accuracy: list[Percent] = []
    loss: list[float] = []
    """The method's loss at each optimization step."""


def format_method_label(name: str, options: dict[str, Any]) -> str:
    """Return `name` and `options` in the syntax of `-m`."""
    options_text = ",".join(
        f"{key}={str(value).lower() if isinstance(value, bool) else value}" for key, value in options.items()
    )
    return f"{name}:{options_text}" if options_text else name
