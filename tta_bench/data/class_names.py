"""Converting labels from directory names and list files to the class names that the text encoder receives."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Literal

from ..documents import read_mapping
from ..errors import UsageError, format_truncated_list, truncate_text

log = logging.getLogger(__name__)

MAX_QUOTED_CHARACTER_COUNT = 60
MIN_SPARSE_INDEX_COUNT = 10
"""With at least this many labels, distinct non-consecutive leading numbers are classified as indices."""
YEARS = range(1900, 2100)
GENERIC_STEM = r"(?:class|cls|label|lbl|category|cluster|group|folder|sample|subject|object|obj|fold|part|batch|id)"
WORDNET_ID = re.compile(r"n\d{8}")
WORDNET_AFFIX = re.compile(r"^n\d{8}(?!\d)[\W_]*|[\W_]+n\d{8}\)?$")
# Matches the prefix of `001.x`, `03_x`, `7. x` or `7) x`. Such a prefix is an index regardless of the other labels.
UNAMBIGUOUS_INDEX_PREFIX = re.compile(r"^(?:0\d+\s*[._:)-][\s._-]*(?=.*[^\W\d_])|\d+[.:)][\s_]*(?=[^\W\d_]))")
INDEX_PREFIX = re.compile(
    rf"(?P<stem>{GENERIC_STEM}[\s_-]?|[a-z]|)[(\[]?(?P<index>\d{{1,9}})"
    r"(?P<separator>[\s_.,:;)\]=-]+|(?=[^\W\d_]{3}))(?P<name>.*[^\W\d_].*)",
    re.IGNORECASE,
)
INDEX_SUFFIX = re.compile(r"(?P<name>.*[^\W\d_]{2})[\s_.(-]+(?P<index>\d{1,9})\)?")
# Matches text that shows a preceding number to be a quantity: a unit, `of`, or a counted part, as in `2-door coupe` and
# `3-wheeler`.
UNIT = re.compile(
    r"(of|(second|sec|minute|min|hour|hr|day|week|month|year|yr|dollar|cent|euro|pound|penny|pence|yen|yuan|won|rupee"
    r"|peso|franc|ruble|lira|baht|taka|inch|foot|feet|mile|meter|metre|[mck]m|gram|[mk]g|lb|oz|liter|litre|ml|gallon"
    r"|mph|kmh|degree|percent|watt|volt|ohm)(e?s)?)\b"
    r"|(door|seat|wheel|axle|lane|way|speed|cylinder|bedroom|stor(e?y)|piece|pack|pin|string|star|point|leaf)(er|ed| )"
)
PLURAL = re.compile(r"\w*[^\Wisu]s\b")
# A numbered placeholder, a zero-padded number, a Freebase (Open Images) id, or a hexadecimal id.
CODE = re.compile(
    rf"{GENERIC_STEM}[\s_.-]*\d+|[a-z]{{0,3}}[_-]?0\d+|/?m[/._]0\w+|(?=.*\d)(?=.*[a-f])[\da-f-]{{8,}}", re.IGNORECASE
)
NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
BOOLEAN = re.compile(r"true|false|yes|no", re.IGNORECASE)
STEM_AND_INDEX = re.compile(r"(?P<stem>[^\W\d_]+)[\s.-]*(?P<index>\d{1,9})")
# A number after one of these words is part of the class name, not an index.
ORDINAL_STEMS = frozenset({"age", "day", "digit", "grade", "level", "number", "size", "stage", "type", "week"})
# Matched against a word's case pattern, in which `A` is any uppercase letter and `a` any lowercase one.
CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[Aa]a)(?=Aa)|(?<=aaa)(?=AA)|(?<=A)(?=Aaa)")
SURNAME = re.compile(r"(Mc|Mac|De|Di|Du|La|Le)[A-Z][^A-Z]+")
WORD_JOINER = re.compile(r"(?<=[^\W\d_]{2})[-.+](?=[^\W\d_]{2})")


def normalize_class_name(label: str) -> str:
    """Remove a WordNet id or unambiguous index from `label`, and convert underscores and CamelCase to spaces.

    `001.Black_footed_Albatross` becomes `Black footed Albatross`. `derive_class_names` also removes indices that can
    only be identified from the whole list, as in `1_cat, 2_dog`.
    """
    return _split_camel_case(_replace_underscores(_remove_unambiguous_code(_collapse_whitespace(label))))


def get_comparison_key(name: str) -> str:
    """Return a key that is equal for names that differ only in case, Unicode form or word separators.

    A hyphen that does not separate two words is a sign, as in `B-` and `-1`, and is kept.
    """
    words = " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
    return re.sub(r"(?<=[^\s-])-+(?=[^\s-])| -+ ", " ", words).rstrip(".")


def derive_class_names(labels: Sequence[str], assume_indices: bool = False) -> list[str]:
    """Return the class name of each label. Indices and word separators are identified over the whole list.

    Leading numbers that `reject_ambiguous_numbers` would reject are kept, unless `assume_indices` is true.
    """
    labels = [_collapse_whitespace(label) for label in labels]
    unprefixed_labels = _remove_index_prefixes(labels, assume_indices)
    stripped_labels = [_remove_unambiguous_code(name) for name in _remove_index_suffixes(unprefixed_labels)]
    names = [_replace_underscores(name) for name in stripped_labels]
    # Split CamelCase unless more labels contain spaces than CamelCase. In a list that uses spaces, a name such as
    # `YouTube` is deliberate.
    split_names = [_split_camel_case(name) for name in names]
    camel_case_count = sum(map(str.__ne__, names, split_names, strict=True))
    if camel_case_count >= sum(" " in name for name in stripped_labels):
        names = split_names
    # Replace `-`, `.` and `+` between words with spaces in two cases: the list uses no other separator, or the name is
    # a lowercase slug from which a code was removed.
    uses_joiners = not any(" " in name for name in names) and sum(bool(WORD_JOINER.search(name)) for name in names) > 1
    names = [
        WORD_JOINER.sub(" ", name)
        if uses_joiners or (stripped_label != label and stripped_label.islower() and stripped_label == name)
        else name
        for label, stripped_label, name in zip(labels, stripped_labels, names, strict=True)
    ]
    return _resolve_wordnet_ids(labels, names)


def reject_ambiguous_numbers(labels: Sequence[str], source: object, hint: str) -> None:
    """Raise `UsageError` if the leading numbers may be indices (`12_cat`) or part of the names (`7-Eleven`)."""
    if _classify_prefixes(_match_prefixes([_collapse_whitespace(label) for label in labels])) == "ambiguous":
        raise UsageError(
            f"The numbers in the labels of {source} may be indices or part of the class names: "
            f"{format_names(labels)}. {hint}"
        )


def find_codes(names: Sequence[str], allow_numbers: bool = False) -> list[str]:
    """Return the `names` that are codes, such as `class_3`, and so have no meaning to the text encoder.

    `names` is the output of `derive_class_names`. Codes other than WordNet ids are returned only if they are the
    majority of the distinct names.
    """
    if unresolved_ids := [name for name in names if WORDNET_ID.fullmatch(name)]:
        return unresolved_ids
    codes = {name for name in names if CODE.fullmatch(name)}
    if not allow_numbers:
        codes |= {name for name in names if NUMBER.fullmatch(name) or BOOLEAN.fullmatch(name)}
    series_matches = [match for name in names if (match := STEM_AND_INDEX.fullmatch(name))]
    stems = {match["stem"].casefold() for match in series_matches}
    if not allow_numbers and len(stems) == 1 and not stems & ORDINAL_STEMS and _has_indices(series_matches):
        codes |= {match[0] for match in series_matches}
    return [name for name in names if name in codes] if 2 * len(codes) > len(set(names)) else []


def find_collision(labels: Sequence[str], names: Sequence[str]) -> tuple[str, str] | None:
    """Return the first two different labels that have the same class name, or None. ImageNet homonyms are allowed."""
    first_labels: dict[str, str] = {}
    for label, name in zip(labels, names, strict=True):
        first_label = first_labels.setdefault(get_comparison_key(name), label)
        if first_label != label and not (_get_imagenet_name(label) and _get_imagenet_name(first_label)):
            return first_label, label
    return None


def log_conversions(source: object, labels: Sequence[str], names: Sequence[str]) -> None:
    """Log the names that differ from their labels by more than underscores."""
    conversions = [
        f"{quote_name(label)} as {quote_name(name)}"
        for label, name in zip(labels, names, strict=True)
        if label.replace("_", " ") != name
    ]
    if conversions:
        log.info("%s: reading the class %s", source, format_truncated_list(conversions))


def quote_name(name: str) -> str:
    return repr(truncate_text(name, MAX_QUOTED_CHARACTER_COUNT))


def format_names(names: Sequence[str], max_item_count: int = 5) -> str:
    """Format `names` for an error message, truncating each name and the list."""
    short_names = [truncate_text(name, MAX_QUOTED_CHARACTER_COUNT) for name in names]
    return format_truncated_list(short_names, max_item_count=max_item_count)


def _collapse_whitespace(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label).split())


def _replace_underscores(name: str) -> str:
    return " ".join(name.replace("_", " ").split()) or name


def _remove_unambiguous_code(label: str) -> str:
    if (name := WORDNET_AFFIX.sub("", label)) != label:
        return name.partition(",")[0] or label  # Keep the synset's first synonym, which is the most common.
    return UNAMBIGUOUS_INDEX_PREFIX.sub("", label)


def _is_padded(index: str) -> bool:
    return len(index) > 1 and index.startswith("0")


def _is_enumeration(matches: Sequence[re.Match[str]]) -> bool:
    """Return whether the indices are distinct, start at 0 or 1, and fill at least half of their range."""
    indices = {int(match["index"]) for match in matches}
    return len(indices) == len(matches) > 1 and min(indices) <= 1 and max(indices) <= 2 * len(indices)


def _has_indices(matches: Sequence[re.Match[str]]) -> bool:
    return _is_enumeration(matches) or any(_is_padded(match["index"]) for match in matches)


def _count_distinct_names(matches: Sequence[re.Match[str]]) -> int:
    """Count the distinct names, ignoring a plural `s`, so that `1 finger` and `2 fingers` count as one name."""
    return len({get_comparison_key(match["name"]).removesuffix("s") for match in matches})


def _match_prefixes(labels: Sequence[str]) -> list[re.Match[str] | None]:
    return [None if WORDNET_ID.match(label) else INDEX_PREFIX.fullmatch(label) for label in labels]


def _classify_prefixes(candidates: Sequence[re.Match[str] | None]) -> Literal["index", "name", "ambiguous"]:
    """Classify leading numbers as indices or parts of the names. `candidates` has None for a label with no number."""
    matches = [match for match in candidates if match]
    if 2 * len(matches) <= len(candidates) or len({match["stem"].casefold() for match in matches}) > 1:
        return "name"
    if any(_is_padded(match["index"]) for match in matches) or len(matches[0]["stem"]) > 1:
        return "index"
    # In `0.5 litre` and `1-2 years`, the separator is inside a number or a range.
    continues_number = all(match["name"][0].isdecimal() and " " not in match["separator"] for match in matches)
    # Only these separators can join a quantity to its noun. In `12. cat` and `12 - cat`, the number is not a quantity.
    may_be_quantities = all(match["separator"] in ("", " ", "_", "-") and not match["stem"] for match in matches)
    keys = [get_comparison_key(match["name"]) for match in matches]
    has_units = may_be_quantities and 2 * sum(bool(UNIT.match(key)) for key in keys) > len(keys)
    if continues_number or has_units or _count_distinct_names(matches) == 1:
        return "name"
    if _is_enumeration(matches):
        # The numbers may be quantities if the nouns agree with them, as in `1 apple, 2 pears, 3 plums`.
        plurals_agree = [bool(PLURAL.match(key)) for key in keys] == [match["index"] != "1" for match in matches]
        return "ambiguous" if may_be_quantities and plurals_agree and len(matches) > 2 else "index"
    # Non-consecutive numbers can be the indices of a subset of a larger class list. In `747 jet`, `A320-neo` and
    # `2012_Acura`, however, the number is part of the name.
    if (
        len(candidates) == len({match["index"] for match in matches}) == _count_distinct_names(matches)
        and all(match["separator"].strip() and not match["stem"] for match in matches)
        and not all(int(match["index"]) in YEARS for match in matches)
    ):
        return "ambiguous" if may_be_quantities and len(matches) < MIN_SPARSE_INDEX_COUNT else "index"
    return "name"


def _remove_index_prefixes(labels: Sequence[str], assume_indices: bool) -> list[str]:
    kind = _classify_prefixes(matches := _match_prefixes(labels))
    is_index = kind == "index" or (kind == "ambiguous" and assume_indices)
    return [match["name"] if match and is_index else label for label, match in zip(labels, matches, strict=True)]


def _remove_index_suffixes(labels: Sequence[str]) -> list[str]:
    matches = [match for label in labels if (match := INDEX_SUFFIX.fullmatch(label))]
    is_index = len(labels) == len(matches) == _count_distinct_names(matches) and _has_indices(matches)
    return [match["name"] for match in matches] if is_index else list(labels)


def _split_camel_case(name: str) -> str:
    words = []
    for word in name.split(" "):
        pattern = "".join("A" if letter.isupper() else "a" if letter.islower() else "." for letter in word)
        starts = [] if SURNAME.fullmatch(word) else [match.start() for match in CAMEL_CASE_BOUNDARY.finditer(pattern)]
        starts = [0, *(start for start in starts if not word.endswith("Mc", 0, start))]
        words += [word[start:end] for start, end in zip(starts, [*starts[1:], len(word)], strict=True)]
    return " ".join(words)


def _resolve_wordnet_ids(labels: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return `names`, substituting ImageNet's class name if a label is only a WordNet id or its name is duplicated.

    For example, two WordNet ids are named `crane`, and become `crane bird` and `construction crane`.
    """
    name_counts = Counter(map(get_comparison_key, names))
    return [
        (_get_imagenet_name(label) or name) if name == label or name_counts[get_comparison_key(name)] > 1 else name
        for label, name in zip(labels, names, strict=True)
    ]


def _get_imagenet_name(label: str) -> str | None:
    match = WORDNET_ID.search(label)
    return _load_imagenet_names().get(match[0]) if match else None


@cache
def _load_imagenet_names() -> dict[str, str]:
    return read_mapping(Path(str(files("tta_cards") / "imagenet_classes.yaml")), "class names file")
