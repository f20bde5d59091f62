"""The manual and `tta-bench list methods NAME` print the descriptions of the options."""

from importlib.metadata import distribution

import pytest

from tta_bench import MethodConfig

ENTRY_POINTS = distribution("tta-bench").entry_points.select(group="tta_bench.methods")


@pytest.mark.parametrize("name", sorted(ENTRY_POINTS.names))
def test_every_option_has_a_description(name):
    method_class = ENTRY_POINTS[name].load()
    for config_class in (method_class.Config, getattr(method_class, "TrainConfig", MethodConfig)):
        assert [option for option, field in config_class.model_fields.items() if not field.description] == []
