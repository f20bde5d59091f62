import pytest

from tta_bench import Backbone, UsageError


def test_reusing_a_result_with_a_trained_checkpoint_loads_no_weights(run, dataset_directory, tmp_path, monkeypatch):
    path = tmp_path / "coop.safetensors"
    training = {"method": "coop:epochs=1", "dataset": dataset_directory, "shots": 1, "output": path}
    settings = {"train": training, "skip_trained": True, "out": tmp_path / "out"}
    results = run(f"coop:checkpoint={path}", **settings)
    monkeypatch.setattr(Backbone, "create_backend", lambda *arguments: pytest.fail("The weights were loaded."))
    assert run(f"coop:checkpoint={path}", **settings) == results


def test_configuration_retrains_a_damaged_checkpoint(run, dataset_directory, tmp_path):
    path = tmp_path / "coop.safetensors"
    training = {"method": "coop:epochs=1", "dataset": dataset_directory, "shots": 1, "output": path}
    run(f"coop:checkpoint={path}", train=training, skip_trained=True)
    content = path.read_bytes()
    path.write_bytes(content[:-4096] + bytes(4096))
    run(f"coop:checkpoint={path}", train=training, skip_trained=True)
    assert path.read_bytes() == content
    assert len(list(tmp_path.glob("coop.safetensors.damaged-*"))) == 1


PLUGIN = """
import os
from tta_baselines.coop import CoOp

class Scaled(CoOp):
    @classmethod
    def train(cls, config, model, task, shots):
        return {"ctx": float(os.environ["SCALE"]) * super().train(config, model, task, shots)["ctx"]}
"""


def test_checkpoint_is_not_reused_after_a_training_input_changed(run, dataset_directory, tmp_path, monkeypatch):
    (tmp_path / "scaled.py").write_text(PLUGIN)
    path = tmp_path / "coop.safetensors"
    training = {
        "method": f"{tmp_path}/scaled.py:Scaled:epochs=1",
        "dataset": dataset_directory,
        "shots": 1,
        "output": path,
    }
    monkeypatch.setenv("SCALE", "1")
    for _ in range(2):
        run(f"coop:checkpoint={path}", train=training, skip_trained=True)
    monkeypatch.setenv("SCALE", "2")
    with pytest.raises(UsageError, match="environment variable SCALE has changed"):
        run(f"coop:checkpoint={path}", train=training, skip_trained=True)
