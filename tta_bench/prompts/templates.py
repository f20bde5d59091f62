"""Selecting the prompts for each class: templates or a description file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..data.card import SINGLE_TEMPLATE, Card
from ..errors import UsageError, format_unknown_name
from .checkpoints import Checkpoint
from .descriptions import read_class_sentences
from .name_matching import get_class_name_key

ENSEMBLE_TEMPLATES = (
    "itap of a {}.",
    "a bad photo of the {}.",
    "a origami {}.",
    "a photo of the large {}.",
    "a {} in a video game.",
    "art of the {}.",
    "a photo of the small {}.",
)


@dataclass(frozen=True)
class Prompts:
    """Templates, descriptions of each class, or a learned context. `name` is the label in tables."""

    name: str
    templates: tuple[str, ...] = ()
    descriptions: tuple[tuple[str, ...], ...] = ()
    checkpoint: Checkpoint | None = None


def select_templates(choice: str | None, card: Card) -> Prompts:
    templates_by_name = {"single": (SINGLE_TEMPLATE,), "ensemble": ENSEMBLE_TEMPLATES, "dataset": (card.template,)}
    choice = card.default_template if choice is None else choice
    if choice in templates_by_name:
        return Prompts(choice, templates_by_name[choice])
    if "{}" not in choice:
        raise UsageError(
            f"{format_unknown_name('template', choice, templates_by_name)} "
            f"A custom template needs {{}} for the class name."
        )
    return Prompts(choice, (choice,))


def read_descriptions(path: Path, class_names: Sequence[str], card: Card | None = None) -> Prompts:
    """Read a file that maps class names to one or more descriptions. Keys that match no class are ignored."""
    card = card or Card()
    # Use the card's class ids only if `class_names` is in the card's order. A caller of `as_module` may use another
    # order.
    is_card_order = list(map(get_class_name_key, card.names.values())) == list(map(get_class_name_key, class_names))
    class_ids = list(card.names) if is_card_order else []
    templates = select_templates(None, card).templates
    return Prompts(path.name, descriptions=read_class_sentences(path, class_names, templates, class_ids))
