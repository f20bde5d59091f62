"""Rendering the leaderboard as CSV or JSON, with one record per row of each ranking."""

import csv
import io
import json
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from ...results.store import escape_text_cell
from ..gains import Gains
from ..layout import make_printable
from ..overviews import Overview, build_overviews
from ..ranking import Entry, Ranking, describe_stream
from ..reported import Paper

FIELD_NAMES = [
    *("dataset", "model", "n", "rank", "method", "access", "protocol", "supervision", "prompts", "seeds"),
    *("accuracy", "accuracy_std", "ece", "seconds_per_image", "generation_seconds_per_image", "queries_per_image"),
    *("unranked_label_picked_accuracy", "balanced_accuracy", "gain", "gain_low", "gain_high", "peak_memory_bytes"),
    *("hardware", "batch_size", "dataset_name", "stream", "subset", "developed_on_dataset", "per_dataset_preset"),
    "peak_memory_from_cache",
]


def render_csv(rankings: list[Ranking], gains: Gains) -> str:
    records = [_build_record(ranking, entry, gains) for ranking in rankings for entry in ranking.entries]
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(FIELD_NAMES)
    for values in map(itemgetter(*FIELD_NAMES), records):
        writer.writerow(
            make_printable(escape_text_cell(value)) if isinstance(value, str) else value for value in values
        )
    return output.getvalue()


def render_json(rankings: list[Ranking], gains: Gains, papers: Sequence[Paper]) -> str:
    document = {
        "format_version": 1,
        "baseline": gains.baseline_name,
        "entries": [
            _build_record(ranking, entry, gains) | {"runs": [run.identity.run_id for run in entry.runs]}
            for ranking in rankings
            for entry in ranking.entries
        ],
        "averages": [record for overview in build_overviews(rankings) for record in _build_average_records(overview)],
        "reported": [paper.model_dump() for paper in papers],
    }
    return json.dumps(document, indent=2) + "\n"


def _build_record(ranking: Ranking, entry: Entry, gains: Gains) -> dict[str, Any]:
    gain = gains.by_entry.get(entry)
    interval = gain.interval if gain else None
    return _round_floats(
        dataset=ranking.dataset,
        model=ranking.model,
        n=entry.first_run.n,
        rank=ranking.get_rank(entry),
        method=entry.label,
        access=entry.first_run.access,
        protocol=entry.first_run.protocol,
        supervision=entry.first_run.supervision,
        prompts=entry.first_run.prompts,
        seeds=len(entry.runs),
        accuracy=entry.accuracy,
        accuracy_std=entry.accuracy_std,
        ece=entry.ece,
        seconds_per_image=entry.seconds_per_image,
        generation_seconds_per_image=entry.generation_seconds_per_image,
        queries_per_image=entry.queries_per_image,
        unranked_label_picked_accuracy=entry.label_picked_accuracy,
        balanced_accuracy=entry.balanced_accuracy,
        gain=gain and gain.points,
        gain_low=interval and interval.low,
        gain_high=interval and interval.high,
        peak_memory_bytes=entry.peak_memory_bytes,
        hardware="; ".join(entry.hardware),
        batch_size=entry.first_run.batch_size,
        dataset_name=ranking.dataset_name,
        stream=", ".join(describe_stream(entry.first_run)) or "shuffled",
        subset=ranking.is_subset,
        developed_on_dataset=entry.developed_on_dataset,
        per_dataset_preset=entry.has_preset,
        peak_memory_from_cache=entry.peak_memory_from_cache,
    )


def _build_average_records(overview: Overview) -> list[dict[str, Any]]:
    return [
        _round_floats(
            name=name,
            model=overview.rankings[0].model,
            datasets=[dataset for dataset, entry in row.entries.items() if entry in average.entries],
            method=row.first_entry.label,
            supervision=row.first_entry.first_run.supervision,
            prompts=" / ".join(row.prompts),
            accuracy=average.accuracy,
            accuracy_std=average.accuracy_std,
            subset=overview.has_subsets,
            developed_on_dataset=average.developed_on_dataset,
        )
        for row in overview.rows
        for name, average in row.averages.items()
    ]


def _round_floats(**values: Any) -> dict[str, Any]:
    return {name: round(value, 4) if isinstance(value, float) else value for name, value in values.items()}
