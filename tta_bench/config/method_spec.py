"""Resolving a method entry (`b2tpt:population=8`, `file.py:Class`, a mapping or a class) to a `MethodSpec`."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel

from ..documents import validate_values
from ..entries import parse_options, split_entry
from ..errors import UsageError, format_unknown_name, warn_once
from ..files import expand_user_path
from ..hashing import deduplicate
from ..method import Method, MethodConfig, PromptUse, Protocol
from ..model.access import Access
from ..plugins.loader import PluginFiles, get_plugin_files
from ..prompts.checkpoints import Checkpoint
from ..prompts.class_position import ClassPosition
from ..registry import METHODS
from ..results.schema import PRESET_OPTION, format_method_label
from .settings import PromptSettings, require_run_count_within_limit
from .sweeps import count_points, expand_sweep


@dataclass(frozen=True)
class MethodSpec:
    """A method class with validated options."""

    name: str
    cls: type[Method]
    fingerprint: str
    user_config: MethodConfig
    """The options that the user set, without the preset's values."""
    config: MethodConfig
    """The effective options. After `apply_dataset_preset`, they include the preset's values."""
    preset: bool
    """Whether the user set `preset=per-dataset`."""
    template: str | None
    prompts: Path | None
    """`template` or `prompts`, if set, overrides the run's template or prompts file for this method."""
    class_position: ClassPosition | None = None
    """The method's `class_position` option, or else the run's setting."""

    @property
    def changed_options(self) -> dict[str, Any]:
        options = self.user_config.model_dump(mode="json", exclude_defaults=True) | (
            PRESET_OPTION if self.preset else {}
        )
        return options | ({"class_position": self.class_position} if self.class_position and self.checkpoints else {})

    @property
    def label(self) -> str:
        return format_method_label(self.name, self.changed_options)

    @property
    def checkpoints(self) -> list[Checkpoint]:
        return [value for _, value in self.iterate_options() if isinstance(value, Checkpoint)]

    def apply_dataset_preset(self, dataset: str) -> MethodSpec:
        """Return the spec with the preset's options for `dataset`, or unchanged if it uses no preset."""
        if not self.preset:
            return self
        options = self.user_config.model_dump(exclude_unset=True) | dict(self.cls.per_dataset.get(dataset, {}))
        config = validate_values(self.cls.Config, options, f"{self.name}'s preset for {dataset}")
        return replace(self, config=_override_class_position(config, self.class_position))

    def estimate_query_count(self, image_count: int) -> int | None:
        """Return the result of the method's `expected_queries`. If that call raises, log a warning and return None."""
        try:
            query_count = self.cls.expected_queries(self.config, image_count)
            return None if query_count is None else int(query_count)
        except (Exception, SystemExit) as error:
            warn_once(f"Ignoring {self.name}.expected_queries, which failed: {error!r}")
            return None

    def iterate_options(self) -> Iterator[tuple[str, object]]:
        """Yield the dotted name and the value of every option in `config`, including nested ones."""
        return iterate_option_values(self.config, self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the plugin's files before the fields, so that a worker imports the plugin before unpickling `cls`."""
        return _unpickle_spec, (get_plugin_files(self.cls.__module__), vars(self))


def _unpickle_spec(plugin_files: PluginFiles | None, fields: dict[str, Any]) -> MethodSpec:
    return MethodSpec(**fields)


def parse_methods(
    entries: Sequence[object], sweep: Mapping[str, Sequence[Any]], class_position: ClassPosition | None = None
) -> list[MethodSpec]:
    """Return one spec per entry and sweep point.

    A swept option is skipped for an entry whose method lacks the option, or that sets the option explicitly.
    """
    require_run_count_within_limit(count_method_specs(entries, sweep))
    methods = [resolve_method_entry(entry) for entry in entries]
    _check_swept_options(sweep, [cls for _, cls, _ in methods])
    fingerprints = {cls: cls.fingerprint() for cls in dict.fromkeys(cls for _, cls, _ in methods)}
    specs: list[MethodSpec] = []
    fingerprints_by_name: dict[str, str] = {}
    for name, cls, options in methods:
        if fingerprints_by_name.setdefault(name, fingerprints[cls]) != fingerprints[cls]:
            warn_once(f"Several methods are named {name}, so tables show them as versions of one method. Rename them.")
        for point in expand_sweep(_select_swept_options(sweep, cls, options)):
            swept_options = {option: value for option, value in point.items() if option in cls.Config.model_fields}
            specs.append(_create_spec(name, cls, fingerprints[cls], swept_options | options, class_position))
    return deduplicate(specs)


def _check_swept_options(sweep: Mapping[str, Sequence[Any]], classes: Sequence[type[Method]]) -> None:
    option_names = [option for cls in classes for option in cls.Config.model_fields]
    for option in (option for names in sweep for option in names.split("+")):
        if option not in option_names:
            message = format_unknown_name("option", option, option_names)
            raise UsageError(f"None of these methods has the option to sweep. {message}")


def count_method_specs(entries: Sequence[object], sweep: Mapping[str, Sequence[Any]]) -> int:
    """Return the number of specs that `parse_methods` builds, including duplicates, without building them."""
    sweeps = (_select_swept_options(sweep, cls, options) for _, cls, options in map(resolve_method_entry, entries))
    return sum(map(count_points, sweeps))


def _select_swept_options(
    sweep: Mapping[str, Sequence[Any]], cls: type[Method], options: Mapping[str, Any]
) -> dict[str, Sequence[Any]]:
    """Return the entries of `sweep` for options that `cls` has and `options` does not set."""
    unset_options = cls.Config.model_fields.keys() - options.keys()
    return {names: values for names, values in sweep.items() if unset_options.intersection(names.split("+"))}


def resolve_method_entry(entry: object) -> tuple[str, type[Method], dict[str, Any]]:
    """Return the name, the class and the unvalidated options of the method that `entry` specifies."""
    method: object = entry
    options: dict[Any, Any] = {}
    if isinstance(entry, Mapping) and "name" in entry:
        method, options = entry["name"], {key: value for key, value in entry.items() if key != "name"}
    if isinstance(method, str | Path):
        path, name, options_text = split_entry(str(method))
        options = parse_options(str(method), options_text) | options
        cls = METHODS.load_file(expand_user_path(path), name, Method) if path else METHODS.load(name, Method)
    elif isinstance(method, type) and issubclass(method, Method):
        name, cls = method.__name__, method
    else:
        raise UsageError(
            f"Invalid method {method!r}: expected a name, file.py:Class, a tta_bench.Method subclass, "
            "or a mapping with `name`."
        )
    _check_declarations(name, cls)
    return name, cls, {str(key).replace("-", "_"): value for key, value in options.items()}


def _create_spec(
    name: str, cls: type[Method], fingerprint: str, options: dict[str, Any], class_position: ClassPosition | None
) -> MethodSpec:
    prompt_keys = ["class_position"] if cls.prompts == "own" else list(PromptSettings.model_fields)
    prompt_keys = [key for key in prompt_keys if key not in cls.Config.model_fields]
    prompt_settings = validate_values(
        PromptSettings, {key: options.pop(key) for key in prompt_keys if key in options}, name
    )
    uses_preset = bool(cls.per_dataset) and _pop_preset_option(name, cls, options)
    config = validate_values(
        cls.Config, options, name, extra_option_names=[*prompt_keys, *(PRESET_OPTION if cls.per_dataset else [])]
    )
    position = prompt_settings.class_position or class_position
    config = _override_class_position(config, position)
    template, prompts_path = prompt_settings.template, prompt_settings.prompts
    return MethodSpec(name, cls, fingerprint, config, config, uses_preset, template, prompts_path, position)


def _override_class_position(config: MethodConfig, position: ClassPosition | None) -> MethodConfig:
    checkpoints = {name: Checkpoint(value.path, position) for name, value in config if isinstance(value, Checkpoint)}
    return config.model_copy(update=checkpoints) if position else config


def _pop_preset_option(name: str, cls: type[Method], options: dict[str, Any]) -> bool:
    """Remove the key `preset` from `options`, validate its value, and return whether a preset was requested."""
    if (preset := options.pop("preset", None)) is None:
        return False
    if preset not in PRESET_OPTION.values():
        raise UsageError(f"{name}: {format_unknown_name('preset', str(preset), PRESET_OPTION.values())}")
    if conflicts := sorted(options.keys() & {option for values in cls.per_dataset.values() for option in values}):
        raise UsageError(
            f"{name}: the preset sets {' and '.join(conflicts)} for each dataset. Remove `preset` or those options."
        )
    return True


def _check_declarations(name: str, cls: type[Method]) -> None:
    for attribute, literal_type in [("access", Access), ("protocol", Protocol), ("prompts", PromptUse)]:
        if (value := getattr(cls, attribute)) not in get_args(literal_type):
            raise UsageError(f"{name}: {format_unknown_name(attribute, str(value), get_args(literal_type))}")
    if not (isinstance(cls.Config, type) and issubclass(cls.Config, MethodConfig)):
        raise UsageError(f"{name}: its Config must subclass tta_bench.MethodConfig.")
    try:  # Resolve the annotations now: they are evaluated lazily, so an undefined type raises no error at import.
        for config_class in (cls.Config, getattr(cls, "TrainConfig", cls.Config)):
            config_class.model_rebuild()
    except NameError as error:
        raise UsageError(f"{name}: an option has the type {error.name}, which is not defined.") from error
    if inspect.isabstract(cls):
        raise UsageError(f"{name} must define {', '.join(sorted(cls.__abstractmethods__))}.")


def iterate_option_values(value: object, name: str) -> Iterator[tuple[str, object]]:
    """Yield each leaf of the nested `value` with its dotted path. Every path starts with `name`."""
    if isinstance(value, BaseModel | Mapping | list | tuple):
        for key, item in enumerate(value) if isinstance(value, list | tuple) else dict(value).items():
            yield from iterate_option_values(item, f"{name}.{key}")
    else:
        yield name, value
