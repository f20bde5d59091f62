"""Dataset cards, which specify a dataset's paths, expected contents, prompt template and downloads."""

from collections import Counter
from importlib.resources import files
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from ..documents import read_mapping, validate_values
from ..errors import UsageError
from ..registry import DATASETS, SUITES, Registry
from .class_lists import read_class_list
from .class_names import format_names

SINGLE_TEMPLATE = "a photo of a {}."
LAYOUT_BY_SPLIT_SUFFIX = {"": "class-folders", ".json": "split-file", ".txt": "text-list", ".csv": "csv", ".tsv": "csv"}
PROMPT_FIELDS = {"template", "default_template", "tags"}
BENCHMARK_FIELDS = {"classes", "size", "per_class", *PROMPT_FIELDS}

Split = Literal["test", "train"]
Part = Literal["images", "split", "train", "embeddings", "labels"]
OneOrMore = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Download(BaseModel, extra="forbid", frozen=True):
    url: str = Field(pattern=r"^https?://")
    checksum: str = Field(pattern=r"^(sha256:[0-9a-fA-F]{64}|md5:[0-9a-fA-F]{32})$")
    holds: dict[Part, str] = Field(min_length=1)
    """Maps each part to its path in the archive. A path may include a nested archive. `.` is the downloaded file."""


class Card(BaseModel, extra="forbid", frozen=True):
    layout: Literal["split-file", "text-list", "csv", "class-folders", "sklearn-digits", "embeddings"] = "class-folders"
    description: str = ""
    images: OneOrMore = ()
    """The image directory. If several paths are given, the first directory that contains an image is read."""
    split: OneOrMore = ()
    """The file that lists the images."""
    train: OneOrMore = ()
    """The directory or list file of the training images. The split-file layout lists them in the `split` file."""
    embeddings: OneOrMore = ()
    """A .npz, .npy or .pt file of image embeddings, which replaces `images` and `split`."""
    labels: OneOrMore = ()
    """The file of the embeddings' labels, if they are not in the same file."""
    array_names: dict[Literal["embeddings", "labels", "class_names"], str] = {}
    """The key of each array whose name in its file is not the default."""
    benchmark: str = ""
    """The registered dataset that the embeddings are of. It supplies the name, classes and `BENCHMARK_FIELDS`."""
    test_only: bool = False
    suffix: str = ""
    """The file extension to append to each listed file name that does not already end with it."""
    flat_labels: str = ""
    """The name of the CSV that provides the labels if the images are not in class directories.

    The CSV is searched for in the image directory and its ancestors.
    """
    example: str = ""
    """An image path relative to the image directory, which `data check` shows in the expected tree."""
    class_names: dict[str, Annotated[str, Field(min_length=1)]] = {}
    """Maps each class key, as written in the dataset's files, to the class name used in prompts, in label order.

    If a list is given, each entry is both a key and a name.
    """
    first_label: NonNegativeInt | None = None
    """The numeric label of the first class. By default it is inferred, as 0 or 1."""
    only: tuple[str, ...] = ()
    """The keys of `class_names` that this dataset uses."""
    classes: PositiveInt | None = None
    size: PositiveInt | None = None
    per_class: PositiveInt | None = None
    listing: str = ""
    """The digest of the test images' ids and labels."""
    template: str = SINGLE_TEMPLATE
    """The dataset's own template, which `--template dataset` selects."""
    default_template: Literal["single", "dataset"] = "single"
    tags: OneOrMore = ()
    as_displayed: bool = False
    """Apply EXIF rotation and transparency. Published benchmarks read the stored pixels instead."""
    source: str = ""
    licence: str = ""
    citation: str = ""
    downloads: tuple[Download, ...] = ()
    manual: tuple[str, ...] = ()
    """Instructions for the parts that `downloads` does not provide. `{root}` is replaced by the data root."""

    @property
    def names(self) -> dict[str, str]:
        """`class_names`, restricted to `only`."""
        used_keys = set(self.only or self.class_names)
        return {key: name for key, name in self.class_names.items() if key in used_keys}

    @property
    def downloadable_parts(self) -> set[Part]:
        return {part for download in self.downloads for part in download.holds}

    @field_validator("class_names", mode="before")
    @classmethod
    def _convert_list_to_mapping(cls, names: Any) -> Any:
        if not isinstance(names, list | tuple):
            return names
        if not all(isinstance(name, str) for name in names):
            raise ValueError("Each entry must be a name. Put quotes around a name that has a colon")
        if duplicate_names := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(
                f"The list repeats {format_names(duplicate_names)}. To reuse a name, write `label: name` pairs"
            )
        return {name: name for name in names}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.layout in ("split-file", "text-list", "csv") and not self.split:
            raise ValueError(f"The {self.layout} layout needs `split`, the file that lists the images")
        if self.layout == "embeddings":
            if not self.embeddings or self.images or self.split or self.train:
                raise ValueError("The embeddings layout needs `embeddings`, and takes no `images`, `split` or `train`")
        elif self.embeddings or self.labels or self.array_names or self.benchmark:
            raise ValueError("`labels`, `array_names` and `benchmark` need `embeddings`, and no other `layout`")
        if self.layout == "class-folders" and self.split:
            raise ValueError(
                "The class-folders layout takes no `split`. Remove it, or set `layout` to the list's format"
            )
        if self.layout == "class-folders" and self.suffix:
            raise ValueError("`suffix` applies only to listed file names. Remove it, or set `split`")
        if self.layout == "split-file" and self.train:
            raise ValueError("A split file has its own training list. Remove `train`")
        if "{}" not in self.template:
            raise ValueError("`template` needs {} where the class name goes")
        if unknown_keys := [key for key in self.only if key not in self.class_names]:
            raise ValueError(f"`only` has classes that `class_names` lacks: {format_names(unknown_keys)}")
        for part in self.downloadable_parts:
            path = PurePath(next(iter(getattr(self, part)), ""))
            if not path.name or path.anchor or ".." in path.parts:
                raise ValueError(f"To be downloaded, `{part}` must be a path below the data root")
        return self


