"""Reading a description file into the sentences of each class."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..data.card import SINGLE_TEMPLATE
from ..documents import read_mapping
from ..errors import UsageError, format_truncated_list, warn_once
from .name_matching import get_class_name_key, load_class_aliases, match_names, split_words

# A file is treated as full sentences if at least this fraction of its descriptions contain the class name. The fraction
# is at most 5% in published files of traits, such as "long legs", and over 50% in CuPL's sentence files.
MIN_NAMED_FRACTION = 0.25
SENTENCE_END = re.compile(r"[.!?][\"')\s]*$")
SENTENCE_START = re.compile(r"(A|An|The|It|Its|They|Their|This|These|There|Has|Have|Is|Are)\b")
# Matches the start of a caption, such as "a band of water.". A caption has its own subject, so no name is prepended.
CAPTION_START = re.compile(r"(a|an|the) ")
NAMED_PLACEHOLDER = re.compile(r"(?<![\w{])(?:\{+\w+\}+|%(?:\(\w+\))?s\b)")


class _Description(NamedTuple):
    text: str
    has_full_name: bool
    """Whether `text` has every word of the class name or of the entry's key."""
    has_partial_name: bool
    """Whether `text` has the last word of the class name, or more than half of its words."""
    is_verbatim: bool


def read_class_sentences(
    path: Path, class_names: Sequence[str], templates: Sequence[str] = (SINGLE_TEMPLATE,), class_ids: Sequence[str] = ()
) -> tuple[tuple[str, ...], ...]:
    """Return the sentences of each class in `class_names`, ignoring the file's entries for other classes.

    A class with no description uses `templates`.
    `class_ids` are the dataset's own labels, such as WordNet ids, in the order of `class_names`.
    """
    entries = read_mapping(path, "prompts file")
    keys = _select_keys(path, entries, class_names, class_ids)
    class_descriptions = [
        _parse_entry(path, entries[key], name, key) for name, key in zip(class_names, keys, strict=True)
    ]
    full_name_flags = [description.has_full_name for descriptions in class_descriptions for description in descriptions]
    has_sentences = sum(full_name_flags) >= MIN_NAMED_FRACTION * len(full_name_flags)
    class_sentences, prefixed_sentences, classes_with_unnamed_captions = [], [], []
    for name, descriptions in zip(class_names, class_descriptions, strict=True):
        is_mentioned = any(description.has_partial_name for description in descriptions)
        sentences = []
        for text, has_full_name, _, is_verbatim in descriptions:
            is_sentence = has_sentences and (has_full_name or SENTENCE_END.search(text))
            if is_verbatim or (is_sentence and is_mentioned):
                sentences.append(text)
            elif is_sentence and CAPTION_START.match(text):
                sentences.append(text)
                classes_with_unnamed_captions.append(name)
            elif is_sentence and text[0].isupper():
                sentences.append(f"{name}: {text}")
                prefixed_sentences.append(sentences[-1])
            else:
                sentences.append(_prepend_class_name(name, text))
                prefixed_sentences.append(sentences[-1])
        class_sentences.append(tuple(sentences or (template.replace("{}", name) for template in templates)))
    if prefixed_sentences:
        warn_once(
            f"{path}: added the class name to {len(prefixed_sentences):,} of {len(full_name_flags):,} descriptions, "
            f"as in {prefixed_sentences[0]!r:.120}."
        )
    if classes_with_unnamed_captions:
        class_list = format_truncated_list(list(dict.fromkeys(classes_with_unnamed_captions)))
        warn_once(
            f"{path}: captions of {class_list} are encoded without the class name. "
            "Write {} in a caption to insert it."
        )
    if undescribed_classes := [
        name for name, descriptions in zip(class_names, class_descriptions, strict=True) if not descriptions
    ]:
        warn_once(
            f"{path} has no description of {format_truncated_list(undescribed_classes)}. "
            f"Using the template {templates[0]!r} instead."
        )
    return tuple(class_sentences)


