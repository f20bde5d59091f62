import csv
import shutil

import pytest
import safetensors.torch
import torch
from helpers import CLASS_NAMES, read_predictions, write_image

import tta_bench
from tta_bench import Checkpoint, Method, UsageError

PROMPT_TUNING_METHOD = "b2tpt:vision_length=0,text_dim=8,population=4,iterations=2,batch_size=9"


@pytest.fixture
def predict(tiny_vit, dataset_directory):
    def call_predict(method="zeroshot", images=dataset_directory, classes=CLASS_NAMES, **settings):
        return tta_bench.predict(images, classes, method, **{"backbone": tiny_vit, "progress": False} | settings)

    return call_predict


@pytest.mark.parametrize("method", ["zeroshot", "tpt:views=4", PROMPT_TUNING_METHOD])
def test_predict_matches_predictions_of_evaluate(predict, run, tmp_path, method):
    rows = read_predictions(tmp_path / "out", run(method, out=tmp_path / "out", seeds=2)[0])
    expected = sorted((row["id"], CLASS_NAMES[int(row["prediction"])], float(row["confidence"])) for row in rows)
    assert predict(method, seed=2) == expected


def test_command_writes_csv_with_formulas_escaped(cli, tiny_vit, tmp_path):
    for index, name in enumerate(["=1.png", "deep/er/b,c.JPG", "._0.png", "__MACOSX/a.png"]):
        write_image(tmp_path / "photos" / name, index)
    (tmp_path / "photos" / "Thumbs.db").write_text("")
    (tmp_path / "names.txt").write_bytes("\ufeff=big_cat \r\n\r\n  +sea,lion\r\n".encode())
    command = ["predict", "photos", "--classes", "names.txt", "--backbone", tiny_vit]
    assert cli(*command, "--output", "new/out.csv").exit_code == 0
    text = (tmp_path / "new" / "out.csv").read_text()
    header, *rows = csv.reader(text.splitlines())
    assert header == ["path", "class", "confidence"]
    assert [path for path, _, _ in rows] == ["./=1.png", "deep/er/b,c.JPG"]
    assert {class_name for _, class_name, _ in rows} <= {"'=big_cat", "'+sea,lion"}
    assert cli(*command).stdout == text
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["out.csv"]
    assert "--force" in cli(*command, "--output", "new/out.csv").stderr
    assert cli(*command, "--output", "new/out.csv", "--force").exit_code == 0


def test_saved_prompt_reproduces_tuned_predictions(predict, tmp_path):
    prompt_path = tmp_path / "prompt.safetensors"
    tuned_predictions = predict(PROMPT_TUNING_METHOD, save_prompt=prompt_path)
    assert [prediction.confidence for prediction in tuned_predictions] != pytest.approx(
        [prediction.confidence for prediction in predict()], abs=1e-3
    )
    for classes in (CLASS_NAMES, CLASS_NAMES[::-1]):
        loaded_predictions = predict(classes=classes, prompts=prompt_path)
        assert [prediction.name for prediction in loaded_predictions] == [
            prediction.name for prediction in tuned_predictions
        ]
        assert [prediction.confidence for prediction in loaded_predictions] == pytest.approx(
            [prediction.confidence for prediction in tuned_predictions], abs=1e-5
        )


def test_saved_prompt_is_unsupervised_and_scored_only_on_unseen_images(predict, run, dataset_directory, tmp_path):
    shutil.copytree(dataset_directory / "cat", tmp_path / "tuning_images")
    predict(
        PROMPT_TUNING_METHOD, tmp_path / "tuning_images", save_prompt=(prompt_path := tmp_path / "prompt.safetensors")
    )
    with pytest.raises(UsageError, match="3 of these 9 images"):
        run("zeroshot", prompts=prompt_path)
    (result,) = run("zeroshot", prompts=prompt_path, skip_trained=True)
    assert (result.n, result.supervision) == (6, None)