class Suite(BaseModel, extra="forbid", frozen=True):
    description: str = ""
    datasets: tuple[str, ...] = Field(min_length=1)


def read_card(path: Path, **defaults: Any) -> Card:
    values = defaults | {key: value for key, value in read_mapping(path, "dataset card").items() if value is not None}
    if isinstance(names := values.get("class_names"), str):
        values["class_names"], is_zero_based = read_class_list(path.parent / names)
        if is_zero_based:
            values.setdefault("first_label", 0)
    if "embeddings" in values:
        values.setdefault("layout", "embeddings")
        if isinstance(benchmark := values.get("benchmark"), str):
            card = load_registered_card(benchmark)
            class_names = {str(label): name for label, name in enumerate(card.names.values())}
            values = card.model_dump(include=BENCHMARK_FIELDS) | {"class_names": class_names} | values
    if isinstance(split := values.get("split"), str):
        values.setdefault("layout", LAYOUT_BY_SPLIT_SUFFIX.get(PurePath(split).suffix.lower(), "class-folders"))
    return validate_values(Card, values, str(path))


def load_registered_card(name: str) -> Card:
    return read_card(_get_registered_path(DATASETS, name))


def load_registered_suite(name: str) -> Suite:
    path = _get_registered_path(SUITES, name)
    return validate_values(Suite, read_mapping(path, "suite"), str(path))


def _get_registered_path(registry: Registry, name: str) -> Path:
    """Return the file that an entry point of the form `package:file.yaml` refers to."""
    entry = registry.entry(name)
    message = f"The {registry.kind} {name!r} must point to an installed `package:card.yaml`, not {entry.value}"
    if not entry.attr:
        raise UsageError(f"{message}.")
    try:
        return Path(str(files(entry.module) / entry.attr))
    except Exception as error:  # `files` imports the package, which can raise anything.
        raise UsageError(f"{message}: {error!r}.") from error
