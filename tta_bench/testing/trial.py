"""`MethodTester`: running a method on the tiny model, for the contract's clauses."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from torch import Tensor

from ..config.method_spec import MethodSpec, parse_methods, resolve_method_entry
from ..method import TrainableMethod
from ..model.queries import Queries
from ..results.predictions import PREDICTIONS_FILENAME
from ..runs.api import evaluate
from ..runs.evaluator import predict_stream
from ..runs.session import MethodSession
from .samples import CLASS_NAMES, STREAM_LENGTH, make_batch, make_encoded_images, make_task, write_image
from .tiny import get_tiny_backend, tiny_checkpoint, tiny_weights

SMALL_OPTIONS = {"views": 6, "selection": 0.5, "population": 4, "iterations": 2, "batch_size": 4}


def create_small_method_entry(method: object, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return a method entry for `evaluate`. Options that are not set default to `SMALL_OPTIONS`, for speed."""
    _, cls, entry_options = resolve_method_entry(method)
    fields = cls.Config.model_fields
    merged_options = (
        {name: value for name, value in SMALL_OPTIONS.items() if name in fields} | entry_options | dict(options)
    )
    if issubclass(cls, TrainableMethod) and "checkpoint" in fields and "checkpoint" not in merged_options:
        merged_options["checkpoint"] = tiny_checkpoint(cls)
    return {"name": cls, **merged_options}


@dataclass(frozen=True)
class MethodTester:
    """Runs one method on synthetic images, each of which is identified by its seed."""

    entry: Mapping[str, Any]
    spec: MethodSpec
    directory: Path

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any], directory: Path) -> MethodTester:
        return cls(entry, parse_methods([entry], {})[0], directory)

    def open_session(self, stream_length: int = STREAM_LENGTH, queries: Queries | None = None) -> MethodSession:
        return MethodSession(
            self.spec.cls, self.spec.config, get_tiny_backend(), make_task(stream_length), queries or Queries()
        )

    def predict_logits(self, session: MethodSession, image_seeds: Iterable[int]) -> Tensor:
        """Return the logits of one call of `predict`, with the same global seed regardless of earlier batches."""
        session.predicted_count = 0
        with session.activate():
            return session.predict(make_batch(image_seeds, session.method.views)).logits

    def predict_stream(
        self, image_seeds: Sequence[int], queries: Queries | None = None
    ) -> dict[int, tuple[int, float]]:
        """Run a new method instance in the evaluation loop. Return (class index, confidence) by image seed."""
        session = self.open_session(len(image_seeds), queries)
        encoded_images = make_encoded_images(image_seeds, session.method.views)
        with session.activate():
            batches = list(predict_stream(session, encoded_images, lambda keys: [True] * len(keys), workers=0))
        predictions = [pair for batch in batches for pair in zip(batch.classes, batch.confidences, strict=True)]
        return dict(zip(image_seeds, predictions, strict=True))

    def evaluate_with_labels(self, labels: Sequence[int]) -> list[tuple[str, str, str]]:
        """Run `evaluate` on one image per label. Return (id, prediction, confidence) rows in stream order."""
        directory = Path(mkdtemp(dir=self.directory))
        for seed in range(len(labels)):
            write_image(directory / f"{seed}.png", seed)
        rows = [f"{seed}.png,{CLASS_NAMES[label]}" for seed, label in enumerate(labels)]
        (dataset := directory / "labelled.csv").write_text("\n".join(["path,label", *rows]), "utf-8")
        settings: dict[str, Any] = {"device": "cpu", "cache": False, "progress": False, "out": directory / "results"}
        (result,) = evaluate([self.entry], dataset, backbone=tiny_weights(), **settings)
        assert result.folder
        lines = (result.folder / PREDICTIONS_FILENAME).read_text("utf-8").splitlines()
        return [(row["id"], row["prediction"], row["confidence"]) for row in csv.DictReader(lines)]
