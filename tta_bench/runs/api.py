"""The Python interface to `run` and `generate`. It validates the settings before it imports torch."""

from pathlib import Path
from typing import Any

from ..config.loading import load_settings
from ..results.schema import Result


def evaluate(
    methods: Any = None, datasets: Any = None, *, config: str | Path | None = None, **settings: Any
) -> list[Result]:
    """Run the methods on the datasets, store each result under `out`, and return them all.

    A method is a name with options (`"b2tpt:population=8"`), a `Method` class, or a mapping with `name` and
    options. A dataset is a name, a suite, a path, or a mapping of the arrays `embeddings`, `labels` and `class_names`,
    with an optional `name`. `config` is a shipped experiment or a YAML file of the same settings. These keywords
    override the file: data_root, backbone, architecture, template, prompts, class_position, seeds, subset,
    skip_trained, few_classes, long_tail, limit, subset_seed, order, concentration, sweep, device, precision, workers,
    executor, shard, cache, force, save_every, server, server_wait, max_queries, out and progress. A stored run is not
    repeated, and an interrupted one resumes.

    Invalid input raises `UsageError`. If a run fails, the others continue, and then `RunsFailed` is raised.
    """
    all_settings = load_settings(config, {"methods": methods, "datasets": datasets, **settings})
    from .command import execute_all_runs

    return list(execute_all_runs(all_settings).values())


def generate(methods: Any = None, datasets: Any = None, *, config: str | Path | None = None, **settings: Any) -> int:
    """Generate the views that `evaluate` would need with these arguments, and return the view count."""
    all_settings = load_settings(config, {"methods": methods, "datasets": datasets, **settings})
    from .command import generate_all_views

    return generate_all_views(all_settings)
