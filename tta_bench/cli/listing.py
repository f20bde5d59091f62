"""The `list` command: registered names, read without importing any plugin, and the options of one method."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from ..errors import UsageError

if TYPE_CHECKING:
    from ..method import MethodConfig


class NameKind(StrEnum):
    methods = "methods"
    datasets = "datasets"
    backbones = "backbones"
    optimizers = "optimizers"
    experiments = "experiments"


def list_names(
    kind: Annotated[
        NameKind | None, Argument(help="The kind of name to list. Default: all.", show_default=False)
    ] = None,
    name: Annotated[
        str | None,
        Argument(help="After `methods`: the NAME or FILE.py:CLASS whose options to print.", show_default=False),
    ] = None,
) -> None:
    """List the methods, datasets, backbones, optimizers or experiments, or one method's options."""
    if name is not None:
        if kind is not NameKind.methods:
            raise UsageError(f"Only `list methods` takes a name. Remove {name!r} from `list {kind}`.")
        _print_method_options(name)
        return
    for listed_kind in [kind] if kind else NameKind:
        descriptions = _describe_names(listed_kind)
        name_width = max(map(len, descriptions), default=0)
        if not kind:
            typer.echo(f"{listed_kind}:")
        for listed_name, description in descriptions.items():
            typer.echo(f"{'' if kind else '  '}{listed_name:<{name_width}}  {description}".rstrip())


def describe_options(config_class: type[MethodConfig]) -> list[tuple[str, str, str]]:
    """Return the name, default and description of each option. Defaults are spelled as on the command line."""
    rows = []
    for name, field in config_class.model_fields.items():
        if field.is_required():
            default = "required"
        elif field.default_factory:
            default = "computed"
        else:
            default = str(field.default)
            if field.default is None or isinstance(field.default, bool):
                default = default.lower()
        rows.append((name, default, field.description or ""))
    return rows


def _print_method_options(method: str) -> None:
    from ..config.method_spec import resolve_method_entry

    name, method_class, _ = resolve_method_entry(method)
    config_classes = {"options": method_class.Config}
    if train_config_class := getattr(method_class, "TrainConfig", None):
        config_classes["training options"] = train_config_class
    for heading, config_class in config_classes.items():
        if not (rows := describe_options(config_class)):
            typer.echo(f"{name} has no {heading}.")
            continue
        typer.echo(f"{name} {heading}:")
        rows.insert(0, ("Option", "Default", "Description"))
        name_width, default_width = (max(len(row[column]) for row in rows) for column in range(2))
        for option_name, default, description in rows:
            typer.echo(f"  {option_name:<{name_width}}  {default:<{default_width}}  {description}".rstrip())


def _describe_names(kind: NameKind) -> dict[str, str]:
    """Return a one-line description of each name of this `kind`."""
    from ..config.loading import describe_experiments
    from ..data.card import load_registered_card, load_registered_suite
    from ..model.backbones.catalog import HUB_PREFIX, REPOSITORIES
    from ..plugins.sources import read_class_summary
    from ..registry import BACKBONES, DATASETS, METHODS, OPTIMIZERS, SUITES

    if kind is NameKind.experiments:
        return describe_experiments()
    descriptions = {}
    if kind is NameKind.backbones:
        descriptions = {name: f"huggingface.co/{repository}" for name, repository in REPOSITORIES.items()}
        descriptions[f"{HUB_PREFIX}OWNER/NAME"] = "An open_clip or transformers model on Hugging Face."
    registries = {
        NameKind.backbones: [BACKBONES],
        NameKind.methods: [METHODS],
        NameKind.optimizers: [OPTIMIZERS],
        NameKind.datasets: [DATASETS, SUITES],
    }
    for registry in registries[kind]:
        for name in registry.names():
            try:
                if registry is DATASETS:
                    card = load_registered_card(name)
                    counts = f" ({card.classes} classes, {card.size:,} images)" if card.classes and card.size else ""
                    descriptions[name] = card.description + counts
                elif registry is SUITES:
                    suite = load_registered_suite(name)
                    descriptions[name] = f"{suite.description} (a suite: {', '.join(suite.datasets)})".lstrip()
                else:
                    entry_point = registry.entry(name)
                    descriptions[name] = read_class_summary(entry_point.module, entry_point.attr)
            except UsageError as error:
                descriptions[name] = f"(broken: {error})"
    return descriptions
