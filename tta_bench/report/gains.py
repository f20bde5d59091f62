"""Each entry's gain over the baseline that has the same images, weights and prompts."""

import logging
from collections.abc import Hashable
from dataclasses import dataclass

from ..errors import UsageError, format_unknown_name
from .predictions import create_image_mismatch_error
from .ranking import Entry, Ranking, compute_data_digest, list_labels
from .statistics import Difference, Outcomes, compute_paired_difference

DEFAULT_BASELINE = "zeroshot"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gain:
    points: float
    interval: Difference | None
    """The confidence interval, or None if predictions are unavailable. Its bounds are None with too few seeds."""


@dataclass(frozen=True)
class Gains:
    baseline_name: str
    baselines: set[Entry]
    """The entries that serve as baselines. If a ranking has several versions, only the latest is included."""
    by_entry: dict[Entry, Gain]
    """The gain of every other entry that has a baseline."""


def compute_gains(rankings: list[Ranking], baseline_name: str | None) -> Gains:
    name = baseline_name or DEFAULT_BASELINE
    pairs = [(ranking, entry) for ranking in rankings for entry in ranking.entries]
    candidates = {entry: ranking for ranking, entry in pairs if entry.matches_name(name)}
    if baseline_name and not candidates:
        raise UsageError(format_unknown_name("baseline", baseline_name, list_labels(rankings)))
    baselines: dict[Hashable, Entry] = {}
    for entry in sorted(candidates, key=lambda entry: max(run.finished for run in entry.runs)):
        ranking = candidates[entry]
        key = _get_baseline_key(ranking, entry)
        baselines[key, ranking.dataset] = entry
        # An episodic baseline applies to every stream order, because its predictions do not depend on the order.
        if entry.first_run.protocol == "episodic":
            baselines[key] = entry
    gains = Gains(name, set(baselines.values()), {})
    for ranking, entry in pairs:
        key = _get_baseline_key(ranking, entry)
        if entry not in gains.baselines and (baseline := baselines.get((key, ranking.dataset)) or baselines.get(key)):
            gains.by_entry[entry] = Gain(entry.accuracy - baseline.accuracy, _compute_interval(baseline, entry))
    return gains


def _get_baseline_key(ranking: Ranking, entry: Entry) -> Hashable:
    run = entry.first_run
    return ranking.model, compute_data_digest(run), run.n, run.identity.prompts


def _compute_interval(baseline: Entry, entry: Entry) -> Difference | None:
    if not (baseline.predictions and entry.predictions):
        return None
    if baseline.predictions[0].image_set_hash != entry.predictions[0].image_set_hash:
        log.warning("No interval: %s", create_image_mismatch_error(baseline.first_run, entry.first_run))
        return None
    return compute_paired_difference(*(Outcomes.from_runs(side.runs, side.predictions) for side in (baseline, entry)))