def _select_keys(
    path: Path, entries: Mapping[str, Any], class_names: Sequence[str], class_ids: Sequence[str]
) -> list[str]:
    """Return the key in `entries` for each class. Warn of inexact matches. Raise `UsageError` if a class has no key."""
    keys = _deduplicate_keys(path, entries, class_names)
    matches = match_names(class_names, keys)
    unused_keys = {
        get_class_name_key(key): key for key in sorted(keys.keys() - matches.values()) if get_class_name_key(key)
    }
    selected_keys, aliases = [], load_class_aliases().by_class_id
    for name, class_id in zip(class_names, class_ids or [""] * len(class_names), strict=True):
        alias_key = unused_keys.get(aliases[class_id]) if class_id in aliases else None
        selected_keys.append(alias_key or matches.get(name) or unused_keys.get(get_class_name_key(class_id), ""))
    pairs = list(zip(class_names, selected_keys, strict=True))
    if missing_names := [name for name, key in pairs if not key]:
        used_keys = set(selected_keys)
        # List the keys that share a word with a missing class first, because the file may also cover many unrelated
        # classes.
        missing_words = {word for name in missing_names for word in split_words(name)}
        ranked_unused_keys = sorted(
            (key for key in keys if key not in used_keys), key=lambda key: missing_words.isdisjoint(split_words(key))
        )
        hint = (
            f"Unused keys: {format_truncated_list([f'{key!r:.60}' for key in ranked_unused_keys])}. Rename or add"
            if ranked_unused_keys
            else "Add"
        )
        raise UsageError(
            f"The prompts file {path} has no entry for: {format_truncated_list(missing_names)}. {hint} a key for each."
        )
    # List the pairs whose words differ first, because those pairs are the most likely to be mismatched.
    inexact_pairs = [(name, key) for name, key in pairs if get_class_name_key(name) != get_class_name_key(key)]
    inexact_pairs.sort(key=lambda pair: sorted(split_words(pair[0])) == sorted(split_words(pair[1])))
    if inexact_pairs:
        pair_list = format_truncated_list([f"{name!r} = {key!r:.60}" for name, key in inexact_pairs], max_item_count=10)
        warn_once(
            f"{path}: matched {len(inexact_pairs)} of {len(pairs)} classes to keys with other spellings: {pair_list}."
        )
    return selected_keys


def _deduplicate_keys(path: Path, entries: Mapping[str, Any], class_names: Sequence[str]) -> dict[str, None]:
    """Return the keys of `entries` as an ordered set, omitting other spellings of a key that have the same entry.

    Two spellings are both kept if both are in `class_names`, such as "Cardigan" and "cardigan".
    """
    exact_names, normalized_names = set(class_names), set(map(get_class_name_key, class_names))
    first_keys: dict[str, str] = {}
    keys: dict[str, None] = {}
    for key, entry in entries.items():
        first_key = first_keys.setdefault(get_class_name_key(key), key)
        if {key, first_key} <= exact_names or key == first_key:
            keys[key] = None
        elif entry != entries[first_key]:
            if get_class_name_key(key) in normalized_names:
                raise UsageError(f"The prompts file {path} describes {key!r} under two spellings. Keep one.")
            keys[key] = None
    return keys


def _parse_entry(path: Path, entry: Any, name: str, key: str) -> list[_Description]:
    is_verbatim = isinstance(entry, dict) and entry.keys() == {"verbatim"}
    content = entry["verbatim"] if is_verbatim else entry
    texts = [text for text in (content if isinstance(content, list) else [content]) if text is not None]
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(
            f"In the prompts file {path}, {key!r:.80} needs a description or a list of them, not {entry!r:.80}. "
            "In YAML, put quotes around text that has a colon."
        )
    spellings = [set(split_words(name)), set(split_words(key))]
    unqualified_spellings = [split_words(spelling.partition("(")[0] or spelling) for spelling in (name, key)]
    descriptions = []
    for text in filter(None, map(str.strip, texts)):
        placeholders = _find_placeholders(text)
        if len(placeholders) > 1:
            raise UsageError(
                f"In the prompts file {path}, a description of {key!r:.80} has several placeholders: "
                f"{format_truncated_list(placeholders)}. Write {{}} for the class name, and remove the others."
            )
        filled_text = text.replace(placeholders[0], name) if placeholders else text
        words = set(split_words(filled_text))
        has_full_name = any(map(words.issuperset, spellings))
        has_partial_name = any(
            words.issuperset(spelling[-1:]) or 2 * len(words.intersection(spelling)) > len(spelling)
            for spelling in unqualified_spellings
        )
        descriptions.append(
            _Description(filled_text, has_full_name, has_partial_name, is_verbatim or bool(placeholders))
        )
    return descriptions


def _find_placeholders(text: str) -> list[str]:
    if "{}" in text:
        return ["{}"]
    # Ignore named placeholders in multi-line text, because some of CuPL's descriptions are fragments of source code.
    return [] if "\n" in text else sorted(set(NAMED_PLACEHOLDER.findall(text)))


def _prepend_class_name(name: str, text: str) -> str:
    """Return a sentence that joins `name` to the trait `text`, as in Menon and Vondrick (ICLR 2023) and in TPS."""
    if SENTENCE_START.match(text) and SENTENCE_END.search(text):
        return f"{name}: {text}"
    # Match prefixes rather than whole words, as the authors' code does, to reproduce the published sentences.
    if text.startswith(("a", "used")):
        return f"{name}, which is {text}"
    if text.startswith(("has", "often", "typically", "may", "can")):
        return f"{name}, which {text}"
    return f"{name}, which has {text}"
