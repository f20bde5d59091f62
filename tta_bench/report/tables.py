"""Building the leaderboard's tables, independently of the output format."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from ..errors import format_truncated_list
from .gains import Gains
from .layout import MISSING, Cell, Table, make_printable
from .overviews import Average, Overview, OverviewRow, build_overviews
from .ranking import Entry, Ranking, describe_stream, group_by
from .statistics import MIN_SEED_COUNT, Difference

DEVELOPED_MARK = "†"
DEVELOPED_NOTE = f"{DEVELOPED_MARK} The method was developed on this data, so the accuracy may be optimistic."
PRESET_NOTE = "With preset=per-dataset, a method has settings that its authors may have tuned on each test set."
VERSION_NOTE = "Brackets distinguish versions of a method's code or files. --latest keeps only its newest code."
SUPPLIED_NOTE = "The image embeddings were supplied, so the times exclude encoding the images."
CACHED_MARK = "*"
CACHED_NOTE = f"{CACHED_MARK} Embeddings came from the cache, so the peak may exclude the encoder."
CONDITION_COLUMNS = ("Prompts", "Access", "Protocol", "Seeds")
SEEDS_NOTE = f"Caution: online methods vary with the stream's order, and a row has fewer than {MIN_SEED_COUNT} seeds."
SEEDS_HINT = f"Run with {' '.join(f'--seed {seed}' for seed in range(MIN_SEED_COUNT))}."
TOO_FEW_SEEDS_NOTE = f"An interval needs {MIN_SEED_COUNT} seeds of each method whose accuracy can vary with the seed."
NO_AVERAGE_NOTE = "No average: these are copies of one dataset, or subsets restricted by --subset or --skip-trained."
UNKNOWN = "unknown"
GAIN_HEADER = Cell("Gain [95%]", sorts_descending=True)


def build_tables(rankings: list[Ranking], gains: Gains) -> list[Table]:
    tables: list[Table] = []
    for model_rankings in group_by(rankings, lambda ranking: ranking.model):
        tables += map(_build_overview_table, build_overviews(model_rankings))
        tables += [_build_ranking_table(ranking, gains) for ranking in model_rankings]
        tables += [_build_label_picked_table(model_rankings), _build_generation_table(model_rankings)]
    return [table for table in tables if table.rows]


def create_difference_cell(points: float, interval: Difference | None) -> Cell:
    detail = ""
    if interval:
        detail = "[too few seeds]" if interval.low is None else f"[{interval.low:+z.2f}, {interval.high:+z.2f}]"
    return Cell(f"{points:+z.2f}", detail, value=points)


def create_accuracy_cell(score: Entry | Average | None) -> Cell:
    if score is None:
        return Cell(MISSING)
    detail = "" if score.accuracy_std is None else f"± {score.accuracy_std:.2f}"
    mark = DEVELOPED_MARK if score.developed_on_dataset else ""
    return Cell(f"{score.accuracy:.2f}", detail, mark, score.accuracy, has_std=bool(detail))


def format_notes(entries: list[Entry], *first_lines: str) -> str:
    """Join the non-empty `first_lines` and the explanations of the marks on `entries`."""
    lines = [
        *first_lines,
        DEVELOPED_NOTE if any(entry.developed_on_dataset for entry in entries) else "",
        PRESET_NOTE if any(entry.has_preset for entry in entries) else "",
        VERSION_NOTE if any(entry.version_tags for entry in entries) else "",
    ]
    return "\n".join(make_printable(line) for line in lines if line)


def format_hardware_note(entries: list[Entry]) -> str:
    """Return a note that names the most common hardware, and lists the rows that ran on other hardware."""
    labels_by_hardware = defaultdict(list)
    for entry in entries:
        for hardware in entry.hardware:
            labels_by_hardware[hardware].append(entry.label)
    hardware_names = sorted(labels_by_hardware, key=lambda hardware: (-len(labels_by_hardware[hardware]), hardware))
    parts = hardware_names[:1] + [
        f"{hardware} for {format_truncated_list(labels_by_hardware[hardware])}" for hardware in hardware_names[1:]
    ]
    warning = "Time and memory are not comparable, as the recorded hardware differs"
    return f"{warning if len(hardware_names) > 1 else 'Hardware'}: {'; '.join(parts)}."


def _build_ranking_table(ranking: Ranking, gains: Gains) -> Table:
    entries = ranking.entries
    columns: dict[str | Cell, list[str] | list[Cell]] = {
        "#": [_create_number_cell(ranking.get_rank(entry), "d") for entry in entries],
        "Method": [entry.title for entry in entries],
        "Accuracy": _rank_cells(map(create_accuracy_cell, entries)),
        GAIN_HEADER: [_create_gain_cell(entry, gains) for entry in entries],
        "Balanced": _rank_cells(_create_number_cell(entry.balanced_accuracy) for entry in entries),
        "ECE": _rank_cells((_create_number_cell(entry.ece) for entry in entries), lower_is_better=True),
        "s/image": [_create_number_cell(entry.seconds_per_image, ".3f") for entry in entries],
        "Peak GB": list(map(_create_memory_cell, entries)),
        "Queries/image": list(map(_create_queries_cell, entries)),
        "Seeds": [_create_number_cell(len(entry.runs), "d") for entry in entries],
        "Access": [entry.first_run.access for entry in entries],
        "Protocol": [entry.protocol for entry in entries],
        "Supervision": [entry.first_run.supervision or "none" for entry in entries],
        "Prompts": [entry.first_run.prompts for entry in entries],
    }
    text_columns = [index for index, cells in enumerate(columns.values()) if isinstance(cells[0], str)]
    rows = list(zip(*columns.values(), strict=True))
    note = format_notes(
        entries,
        _format_gain_note(entries, gains),
        _format_seeds_note(entries),
        format_hardware_note(entries),
        SUPPLIED_NOTE if ranking.first_run.identity.supplied_embeddings else "",
        CACHED_NOTE if any(entry.peak_memory_from_cache for entry in entries) else "",
    )
    return Table(ranking.title, list(columns), rows, text_columns, note, "ranking", entries, [ranking])


def _create_number_cell(value: float | None, format_spec: str = ".2f", missing_text: str = MISSING) -> Cell:
    return Cell(missing_text) if value is None else Cell(format(value, format_spec), value=value)


def _create_memory_cell(entry: Entry) -> Cell:
    cell = _create_number_cell(entry.peak_memory_bytes and entry.peak_memory_bytes / 1e9)
    return replace(cell, mark=CACHED_MARK if entry.peak_memory_from_cache else "")


def _create_queries_cell(entry: Entry) -> Cell:
    return _create_number_cell(entry.queries_per_image and round(entry.queries_per_image, 1), "g", UNKNOWN)


def _create_gain_cell(entry: Entry, gains: Gains) -> Cell:
    if entry in gains.baselines:
        return Cell("baseline", value=0)
    gain = gains.by_entry.get(entry)
    return create_difference_cell(gain.points, gain.interval) if gain else Cell(MISSING)


def _rank_cells(column: Iterable[Cell], lower_is_better: bool = False) -> list[Cell]:
    """Set `rank` on the two best values, unless there is only one value. Cells with equal text share a rank."""
    cells = list(column)
    values = sorted(((cell.value, cell.text) for cell in cells if cell.value is not None), reverse=not lower_is_better)
    best_texts = list(dict.fromkeys(text for _, text in values))[:2] if len(values) > 1 else []
    return [replace(cell, rank=best_texts.index(cell.text) + 1) if cell.text in best_texts else cell for cell in cells]


def _format_seeds_note(entries: list[Entry]) -> str:
    online_entries = (entry for entry in entries if entry.first_run.protocol == "online")
    return SEEDS_NOTE if any(len(entry.runs) < MIN_SEED_COUNT for entry in online_entries) else ""


def _format_gain_note(entries: list[Entry], gains: Gains) -> str:
    baseline, row_gains = (
        gains.baseline_name,
        [gains.by_entry.get(entry) for entry in entries if entry not in gains.baselines],
    )
    sentences = [
        f"Gain: points over {baseline} on the same images and prompts, with a paired 95% interval."
        if any(row_gains)
        else "",
        "" if all(row_gains) else f"A gain needs {baseline} among these runs, with the row's prompts.",
        "An interval needs both methods' predictions files."
        if any(gain and not gain.interval for gain in row_gains)
        else "",
        TOO_FEW_SEEDS_NOTE if any(gain and gain.interval and gain.interval.low is None for gain in row_gains) else "",
    ]
    return " ".join(filter(None, sentences))


def _build_overview_table(overview: Overview) -> Table:
    rankings, rows, average_names = overview.rankings, overview.rows, overview.average_names
    scores: list[list[Entry | Average | None]] = [
        [row.entries.get(ranking.dataset) for row in rows] for ranking in rankings
    ]
    scores += [[row.averages.get(name) for row in rows] for name in average_names]
    columns = [_rank_cells(map(create_accuracy_cell, column)) for column in scores]
    dataset_headers = [Cell(ranking.dataset_name, ranking.dataset_detail) for ranking in rankings]
    title = "Accuracy by dataset" + (" (subsets)" if overview.has_subsets else "")
    header: list[str | Cell] = ["Method", *dataset_headers, *average_names, *CONDITION_COLUMNS]
    entries = [entry for ranking in rankings for entry in ranking.entries]
    return Table(
        ", ".join([title, rankings[0].model, *describe_stream(rankings[0].first_run)]),
        header,
        [[row.first_entry.title, *cells, *_format_conditions(row)] for row, *cells in zip(rows, *columns, strict=True)],
        [0, *range(len(header))[-len(CONDITION_COLUMNS) :]],
        format_notes(entries, "" if average_names else NO_AVERAGE_NOTE, _format_seeds_note(entries)),
        "overview",
        [row.first_entry for row in rows],
        rankings,
        [row.prompts for row in rows],
    )


def _format_conditions(row: OverviewRow) -> list[str]:
    """Return the cells of `CONDITION_COLUMNS`. Values that differ between datasets are listed in column order."""
    conditions = [
        (entry.first_run.prompts, entry.first_run.access, entry.protocol, len(entry.runs))
        for entry in row.entries.values()
    ]
    return [" / ".join(map(str, dict.fromkeys(values))) for values in zip(*conditions, strict=True)]


def _build_label_picked_table(rankings: list[Ranking]) -> Table:
    dataset_by_entry = _select_unranked_entries(rankings, lambda entry: entry.label_picked_accuracy is not None)
    rows: list[list[str | Cell]] = [
        [
            entry.title,
            dataset,
            entry.first_run.prompts,
            replace(
                _create_number_cell(entry.label_picked_accuracy),
                mark=DEVELOPED_MARK if entry.developed_on_dataset else "",
            ),
        ]
        for entry, dataset in dataset_by_entry.items()
    ]
    header, entries = ["Method", "Dataset", "Prompts", "Label-picked accuracy"], list(dataset_by_entry)
    note = "True labels selected each batch's best candidate. No deployed method can do that, so this is never ranked."
    return Table(
        f"Diagnostic, {rankings[0].model}", header, rows, range(3), format_notes(entries, note), entries=entries
    )


def _build_generation_table(rankings: list[Ranking]) -> Table:
    dataset_by_entry = _select_unranked_entries(rankings, lambda entry: entry.first_run.generated_views > 0)
    rows: list[list[str | Cell]] = [
        [
            entry.title,
            dataset,
            _create_number_cell(round(entry.first_run.generated_views / entry.first_run.n, 1), "g"),
            _create_number_cell(entry.generation_seconds_per_image, ".3f", UNKNOWN),
        ]
        for entry, dataset in dataset_by_entry.items()
    ]
    header = ["Method", "Dataset", "Generated views/image", "s/image"]
    note = "The rankings' s/image includes this time where it is known."
    return Table(f"Generation cost, {rankings[0].model}", header, rows, range(2), note, entries=list(dataset_by_entry))


def _select_unranked_entries(rankings: list[Ranking], predicate: Callable[[Entry], bool]) -> dict[Entry, str]:
    """Map each entry that satisfies `predicate` to its dataset, sorted by name so that the order implies no rank."""
    return {
        entry: ranking.dataset
        for ranking in sorted(rankings, key=lambda ranking: ranking.dataset)
        for entry in sorted(ranking.entries, key=lambda entry: (entry.title, entry.first_run.prompts))
        if predicate(entry)
    }
