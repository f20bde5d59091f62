"""Recognizing the names of splits, in directories and in a CSV's split column."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from .class_names import normalize_class_name

Role = Literal["train", "validation", "test"]

ROLE_BY_WORD: dict[str, Role] = {
    **dict.fromkeys(("train", "training", "trainval", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "evaluation"), "validation"),
    **dict.fromkeys(("test", "testing", "tst", "holdout"), "test"),
}
GENERIC_SUFFIX = re.compile(r"(dataset|set|data|split|images?|imgs?)$")


class SplitName(NamedTuple):
    role: Role
    qualifier: str


def parse_split_name(name: str) -> SplitName | None:
    """Parse `name` into a split role and the remaining words, or return None if `name` contains no split word.

    For example, `seg_train2017` gives ("train", "seg").
    """
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", normalize_class_name(name))
    words = [
        stem for word in re.findall(r"[^\W\d_]+", spaced_name.casefold()) if (stem := GENERIC_SUFFIX.sub("", word))
    ]
    role = next((ROLE_BY_WORD[word] for word in words if word in ROLE_BY_WORD), None)
    return SplitName(role, " ".join(word for word in words if word not in ROLE_BY_WORD)) if role else None


def parse_split_role(name: str) -> Role | None:
    return split_name.role if (split_name := parse_split_name(name)) else None


def find_split_names(names: Sequence[str]) -> list[str]:
    """Return the `names` that equal another name except for the split word, such as `seg_train` and `seg_test`.

    `bullet_train` and `test_tube` are not returned, because their remaining words differ.
    """
    names_by_qualifier = defaultdict(list)
    for name in names:
        if split_name := parse_split_name(name):
            names_by_qualifier[split_name.qualifier].append(name)
    return [name for group in names_by_qualifier.values() if len(group) > 1 for name in group]
