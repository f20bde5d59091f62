"""Selecting each method's template, descriptions or learned prompt."""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from ..config.method_spec import MethodSpec
from ..config.settings import Settings
from ..data.dataset import Dataset
from ..errors import format_truncated_list
from ..model.info import ModelInfo
from ..prompts.checkpoints import Checkpoint, is_checkpoint
from ..prompts.class_texts import ClassTexts, exceeds_context
from ..prompts.learned import load_learned_texts
from ..prompts.templates import Prompts, read_descriptions, select_templates
from ..prompts.tokenizer import ACTIVE_TOKENIZER, Tokenizer

log = logging.getLogger(__name__)


class ClassTextLoader:
    """Builds the class texts when a run first needs them. Runs with equal prompts and classes share one loader."""

    def __init__(self, prompts: Prompts, class_names: tuple[str, ...]) -> None:
        self.prompts, self._class_names = prompts, class_names
        self._texts_by_encoder: dict[tuple[Tokenizer, int], ClassTexts] = {}

    def load(self, info: ModelInfo) -> ClassTexts:
        if (key := (info.tokenizer, info.text_width)) not in self._texts_by_encoder:
            self._texts_by_encoder[key] = create_class_texts(self.prompts, self._class_names, info)
        return self._texts_by_encoder[key]

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the loader without its texts, which reference a tokenizer."""
        return ClassTextLoader, (self.prompts, self._class_names)


def choose_prompts(specs: Sequence[MethodSpec], dataset: Dataset, settings: Settings) -> list[Prompts]:
    """Return the prompts of each method. Each description file is read once."""
    read_file = cache(lambda path: read_descriptions(path, dataset.class_names, dataset.card))
    return [_choose_method_prompts(spec, dataset, settings, read_file) for spec in specs]


def _choose_method_prompts(
    spec: MethodSpec, dataset: Dataset, settings: Settings, read_file: Callable[[Path], Prompts]
) -> Prompts:
    if spec.cls.prompts == "own":
        name = _append_class_position("learned", spec.checkpoints) if spec.checkpoints else "own"
        return Prompts(name, select_templates(None, dataset.card).templates)
    if learned_prompt := get_learned_prompt(spec, settings):
        return Prompts(_append_class_position(str(learned_prompt.path), [learned_prompt]), checkpoint=learned_prompt)
    if spec.template is None and (path := spec.prompts or settings.prompts):
        prompts = read_file(path)
        if spec.cls.prompts == "any":
            return prompts
        log.warning("%s tunes a template's words, so it keeps its template instead of %s.", spec.name, prompts.name)
    return select_templates(settings.template if spec.template is None else spec.template, dataset.card)


def _append_class_position(name: str, checkpoints: list[Checkpoint]) -> str:
    """Append the class positions of `checkpoints` to `name`, omitting the position `end`."""
    positions = sorted({checkpoint.class_position.value for checkpoint in checkpoints} - {"end"})
    return ", ".join([name, *(f"class_position={position}" for position in positions)])


def get_learned_prompt(spec: MethodSpec, settings: Settings) -> Checkpoint | None:
    path = spec.prompts or settings.prompts
    accepts_prompt = spec.template is None and spec.cls.prompts != "own"
    return Checkpoint(path, spec.class_position) if accepts_prompt and path and is_checkpoint(path) else None


def get_checkpoints(spec: MethodSpec, settings: Settings) -> list[Checkpoint]:
    """Return the checkpoints in the method's options, and the method's initial learned prompt if it has one."""
    return [*spec.checkpoints, *filter(None, [get_learned_prompt(spec, settings)])]


def create_class_texts(prompts: Prompts, class_names: tuple[str, ...], info: ModelInfo) -> ClassTexts:
    with ACTIVE_TOKENIZER.set(tokenizer := info.tokenizer):
        if prompts.checkpoint:
            return load_learned_texts(prompts.checkpoint, class_names, info.text_width)
        if not prompts.descriptions:
            return ClassTexts.from_templates(prompts.templates, class_names)
        texts = ClassTexts.from_sentences(prompts.descriptions, truncate=True)
    groups = zip(class_names, prompts.descriptions, strict=True)
    if truncated_class_names := [name for name, group in groups for text in group if exceeds_context(text, tokenizer)]:
        log.warning(
            "%s: truncated %d of its descriptions to %s's limit of %d tokens, for %s.",
            prompts.name,
            len(truncated_class_names),
            tokenizer.name,
            tokenizer.context_length,
            format_truncated_list(list(dict.fromkeys(truncated_class_names))),
        )
    return texts
