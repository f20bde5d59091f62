"""A built-in class's outputs change only with its `version`."""

import pytest
import torch
from golden import GOLDEN_FILE, compute_logits, compute_proposals
from safetensors.torch import load_file, save_file

from tta_baselines import onzeta, tda
from tta_bench import Method, Optimizer
from tta_bench.registry import METHODS, OPTIMIZERS

# Rounding depends on the processor and the thread count. The observed differences are about 5% of this tolerance.
TOLERANCE = {"atol": 1e-3, "rtol": 1e-4}
# OnZeta's updates amplify rounding errors, which exceed the tolerance after about 30 images. Only the logits of the
# first images are compared.
COMPARED_ROWS = {"onzeta": slice(20)}


@pytest.fixture
def check_golden(request):
    def assert_matches_golden(name, version, actual):
        key, golden_outputs = f"{name}/{version}", load_file(GOLDEN_FILE)
        if key not in golden_outputs and request.config.getoption("--record-golden"):
            golden_outputs = {
                other_key: values.clone()
                for other_key, values in golden_outputs.items()
                if not other_key.startswith(f"{name}/")
            }
            save_file(golden_outputs := golden_outputs | {key: actual.contiguous()}, GOLDEN_FILE)
        assert key in golden_outputs, f"{name} has no golden output for version {version}. Run with --record-golden."
        message = f"The output of {name} has changed. Increment its `version`, then run with --record-golden.\n{{}}"
        rows = COMPARED_ROWS.get(name, slice(None))
        torch.testing.assert_close(actual[rows], golden_outputs[key][rows], msg=message.format, **TOLERANCE)

    return assert_matches_golden


@pytest.mark.parametrize("name", METHODS.names())
def test_method_matches_golden_logits(name, get_small_options, check_golden):
    cls = METHODS.load(name, Method)
    check_golden(name, vars(cls)["version"], compute_logits(cls, get_small_options(cls)))


@pytest.mark.parametrize("name", OPTIMIZERS.names())
def test_optimizer_matches_golden_proposals(name, check_golden):
    cls = OPTIMIZERS.load(name, Optimizer)
    check_golden(name, vars(cls)["version"], compute_proposals(cls))


def test_golden_check_fails_if_output_changes_without_version_increment(get_small_options, check_golden, monkeypatch):
    monkeypatch.setattr(tda, "PLAUSIBLE_PROBABILITY", 0.3)
    with pytest.raises(AssertionError, match="Increment its `version`"):
        check_golden("tda", tda.TDA.version, compute_logits(tda.TDA, get_small_options(tda.TDA)))


@pytest.mark.parametrize("option", onzeta.OnZetaConfig.model_fields)
def test_compared_onzeta_logits_detect_one_percent_change_of_each_option(option, check_golden):
    options = {option: 0.99 * getattr(onzeta.OnZetaConfig(), option)}
    with pytest.raises(AssertionError, match="Increment its `version`"):
        check_golden("onzeta", onzeta.OnZeta.version, compute_logits(onzeta.OnZeta, options))
