"""Matching class names to differently spelled keys in a file, without using fuzzy similarity or the key order."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import cache, lru_cache, partial

from pydantic import BaseModel

from ..data.class_names import derive_class_names
from ..documents import read_mapping, validate_values
from ..plugins.sources import locate_module

FUNCTION_WORDS = {"a", "an", "the", "of", "and", "or"}
# Word order is ignored only if the name or the key matches this pattern. Thus "apse (indoor)" matches "indoor apse",
# but "dog sled" does not match "sled dog".
INVERSION_MARKER = re.compile(r"[(,/]|\b(of|and|or|\d{4})\b")


class ClassAliases(BaseModel, extra="forbid", frozen=True):
    synonyms: list[list[str]]
    by_class_id: dict[str, str]


@cache
def load_class_aliases() -> ClassAliases:
    package = locate_module("tta_cards")
    assert package
    path = package.with_name("class_aliases.yaml")
    return validate_values(ClassAliases, read_mapping(path, "class aliases file"), str(path))


def match_names(names: Iterable[str], keys: Iterable[str]) -> dict[str, str]:
    """Map `names` to `keys`. Each of `MATCHING_RULES`, strictest first, is applied to the remaining names and keys.

    A name and a key match only if neither has another candidate under the same rule. Unmatched names are omitted.
    """
    unmatched_names, unmatched_keys = dict.fromkeys(names), dict.fromkeys(keys)
    matches: dict[str, str] = {}
    for find_candidates in MATCHING_RULES:
        if not (unmatched_names and unmatched_keys):
            break
        keys_by_name: dict[str, set[str]] = defaultdict(set)
        names_by_key: dict[str, set[str]] = defaultdict(set)
        for name, key in find_candidates(unmatched_names, unmatched_keys):
            keys_by_name[name].add(key)
            names_by_key[key].add(name)
        for name, (key, *other_keys) in keys_by_name.items():
            del unmatched_names[name]
            if not other_keys and len(names_by_key[key]) == 1:
                matches[name] = key
        unmatched_keys = {key: None for key in unmatched_keys if key not in names_by_key}
    return matches


def split_words(text: str, stem: bool = True) -> list[str]:
    """Return the words in lower case, without accents or punctuation other than + and #."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKD", text))
    # Remove accents only from Latin letters, because in other scripts a combining mark distinguishes words.
    text = re.sub(r"(?<=[a-z])[\u0300-\u036f]+|['\u2019]", "", text.casefold())
    text = re.sub(r"(?<=\b[a-z])[/.](?=[a-z]\b)", "", text)  # "C/V" and "U.S." are single words.
    words = re.split(r"[\s!\"$%&()*,\-./:;<=>?@\[\\\]^_`{|}~\u2010-\u2015]+", text)
    return [_stem_word(word) if stem else word for word in words if word]


@lru_cache(2**16)
def _stem_word(word: str) -> str:
    """Return the stem shared by a regular plural and its singular. A word with no vowel ("tts") is unchanged."""
    if len(word) < 4 or not re.search("[aeiouy]", word):
        return word
    return re.sub(r"ie$", "y", re.sub(r"(?:(?<=x)|(?<=[cs]h))es?$|(?<=[a-rt-z])s$", "", word))


def _join_words(text: str, stem: bool = True) -> str:
    """Concatenate the words of `text`. Keep a space between digits, so that "1.5" differs from "15"."""
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(split_words(text, stem))) or text


def _sort_words(text: str) -> tuple[str, ...]:
    # Always keep the last word, because a final "a", as in "vitamin a", is not an article.
    *words, last_word = split_words(text) or [text]
    return tuple(sorted([*(word for word in words if word not in FUNCTION_WORDS), last_word]))


def _list_short_forms(text: str) -> list[str]:
    """Return `text` without its parenthesized parts, followed by each alternative separated by a comma or "or"."""
    text = re.sub(r"\([^()]*\)", "", text).replace("_", " ")
    return [_join_words(form) for form in [text, *re.split(r",| or ", text, flags=re.IGNORECASE)]]


def _list_synonyms(text: str) -> list[str]:
    return _index_synonyms().get(_join_words(text), [])


@cache
def _index_synonyms() -> Mapping[str, list[str]]:
    groups = [list(map(_join_words, group)) for group in load_class_aliases().synonyms]
    return {name: group for group in groups for name in group}


type _FormsFunction = Callable[[str], Iterable[Hashable]]
type _Pairs = list[tuple[str, str]]


def _find_shared_forms(
    names: Collection[str], keys: Collection[str], list_name_forms: _FormsFunction, list_key_forms: _FormsFunction
) -> _Pairs:
    """Return each (name, key) pair for which `list_name_forms(name)` and `list_key_forms(key)` share an element."""
    keys_by_form = defaultdict(list)
    for key in keys:
        for form in list_key_forms(key):
            keys_by_form[form].append(key)
    return [(name, key) for name in names for form in list_name_forms(name) for key in keys_by_form.get(form, ())]


def _create_equality_rule(normalize: Callable[[str], Hashable]) -> Callable[[Collection[str], Collection[str]], _Pairs]:
    return lambda names, keys: _find_shared_forms(
        names, keys, lambda name: [normalize(name)], lambda key: [normalize(key)]
    )


def _find_derived_name_pairs(names: Collection[str], keys: Collection[str]) -> _Pairs:
    """Match names to keys converted by `derive_class_names`, so that "house wren" matches "017.House_Wren"."""
    derived_name_by_key = dict(zip(keys, derive_class_names(list(keys), assume_indices=True), strict=True))
    return _find_shared_forms(
        names, keys, lambda name: [_join_words(name)], lambda key: [_join_words(derived_name_by_key[key])]
    )


def _find_synonym_pairs(names: Collection[str], keys: Collection[str]) -> _Pairs:
    return _find_shared_forms(names, keys, _list_synonyms, lambda key: [_join_words(key)])


def _find_reordered_pairs(names: Collection[str], keys: Collection[str]) -> _Pairs:
    pairs = _create_equality_rule(_sort_words)(names, keys)
    return [pair for pair in pairs if INVERSION_MARKER.search(" ".join(pair).replace("_", " ").casefold())]


def _find_shortened_pairs(names: Collection[str], keys: Collection[str]) -> _Pairs:
    """Match a full name to a shortened key, or a shortened name to a full key.

    Two shortened forms are never compared, so "church (indoor)" does not match "church (outdoor)".
    """

    def list_full_form(text: str) -> list[str]:
        return [_join_words(text)]

    return [
        *_find_shared_forms(names, keys, list_full_form, _list_short_forms),
        *_find_shared_forms(names, keys, _list_short_forms, list_full_form),
    ]


def get_class_name_key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())


MATCHING_RULES = (
    _create_equality_rule(str),
    _create_equality_rule(get_class_name_key),
    _create_equality_rule(partial(_join_words, stem=False)),
    _create_equality_rule(_join_words),
    _find_derived_name_pairs,
    _find_synonym_pairs,
    _find_reordered_pairs,
    _find_shortened_pairs,
)
