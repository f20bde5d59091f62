"""Concurrent writers of one output, and the encoding of standard output."""

import csv
import io
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import CLASS_NAMES, write_image

import tta_bench
from tta_bench import Checkpoint, Method, TrainableMethod, UsageError, locks
from tta_bench.runs.outputs import reserve_outputs

PROMPT_TUNING_METHOD = "b2tpt:vision_length=0,text_dim=8,population=4,iterations=2,batch_size=9"
callbacks = []


class CallbackMethod(Method):
    def predict(self, batch):
        while callbacks:
            callbacks.pop()()
        return self.model.logits(batch.images, self.task.texts)


class TrainingCallbackMethod(CallbackMethod, TrainableMethod):
    @classmethod
    def train(cls, config, model, task, shots):
        while callbacks:
            callbacks.pop()()
        return {"weight": torch.ones(2)}


@pytest.fixture(autouse=True)
def short_heartbeat(monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.05)
    callbacks.clear()


@pytest.fixture
def predict(tiny_vit, dataset_directory):
    return lambda method, **settings: tta_bench.predict(
        dataset_directory, CLASS_NAMES, method, backbone=tiny_vit, **settings
    )


@pytest.fixture
def train(tiny_vit):
    return lambda method, output, **settings: tta_bench.train(
        method, "digits", output, shots=1, backbone=tiny_vit, **settings
    )


def assert_rejected_in_thread(function, *arguments, **settings):
    with ThreadPoolExecutor() as executor, pytest.raises(UsageError, match="Another process is writing"):
        executor.submit(function, *arguments, **settings).result()


@pytest.mark.parametrize(("second_method", "force"), [(CallbackMethod, False), ("zeroshot", False), ("tda", True)])
def test_concurrent_predict_with_same_output_is_rejected(predict, tmp_path, second_method, force):
    output = tmp_path / "new" / "out.csv"
    callbacks.append(lambda: assert_rejected_in_thread(predict, second_method, output=output, force=force))
    predict(CallbackMethod, output=output)
    _header, *rows = output.read_bytes().splitlines()
    assert len(rows) == 9
    assert list(output.parent.iterdir()) == [output]


def test_symlink_to_locked_prompt_path_is_rejected(predict, tmp_path):
    (tmp_path / "link.safetensors").symlink_to(target := tmp_path / "prompt.safetensors")
    with reserve_outputs({"--save-prompt": target}, force=False):
        assert_rejected_in_thread(
            predict, PROMPT_TUNING_METHOD, output=tmp_path / "out.csv", save_prompt=tmp_path / "link.safetensors"
        )
    assert not list(tmp_path.glob(".*.lease"))


def test_concurrent_training_with_same_output_is_rejected(train, tmp_path):
    output = tmp_path / "out.safetensors"
    callbacks.append(lambda: assert_rejected_in_thread(train, "coop:epochs=1", output, force=True))
    train(TrainingCallbackMethod, output)
    assert Checkpoint(output).record.training.method == "TrainingCallbackMethod"


def test_file_created_during_predict_is_not_overwritten(predict, tmp_path):
    (tmp_path / "out.1.csv").write_bytes(b"older")
    callbacks.append(lambda: (tmp_path / "out.csv").write_bytes(b"unrelated"))
    with pytest.raises(UsageError, match=r"The output is in .*out\.2\.csv"):
        predict(CallbackMethod, output=tmp_path / "out.csv")
    assert [(tmp_path / name).read_bytes() for name in ("out.csv", "out.1.csv")] == [b"unrelated", b"older"]
    callbacks.append(lambda: (tmp_path / "forced.csv").write_bytes(b"unrelated"))
    predict(CallbackMethod, output=tmp_path / "forced.csv", force=True)
    assert (tmp_path / "forced.csv").read_bytes() == (tmp_path / "out.2.csv").read_bytes()


def test_file_created_during_training_is_not_overwritten(train, tmp_path):
    output = tmp_path / "out.safetensors"
    callbacks.append(lambda: output.write_bytes(b"unrelated"))
    with pytest.raises(UsageError, match="was created while"):
        train(TrainingCallbackMethod, output)
    assert output.read_bytes() == b"unrelated"
    assert Checkpoint(tmp_path / "out.1.safetensors").record.training.shots == 1


class Terminal(io.BytesIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("encoding", ["cp1252", "ascii", "cp437", "cp932"])
def test_redirected_output_is_utf8_under_legacy_code_page(cli, monkeypatch, tiny_vit, tmp_path, encoding):
    write_image(tmp_path / "photos" / "Ł한.png", 0)
    (tmp_path / "names.txt").write_text("kočka\n고양이\n", "utf-8")
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), encoding))
    assert cli("predict", "photos", "--classes", "names.txt", "--backbone", tiny_vit).exit_code == 0
    _, (path, class_name, _) = csv.reader(stream.buffer.getvalue().decode("utf-8").splitlines())
    assert path == "Ł한.png"
    assert class_name in ("kočka", "고양이")


def test_legacy_terminal_keeps_encoding_and_escapes_unencodable_characters(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(Terminal(), "cp932"))
    assert cli("list", "methods").exit_code == 0
    assert rb"B\xb2TPT" in stream.buffer.getvalue()