def test_prompt_tuned_from_supervised_checkpoint_stays_supervised(predict, get_tiny_checkpoint, tmp_path):
    predict(
        PROMPT_TUNING_METHOD,
        prompts=get_tiny_checkpoint("coop"),
        save_prompt=(prompt_path := tmp_path / "prompt.safetensors"),
    )
    assert Checkpoint(prompt_path).supervision == "1-shot digits"
    assert {*Checkpoint(get_tiny_checkpoint("coop")).record.images} < {*Checkpoint(prompt_path).tuning.images}


def test_incompatible_or_damaged_saved_prompt_is_rejected(predict, tiny_resnet, tmp_path):
    predict(PROMPT_TUNING_METHOD, save_prompt=(prompt_path := tmp_path / "prompt.safetensors"))
    with pytest.raises(UsageError, match="not tuned for dog"):
        predict(classes=["Cat", "dog"], prompts=prompt_path)
    with pytest.raises(UsageError, match="other weights"):
        predict(prompts=prompt_path, backbone=tiny_resnet)
    with pytest.raises(UsageError, match="-m zeroshot --prompts"):
        predict({"name": "coop", "checkpoint": prompt_path})
    with safetensors.safe_open(prompt_path, "pt") as file:
        safetensors.torch.save_file(
            {"prompt": torch.zeros(1, 128)}, tmp_path / "truncated.safetensors", file.metadata()
        )
    with pytest.raises(UsageError, match="damaged"):
        predict(prompts=tmp_path / "truncated.safetensors")


@pytest.mark.parametrize("line", ["# my classes", "sep=,", '"cat"', "cat,", "3\tcat", "```"])
def test_invalid_line_in_classes_file_is_rejected(predict, tmp_path, line):
    (tmp_path / "names.txt").write_text(f"dog\n\n{line}\nfox\n")
    with pytest.raises(UsageError, match="line 3"):
        predict(classes=tmp_path / "names.txt")


class InterruptedMethod(Method):
    protocol, batch_size = "online", 3
    batch_sizes: list  # Set by the test.

    def predict(self, batch):
        self.batch_sizes.append(len(batch))
        if len(self.batch_sizes) == 2:
            raise KeyboardInterrupt
        return self.model.logits(batch.images, self.task.texts)

    def state(self):
        return {}


def test_interrupted_prediction_resumes(predict, tmp_path):
    InterruptedMethod.batch_sizes, settings = [], {"output": tmp_path / "out.csv", "save_every": 0}
    with pytest.raises(KeyboardInterrupt):
        predict(InterruptedMethod, **settings)
    assert not settings["output"].exists()
    assert predict(InterruptedMethod, **settings) == predict()
    assert len(InterruptedMethod.batch_sizes) == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes": ["cat"]}, "at least two"),
        ({"classes": ["Sea lion", "sea_lion"]}, "normalized names differ"),
        ({"classes": "absent.txt"}, "Cannot read the classes file"),
        ({"classes": "names.xlsx"}, "one name per line"),
        ({"images": "absent"}, "Cannot list the images in absent"),
        ({"images": "empty"}, "no images in empty"),
        ({"output": "names.txt"}, r"ends in \.csv"),
        ({"save_prompt": "p.pt"}, r"ends in \.safetensors"),
        ({"save_prompt": "p.safetensors"}, "keeps no tuned prompt"),
        ({"save_prompt": "p.safetensors", "method": "b2tpt"}, "vision_length=0"),
        ({"save_prompt": "p.safetensors", "method": "b2tpt-plus"}, "Use more than 64"),
        ({"classes": [1, 2]}, "classes.0=1"),
        ({"limit": 3}, "Unknown option 'limit'"),
    ],
)
def test_invalid_input_is_rejected(predict, monkeypatch, tmp_path, settings, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    with pytest.raises(UsageError, match=message):
        predict(**settings)
