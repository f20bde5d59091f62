"""Planning loads no weights, and a run constructs its method once."""

import logging

import pytest

from tta_bench import Backbone, Method, UsageError


class LogsConstruction(Method):
    def __init__(self, config, model, task):
        super().__init__(config, model, task)
        logging.getLogger(__name__).warning("constructed with seed %d", task.seed)

    def predict(self, batch):
        return self.model.logits(batch.images, self.task.texts)


class RejectsTask(LogsConstruction):
    def __init__(self, config, model, task):
        raise UsageError("The task is not supported.")


def test_method_is_constructed_once_per_run(run, caplog):
    run(LogsConstruction, seeds=[0, 1])
    messages = [record.message for record in caplog.records if record.name == __name__]
    assert messages == ["constructed with seed 0", "constructed with seed 1"]


@pytest.mark.parametrize("methods", [[RejectsTask, "zeroshot"], ["zeroshot", RejectsTask]])
def test_constructor_error_stops_the_command_before_any_result(run, methods, tmp_path):
    with pytest.raises(UsageError, match="RejectsTask: The task is not supported"):
        run(methods, out=tmp_path / "out")
    assert not list(tmp_path.glob("out/*"))


def test_reusing_stored_results_loads_no_weights(run, tmp_path, monkeypatch):
    results = run(["zeroshot", "tda"], out=tmp_path / "out")
    monkeypatch.setattr(Backbone, "create_backend", lambda *arguments: pytest.fail("The weights were loaded."))
    assert run(["zeroshot", "tda"], out=tmp_path / "out") == results
