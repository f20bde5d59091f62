"""Synthetic results with specified predictions, stored in the format of a real run."""

import csv
import io
import json

import numpy as np

from tta_bench import leaderboard
from tta_bench.hashing import compute_digest
from tta_bench.results.metrics import compute_balanced_accuracy, compute_calibration_error
from tta_bench.results.predictions import PredictionRow
from tta_bench.results.schema import Curves, Identity, Result
from tta_bench.results.store import get_run_directory, save_result

CLASS_NAMES = ["cat", "dog", "cow"]
IMAGE_COUNT = 60
SPECIAL_CHARACTERS = '=a_b & <i>|"c" </script><!-- $5%#{x}^~\\ [y](z) é ą λ 猫 -- *'


def store_result(output_directory, method, correct, *, batch_label_picked_accuracy=None, **changes):
    """Store and return a result in which image i has class i % 3.

    `correct` is either the indices of the correctly classified images, or an int n for the first n images. Curves are
    stored only if `batch_label_picked_accuracy` is given. `changes` overrides fields of the result and its identity.
    """
    is_correct = np.isin(np.arange(IMAGE_COUNT), range(correct) if isinstance(correct, int) else list(correct))
    overrides = {
        "method": method,
        "dataset": "animals",
        "seed": 0,
        "prompts": "single",
        "class_names": CLASS_NAMES,
    } | changes
    labels, confidences = np.arange(IMAGE_COUNT) % 3, np.where(np.arange(IMAGE_COUNT) < IMAGE_COUNT / 2, 0.95, 0.55)
    identity = {"source": "s", "config": overrides.get("options", {}), "files": {}, "engine_version": 1, "weights": "w"}
    identity |= {"precision": "fp32", "content": overrides["dataset"], "tags": [], "subset_seed": None}
    identity = Identity(
        **identity | {"order": "shuffled"} | overrides | {"class_names": compute_digest(overrides["class_names"])}
    )
    fields = {
        **{"options": {}, "access": "logits", "protocol": "episodic", "batch_size": None, "supervision": None},
        **{"backbone": "ViT-B/16", "dataset_size": IMAGE_COUNT, "n": IMAGE_COUNT, "label_picked_accuracy": None},
        **{"seconds": 6, "reused_seconds": 0, "generated_views": 0, "generation_seconds": 0},
        **{"queries": {"images": IMAGE_COUNT}, "versions": {}, "hardware": {"device": "cpu"}, "finished": "2026"},
        "accuracy": 100 * is_correct.mean(),
        "balanced_accuracy": compute_balanced_accuracy(labels, is_correct),
        "ece": compute_calibration_error(confidences, is_correct),
    }
    result = Result(**fields | overrides, identity=identity, folder=get_run_directory(output_directory, identity))
    # Each run has its own order, and ids that require CSV quoting.
    order = np.random.default_rng(int(identity.run_id, 16)).permutation(IMAGE_COUNT)
    predictions = np.where(is_correct, labels, (labels + 1) % 3)
    rows = [PredictionRow(f'#é, "{i}"\n.png', labels[i], predictions[i], confidences[i]) for i in order]
    curves = None
    if batch_label_picked_accuracy:
        batches = np.split(is_correct[order], range(result.batch_size, IMAGE_COUNT, result.batch_size))
        curves = Curves(
            batch_accuracy=[100 * batch.mean() for batch in batches],
            batch_label_picked_accuracy=batch_label_picked_accuracy,
        )
    return save_result(result.folder, result, rows, curves)


def read_leaderboard_records(*sources, **settings):
    return list(csv.DictReader(io.StringIO(leaderboard(*sources, format="csv", **settings))))


def edit_json_file(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text("utf-8")) | changes))
