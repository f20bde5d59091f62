"""Limits on documents, sweeps and error messages, and YAML merge keys."""

import json
import pickle
import traceback

import pytest
import yaml
from pydantic import create_model

from tta_bench import RunsFailed, UsageError, documents
from tta_bench.config.loading import load_settings
from tta_bench.config.settings import Settings
from tta_bench.documents import read_mapping, validate_values
from tta_bench.errors import format_truncated_list, format_unknown_name


@pytest.fixture
def read_document(tmp_path):
    def read_text(text, suffix=".yaml"):
        (path := tmp_path / f"document{suffix}").write_text(text, "utf-8")
        return read_mapping(path, "file")

    return read_text


def chain_aliases(first_value, template, level_count):
    lines = [f"k{level}: &k{level} " + template.replace("@", f"*k{level - 1}") for level in range(1, level_count)]
    return "\n".join([f"k0: &k0 {first_value}", *lines])


OVERSIZED_DOCUMENTS = {
    "sequence aliases": (chain_aliases("[x]", "[@, @, @]", 40), ".yaml", "1,000,000 values"),
    "merge aliases": (chain_aliases("{a: b}", "{<<: [@, @]}", 40), ".yaml", "1,000,000 values"),
    "scalar aliases": (chain_aliases("x" * 100_000, "[@, @]", 13), ".yaml", "128,000,000 characters"),
    "alias depth": (chain_aliases("x", "[@]", 200), ".yaml", "100 levels"),
    "recursive sequence": ("a: &a [*a]", ".yaml", "recursive alias"),
    "recursive merge": ("a: &a {b: {<<: *a}}", ".yaml", "recursive alias"),
    "flow depth": ("a: " + "[" * 200_000 + "]" * 200_000, ".yaml", "100 levels|nesting depth"),
    "block depth": ("a:\n" + "- " * 200_000 + "x", ".yaml", "100 levels"),
    "JSON depth": ('{"a": ' + "[" * 100 + "]" * 100 + "}", ".json", "100 levels"),
    "JSON stack overflow": ('{"a": ' + "[" * 10**6 + "]" * 10**6 + "}", ".json", "100 levels"),
    "JSON values": ('{"a": [' + "0," * 10**7 + "0]}", ".json", "10,000,000 values"),
}


@pytest.mark.parametrize("name", OVERSIZED_DOCUMENTS)
def test_document_over_a_limit_is_rejected(read_document, name):
    text, suffix, message = OVERSIZED_DOCUMENTS[name]
    with pytest.raises(UsageError, match=message):
        read_document(text, suffix)


@pytest.mark.parametrize("suffix", [".yaml", ".json"])
def test_document_at_the_limits_is_read(read_document, monkeypatch, suffix):
    text = '{"a": ' + "[" * 99 + "]" * 99 + "}"
    monkeypatch.setattr(documents, "MAX_DOCUMENT_BYTES", len(text))
    assert read_document(text, suffix) == json.loads(text)
    with pytest.raises(UsageError, match="larger than the limit"):
        read_document(text + " ", suffix)


@pytest.mark.parametrize(
    "mapping",
    ["{<<: *one, a: own}", "{a: own, <<: *one}", "{<<: [*one, *two]}", "{<<: [*two, *one]}", "{<<: {<<: *two, c: x}}",
     "{'<<': *one}"],
)  # fmt: skip
def test_merge_keys_have_standard_precedence(read_document, mapping):
    text = f"one: &one {{a: first, b: first}}\ntwo: &two {{b: second, c: second}}\nmerged: {mapping}"
    assert read_document(text) == yaml.safe_load(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [("a: {<<: text}", "`<<`.*mappings"), ("{<<: {a: b}, c: d, c: e}", "appears 2 times"), ("a: {[b]: c}", "a key")],
)
def test_invalid_mapping_is_rejected(read_document, text, message):
    with pytest.raises(UsageError, match=message):
        read_document(text)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sweep": {"subset_seed": range(101), "alpha": range(100)}}, "10,100 combinations"),
        ({"sweep": {"alpha": range(6000)}, "also": [{"limit": 5}]}, "12,000 combinations"),
        ({"also": [{"sweep": {"alpha": range(4000)}}] * 3}, "12,001 combinations"),
        ({"sweep": {f"option{index}": [0, 1] for index in range(20_000)}}, "limit is 10,000"),
        ({"sweep": {"subset_seed": range(10_000)}, "datasets": ["x" * 10**6]}, "50,000,000 characters"),
        ({"also": [{"also": [{"limit": 5}]}]}, "cannot contain `also`"),
    ],
)
def test_oversized_sweep_is_rejected(tmp_path, settings, message):
    (path := tmp_path / "config.json").write_text(json.dumps({"methods": "tda"} | settings, default=list), "utf-8")
    with pytest.raises(UsageError, match=message):
        load_settings(path, {})


def test_sweep_at_the_limit_is_deduplicated_without_pairwise_comparisons(monkeypatch):
    comparisons, are_equal = [], Settings.__eq__
    monkeypatch.setattr(Settings, "__eq__", lambda *pair: comparisons.append(1) or are_equal(*pair))
    expanded_settings = load_settings(
        None, {"methods": "tda", "sweep": {"subset_seed": [*range(99), "7"], "beta": range(100)}}
    )
    assert [settings.subset_seed for settings in expanded_settings] == list(range(99))
    assert len(comparisons) == 1


def test_validation_error_and_its_traceback_are_short():
    with pytest.raises(UsageError, match=r"seeds\.0='x+.*And 995 more problems") as exception_info:
        validate_values(create_model("Schema", seeds=list[int]), {"seeds": ["x" * 1000] * 1000}, "Settings")
    assert len("".join(traceback.format_exception(exception_info.value))) < 3000


def test_truncated_error_message_keeps_cause_and_hint():
    error = UsageError(f"Cause: {'x' * 10**5}. Hint.")
    assert len(str(error)) <= 2000
    assert str(error).startswith("Cause: ")
    assert str(error).endswith(". Hint.")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_message_helpers_limit_item_count_and_length():
    message = format_unknown_name("class", "class12x", [f"class{index}" for index in range(20_000)])
    assert "Did you mean class12 " in message
    assert message.endswith("class49, and 19950 more.")
    assert len(format_unknown_name("class", "x" * 10**5, ["cat"])) < 400
    assert len(format_truncated_list(["x" * 10**5] * 100)) < 2000
    failure = RunsFailed([("run", ValueError("x" * 10**4))] * 1000, [])
    assert str(failure).endswith("and 995 more")
    assert max(len(str(failure)), len(repr(failure))) < 2000
    assert len(failure.failures) == 1000
