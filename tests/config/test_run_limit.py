"""The limit on a command's run count, and the deduplication of method specs."""

import pytest

import tta_bench
from tta_bench import UsageError
from tta_bench.config.method_spec import MethodSpec, parse_methods


@pytest.mark.parametrize("command", [tta_bench.dry_run, tta_bench.evaluate])
def test_too_many_runs_are_rejected_before_datasets_are_opened(command, tmp_path):
    sweep = {"population": range(4, 104)}
    with pytest.raises(UsageError, match=r"101,000 runs .* > 100,000"):
        command(["zeroshot", "b2tpt"], ["absent-a", "absent-b"], sweep=sweep, seeds=range(500), out=tmp_path)
    with pytest.raises(UsageError, match="Run limit exceeded"):
        command("zeroshot", seeds=range(10**12), out=tmp_path)


def test_spec_deduplication_compares_only_specs_with_equal_repr(monkeypatch):
    comparisons, are_equal = [], MethodSpec.__eq__
    monkeypatch.setattr(MethodSpec, "__eq__", lambda a, b: comparisons.append(a) or are_equal(a, b))
    specs = parse_methods(["b2tpt", "b2tpt:population=7", "zeroshot"], {"population": range(4, 104)})
    assert [spec.config.population for spec in specs[:-1]] == list(range(4, 104))
    assert len(comparisons) == 1
