import pytest
from pydantic import BaseModel

from tta_bench import UsageError
from tta_bench.documents import MAX_REPORTED_PROBLEM_COUNT, read_mapping, validate_values


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"a: \x1b", r"control character U\+001B at byte offset 3"), ("a: crème".encode("cp1252"), "is not UTF-8")],
)
def test_control_character_and_invalid_encoding_have_separate_messages(tmp_path, content, message):
    (path := tmp_path / "run.yaml").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_mapping(path, "configuration")


@pytest.mark.parametrize(("omitted_count", "message"), [(1, r"1 more problem\.$"), (2, r"2 more problems\.$")])
def test_omitted_problem_count_is_pluralized(omitted_count, message):
    class Schema(BaseModel):
        seeds: list[int]

    with pytest.raises(UsageError, match=message):
        validate_values(Schema, {"seeds": ["x"] * (MAX_REPORTED_PROBLEM_COUNT + omitted_count)}, "Settings")
