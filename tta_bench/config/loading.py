"""Loading a configuration file, applying overrides, and expanding `also` groups and sweeps into `Settings`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..documents import read_mapping, validate_values
from ..errors import UsageError, format_unknown_name
from ..files import expand_user_path
from ..hashing import deduplicate
from ..plugins.sources import list_yaml_files
from .settings import Settings, ensure_list
from .sweeps import check_point_count, count_points, expand_sweep

PROMPT_SETTING_NAMES = {"template", "prompts"}
STREAM_SETTING_NAMES = {"subset", "few_classes", "long_tail", "limit", "subset_seed", "order", "concentration"}
SWEEPABLE_SETTING_NAMES = {"backbone", "architecture", "precision", *PROMPT_SETTING_NAMES, *STREAM_SETTING_NAMES}
LIST_SETTING_NAMES = {"seed", "seeds", "method", "methods", "dataset", "datasets"}
MAX_EXPANDED_SETTINGS_LENGTH = 50_000_000
"""The maximum total `repr` length of the expanded `Settings`, which all repeat `methods`, `datasets` and `seeds`."""

type Layer = dict[str, Any]
"""Unvalidated setting values by name, from one source: the file, an `also` group, a sweep point or the overrides."""


def list_shipped_configurations() -> dict[str, Path]:
    return {path.stem: path for path in list_yaml_files("tta_experiments")}


def describe_experiments() -> dict[str, str]:
    """Return the comment on the first line of each shipped configuration, by name."""
    return {name: path.read_text("utf-8").splitlines()[0][2:] for name, path in list_shipped_configurations().items()}


def load_settings(config: str | Path | None, overrides: Layer) -> list[Settings]:
    """Return one `Settings` per sweep point, for the top level of the file `config` and for each `also` group.

    `overrides` takes precedence over the file, except where its value is None. Only sweeps over settings are
    expanded: sweeps over method options remain in `Settings.sweep`.
    """
    file_values = {} if config is None else read_mapping(_resolve_config_path(config), "configuration file")
    overrides = _normalize_layer(overrides)
    if not (_normalize_layer(file_values) | overrides).get("methods"):
        raise UsageError("No method was given. Specify one, as in `-m zeroshot`; see `tta-bench list methods`.")
    error_prefix = f"Settings, with {config}" if config else "Settings"
    top_level_settings = _merge_layers([file_values, overrides], error_prefix)
    if any("also" in group for group in top_level_settings.also):
        raise UsageError("An `also` group cannot contain `also`. List every group at the top level.")
    file_values.pop("also", None)
    overrides.pop("also", None)
    groups = [{}, *top_level_settings.also]
    if overrides.pop("methods", None):
        groups = _select_methods(
            top_level_settings.methods, [{"methods": file_values.get("methods")} | group for group in groups]
        )
    expanded_settings = deduplicate(_limit_total_length(_expand_groups(file_values, groups, overrides, error_prefix)))
    has_concentration = any("concentration" in settings.model_fields_set for settings in expanded_settings)
    if has_concentration and all(settings.order != "dirichlet" for settings in expanded_settings):
        raise UsageError("--concentration applies only to the Dirichlet order. Add --order dirichlet.")
    return expanded_settings


def _resolve_config_path(config: str | Path) -> Path:
    """Return `config` as a path, or the path of the shipped configuration that it names."""
    path = expand_user_path(config)
    if path.is_file() or path.suffix or len(path.parts) > 1:
        return path
    shipped_paths = list_shipped_configurations()
    if path.name not in shipped_paths:
        message = format_unknown_name("experiment", path.name, shipped_paths)
        raise UsageError(f"{message} --config also accepts the path of a YAML file.")
    return shipped_paths[path.name]


def _normalize_layer(layer: Layer) -> Layer:
    """Drop None values, and replace hyphens in names with underscores."""
    return {name.replace("-", "_"): value for name, value in layer.items() if value is not None}


def _merge_layers(layers: Iterable[Layer], error_prefix: str) -> Settings:
    """Merge `layers`, with later layers taking precedence, and validate the result.

    A layer that sets either `template` or `prompts` discards the earlier values of both.
    """
    merged_values: Layer = {}
    for layer in map(_normalize_layer, layers):
        if layer.keys() & PROMPT_SETTING_NAMES:
            merged_values = {name: value for name, value in merged_values.items() if name not in PROMPT_SETTING_NAMES}
        merged_values |= layer
    return validate_values(Settings, merged_values, error_prefix)


def _select_methods(methods: list[Any], groups: list[Layer]) -> list[Layer]:
    """Return `groups` restricted to `methods`, without the groups that become empty.

    Each method is replaced by its matching entries in the file. A method with no matching entry is added to the
    top-level group, `groups[0]`. An `also` group is kept only if it matches a method that is not in `groups[0]`.
    """
    top_group, *also_groups = groups
    top_entries, also_only_methods = [], []
    for method in methods:
        if entries := _find_method_entries(top_group, [method]):
            top_entries += entries
        elif any(_find_method_entries(group, [method]) for group in also_groups):
            also_only_methods.append(method)
        else:
            top_entries.append(method)
    selected_groups = [top_group | {"methods": top_entries}] if top_entries else []
    for group in also_groups:
        if _find_method_entries(group, also_only_methods):
            selected_groups.append(group | {"methods": _find_method_entries(group, methods)})
    return selected_groups


def _find_method_entries(group: Layer, methods: list[Any]) -> list[Any]:
    """Return the method entries of `group` that match an item of `methods`, with or without additional options."""
    entries = ensure_list(group["methods"] or [])
    return [
        entry
        for method in methods
        for entry in entries
        if f"{entry.get('name') if isinstance(entry, dict) else entry}:".startswith(f"{method}:")
    ]


def _expand_groups(file_values: Layer, groups: list[Layer], overrides: Layer, error_prefix: str) -> Iterator[Settings]:
    """Yield one `Settings` per group and per combination of swept settings. Method options are not expanded."""
    point_count = 0
    for group in groups:
        sweep = _merge_layers([file_values, group, overrides], error_prefix).sweep
        point_count += count_points(sweep)
        check_point_count(point_count)
        if list_setting_names := sweep.keys() & LIST_SETTING_NAMES:
            name = min(list_setting_names).removesuffix("s")
            raise UsageError(f"Cannot sweep `{name}`. Repeat --{name} or list `{name}s` to run several values.")
        setting_sweep = {name: values for name, values in sweep.items() if name in SWEEPABLE_SETTING_NAMES}
        option_sweep = {name: values for name, values in sweep.items() if name not in SWEEPABLE_SETTING_NAMES}
        plot_default = {"plots": True} if sweep and "plots" not in file_values | overrides else {}
        for point in expand_sweep(setting_sweep):
            # Overrides take precedence over the file's sweep. A sweep in `overrides` has the highest precedence.
            last_layers = (overrides, point) if "sweep" in overrides else (point, overrides)
            yield _merge_layers([file_values, group, plot_default, *last_layers, {"sweep": option_sweep}], error_prefix)


def _limit_total_length(all_settings: Iterable[Settings]) -> Iterator[Settings]:
    """Yield `all_settings`. Raise `UsageError` once their reprs exceed `MAX_EXPANDED_SETTINGS_LENGTH` in total."""
    total_length = 0
    for settings in all_settings:
        total_length += len(repr(settings))
        if total_length > MAX_EXPANDED_SETTINGS_LENGTH:
            raise UsageError(
                "The settings, repeated for each sweep point and `also` group, exceed the limit of "
                f"{MAX_EXPANDED_SETTINGS_LENGTH:,} characters. Use fewer points, methods, datasets or seeds."
            )
        yield settings
