"""CoOp and CoCoOp: their checkpoints, their training, and the exclusion of training images from evaluation."""

import json
import shutil
from itertools import count

import naive
import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import CLASS_NAMES, build, make_batch, randn, read_predictions, write_image
from torch.nn.functional import cross_entropy, normalize

import tta_bench
from b2tpt.method import B2TPT
from tta_baselines.cocoop import CoCoOp
from tta_baselines.coop import CoOp
from tta_bench import Checkpoint, ClassTexts, Shots, Task, UsageError, Views
from tta_bench.data.selection import compute_file_digest
from tta_bench.hashing import content_digest
from tta_bench.model.queries import Queries
from tta_bench.model.restriction import create_restricted_model
from tta_bench.prompts.tokenizer import CLIP_TOKENIZER

META_NET_SHAPES = {"linear1.weight": (2, 32), "linear1.bias": (2,), "linear2.weight": (128, 2), "linear2.bias": (128,)}
META_NET_TENSORS = {f"meta_net.{name}": 0.1 * randn(*shape, seed=1).abs() for name, shape in META_NET_SHAPES.items()}


@pytest.fixture
def save_official_checkpoint(tmp_path, reference_model):
    """Return a function that saves CoOp's format: fp16 tensors, other classes' tokens, and a pickled scheduler."""
    counter = count()

    def save_checkpoint(context, use_zip_format=True, **tensors):
        parameter = torch.nn.Parameter(context.clone())
        optimizer = torch.optim.SGD([parameter], 0.002, momentum=0.9)
        parameter.grad = torch.ones_like(parameter)
        optimizer.step()
        prefix = reference_model.token_embedding.weight[CLIP_TOKENIZER.start_tokens[0]].expand(7, 1, -1)
        state = {"ctx": context, "token_prefix": prefix, "token_suffix": randn(7, 72, 128), **tensors}
        content = {
            "state_dict": {name: tensor.half() for name, tensor in state.items()},
            "epoch": 50,
            "optimizer": optimizer.state_dict(),
            "scheduler": {"successor": torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 50.0)},
        }
        torch.save(
            content, path := tmp_path / f"model.pth.tar-{next(counter)}", _use_new_zipfile_serialization=use_zip_format
        )
        return path

    return save_checkpoint


@pytest.fixture
def train(tiny_vit, dataset_directory, tmp_path):
    counter = count()

    def train_checkpoint(method="coop:epochs=1", dataset=dataset_directory, **settings):
        defaults = {"output": tmp_path / f"{next(counter)}.safetensors", "shots": 2, "backbone": tiny_vit}
        return tta_bench.train(method, dataset, device="cpu", progress=False, **defaults | settings)

    return train_checkpoint


def compute_naive_logits(model, images, state):
    """Return reference logits, computed by encoding one padded sentence per image and class."""
    rows = []
    for image in images:
        context = state["ctx"].expand(3, -1, -1)
        if "meta_net.linear1.bias" in state:
            hidden_activations = (state["meta_net.linear1.weight"] @ image + state["meta_net.linear1.bias"]).relu()
            context = context + state["meta_net.linear2.weight"] @ hidden_activations + state["meta_net.linear2.bias"]
        sentences = [f"{'X ' * context.shape[1]}{name}." for name in CLASS_NAMES]
        text_embeddings = [
            naive.embed_sentences(model, [text], class_context)
            for text, class_context in zip(sentences, context, strict=True)
        ]
        rows.append(model.logit_scale.exp() * torch.cat(text_embeddings) @ image)
    return torch.stack(rows)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="Older PyTorch versions may read this format")
def test_error_for_legacy_checkpoint_format_mentions_pytorch_version(run, save_official_checkpoint):
    with pytest.raises(UsageError, match=r"before PyTorch 1\.6"):
        run([{"name": "coop", "checkpoint": save_official_checkpoint(randn(4, 128), use_zip_format=False)}])


@pytest.mark.parametrize(
    ("cls", "shape", "extra_tensors"),
    [(CoOp, (16, 128), {}), (CoOp, (3, 4, 128), {}), (CoCoOp, (4, 128), META_NET_TENSORS)],
)
def test_official_checkpoint_logits_match_naive_version(
    backend, reference_model, save_official_checkpoint, cls, shape, extra_tensors
):
    state, batch = {"ctx": 0.02 * randn(*shape), **extra_tensors}, make_batch([0, 1], Views())
    method = build(cls, backend, checkpoint=save_official_checkpoint(state["ctx"], **extra_tensors))
    rounded_state = {name: tensor.half().float() for name, tensor in state.items()}
    expected = compute_naive_logits(
        reference_model, normalize(reference_model.encode_image(batch.images.pixels)), rounded_state
    )
    torch.testing.assert_close(method.predict(batch), expected, atol=1e-4, rtol=0)


class FileWritingPayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shutil.copy, (__file__, str(self.path))


def test_loading_checkpoint_executes_no_code(run, tmp_path):
    torch.save(
        {"state_dict": {"ctx": randn(4, 128)}, "extra": FileWritingPayload(tmp_path / "ran")}, tmp_path / "a.pth"
    )
    with pytest.raises(UsageError, match=r"it would run shutil\.copy"):
        run(f"coop:checkpoint={tmp_path / 'a.pth'}")
    assert not (tmp_path / "ran").exists()


def test_invalid_checkpoint_is_rejected(run, save_official_checkpoint, get_tiny_checkpoint, tiny_resnet, tmp_path):
    context = randn(4, 128)
    (tmp_path / "cut.pth").write_bytes(save_official_checkpoint(context).read_bytes()[:-100])
    (tmp_path / "page.pth").write_text("<html>Quota exceeded</html>")
    for method, path, message in [
        ("coop", tmp_path / "nowhere.pth", "tta-bench train"),
        ("coop", tmp_path / "cut.pth", "Cannot read the checkpoint"),
        ("coop", tmp_path / "page.pth", "damaged, not a torch checkpoint"),
        (
            "coop",
            save_official_checkpoint(context, token_prefix=0.02 * randn(7, 1, 128)),
            "trained with another backbone",
        ),
        ("coop", save_official_checkpoint(randn(4, 64)), r"\[length, 128\]"),
        ("coop", save_official_checkpoint(context * torch.inf), "NaN or infinite"),
        ("coop", save_official_checkpoint(randn(5, 4, 128)), "own 5 classes"),
        ("coop", save_official_checkpoint(context, **META_NET_TENSORS), "is a CoCoOp checkpoint"),
        ("cocoop", save_official_checkpoint(context), "is a CoOp checkpoint"),
        (
            "cocoop",
            save_official_checkpoint(context, **META_NET_TENSORS | {"meta_net.linear1.bias": randn(9)}),
            r"linear1\.bias of shape \[2\]",
        ),
    ]:
        with pytest.raises(UsageError, match=message):
            run([{"name": method, "checkpoint": path}])
    with pytest.raises(UsageError, match=r"other weights \(tiny-vit"):
        run(f"coop:checkpoint={get_tiny_checkpoint('coop')}", backbone=tiny_resnet)


@pytest.mark.parametrize(
    ("cls", "options"),
    [(CoOp, {"context": 2}), (CoOp, {"context": "a_photo", "class_specific": True}), (CoCoOp, {"context": "a photo"})],
)
def test_training_matches_naive_loop(backend, reference_model, cls, options):
    class FixedShots(Shots):
        def __init__(self):
            self.report = lambda fraction, loss: None

        def __len__(self):
            return 4

        def batches(self, epoch, size):
            return [(make_batch([epoch, 9 + step], Views()).images, torch.tensor([step, 2])) for step in range(2)]

    def run_training(**overrides):
        torch.manual_seed(0)
        config, task = cls.TrainConfig(batch_size=2, lr=1e-4, **options), Task(CLASS_NAMES, None, 4, frozenset(), 0)
        return cls.train(
            config.model_copy(update=overrides),
            create_restricted_model(backend, "gradients", Queries()),
            task,
            FixedShots(),
        )

    with torch.random.fork_rng([]):
        initial_state, trained_state = run_training(epochs=0), run_training(epochs=3)
    if "photo" in str(options):
        word_vectors = reference_model.token_embedding(naive.clip.tokenize("a photo")[0, 1:3])
        assert torch.equal(initial_state["ctx"], word_vectors.expand_as(initial_state["ctx"]))
    state = {name: tensor.detach().clone().requires_grad_() for name, tensor in initial_state.items()}
    optimizer = torch.optim.SGD(state.values(), 1, momentum=0.9, weight_decay=5e-4)
    for epoch, optimizer.param_groups[0]["lr"] in enumerate([1e-5, 1e-4, 0.75e-4]):
        for images, labels in FixedShots().batches(epoch, 2):
            optimizer.zero_grad()
            embeddings = normalize(reference_model.encode_image(images.pixels))
            cross_entropy(compute_naive_logits(reference_model, embeddings, state), labels).backward()
            optimizer.step()
    assert (trained_state["ctx"] - initial_state["ctx"]).abs().max() > 1e-4
    torch.testing.assert_close(trained_state, state, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("method", ["coop", "cocoop"])
def test_train_command_is_deterministic_and_run_skips_training_images(
    cli, tiny_vit, dataset_directory, tmp_path, method
):
    shared_arguments = ["-d", dataset_directory, "--backbone", tiny_vit]
    train_command = ["train", "-m", f"{method}:epochs=2", "--shots", 2, "--output", "a.safetensors", *shared_arguments]
    assert cli(*train_command).exit_code == 0
    checkpoint_bytes = (tmp_path / "a.safetensors").read_bytes()
    assert "exists" in cli(*train_command).stderr
    assert cli(*train_command, "--force").exit_code == 0
    assert (tmp_path / "a.safetensors").read_bytes() == checkpoint_bytes

    run_command = ["run", "-m", "zeroshot", "-m", f"{method}:checkpoint=a.safetensors", *shared_arguments]
    exit_code, _, stderr = cli(*run_command)
    assert exit_code == 2
    assert "trained on 6 of these 9 images" in stderr
    table = cli(*run_command, "--skip-trained").stdout
    assert "(subset: 3 of 9 images)" in table
    assert table.count("(supervised: 2-shot animals)") == 1
    assert "2-shot animals,learned" in cli("leaderboard", "--format", "csv").stdout
    training_digests = Checkpoint(tmp_path / "a.safetensors").record.images
    for predictions in (tmp_path / "results").rglob("predictions.csv"):
        scored_ids = [line.split(",")[0] for line in predictions.read_text().splitlines()[1:]]
        assert (
            len({content_digest(dataset_directory / image_id) for image_id in scored_ids} - set(training_digests)) == 3
        )


@pytest.mark.parametrize("method", ["coop:checkpoint=", "tpt:views=2,prompts=", "b2tpt-fast:population=2,prompts="])
def test_evaluation_on_renamed_training_image_is_rejected(run, train, dataset_directory, tmp_path, method):
    checkpoint = train(shots=3)
    write_image(tmp_path / "other" / "a" / "new.png", 50)
    (tmp_path / "other" / "b").mkdir()
    shutil.copy(dataset_directory / "cat" / "0.png", tmp_path / "other" / "b" / "renamed.png")
    with pytest.raises(UsageError, match="trained on 1 of these 2"):
        run(f"{method}{checkpoint}", tmp_path / "other")
    with pytest.raises(UsageError, match="leaves none"):
        run(f"{method}{checkpoint}", skip_trained=True)


def test_swept_checkpoints_are_evaluated_on_same_images_and_marked_supervised(run, train):
    sweep = {"prompts": [train(shots=1, seed=seed) for seed in (0, 1)]}
    results = run("zeroshot", sweep=sweep, skip_trained=True)
    assert results[0].identity.content == results[1].identity.content
    results = run("zeroshot", sweep=sweep, skip_trained=True, limit=2)
    overview = tta_bench.leaderboard(results[0], run("zeroshot", "digits", limit=2), format="markdown").split("###")[1]
    _, table, note = overview.split("\n\n", 2)
    assert ["supervised" in row for row in table.splitlines()[2:]] == [False, True]
    assert note.startswith("No average")  # --skip-trained reduced one of the two subsets.


def test_shots_use_training_split_and_exclude_test_images(run, train, write_listed_dataset, tmp_path):
    dataset_settings = write_listed_dataset({image: image % 3 for image in range(3)})
    split = json.loads((tmp_path / "split.json").read_text())
    split["train"] = [[f"train{image}.png", image % 3, CLASS_NAMES[image % 3]] for image in range(9)]
    (tmp_path / "split.json").write_text(json.dumps(split))
    for image in range(9):
        write_image(tmp_path / "images" / f"train{image}.png", image)
    assert run(f"coop:checkpoint={train(dataset='listed', data_root=tmp_path)}", **dataset_settings)[0].n == 3
    with pytest.raises(UsageError, match=r"fewer than 3 training images of cat \(2\)"):
        train(dataset="listed", data_root=tmp_path, shots=3)


def test_each_epoch_has_new_crops_and_correct_labels(train, dataset_directory, monkeypatch):
    epochs = []

    def record_epochs(config, model, task, shots):
        labels = {compute_file_digest(sample): sample.label for sample in shots._subset.samples}
        assert sorted(labels.values()) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
        labels_by_digest = {shots._subset.image_digests[sample.id]: sample.label for sample in shots._subset.samples}
        for epoch in (0, 1):
            batches = list(shots.batches(epoch, 4))
            assert [len(images) for images, _ in batches] == [4, 4]
            for images, batch_labels in batches:
                assert batch_labels.tolist() == [labels_by_digest[key.split("/")[0]] for key in images.keys]
            epochs.append(torch.cat([images.pixels for images, _ in batches]))
        return {"ctx": randn(1, 128)}

    monkeypatch.setattr(CoOp, "train", record_epochs)
    train(shots=3)
    assert len(torch.cat(epochs).unique(dim=0)) == 16


def test_tpt_starts_from_learned_prompt(run, save_official_checkpoint, reference_model, tmp_path):
    word_vectors = reference_model.token_embedding(naive.clip.tokenize("a sketch of the")[0, 1:5])
    safetensors.torch.save_file({"ctx": word_vectors}, tmp_path / "words.safetensors")
    (learned_result,) = run("tpt:views=4", prompts=tmp_path / "words.safetensors", out=tmp_path)
    (template_result,) = run("tpt:views=4", template="a sketch of the {}.", out=tmp_path)
    assert read_predictions(tmp_path, learned_result) == read_predictions(tmp_path, template_result)
    assert (learned_result.supervision, template_result.supervision) == ("unrecorded data", None)
    safetensors.torch.save_file({"ctx": 2 * word_vectors}, tmp_path / "words.safetensors")
    assert run("tpt:views=4", prompts=tmp_path / "words.safetensors", out=tmp_path)[0].ece != learned_result.ece


def test_b2tpt_searches_around_learned_prompt(backend):
    def build_method(context, **options):
        task = Task(CLASS_NAMES, ClassTexts.from_context(context, CLASS_NAMES), 9, frozenset(), 0)
        return B2TPT(
            B2TPT.Config(vision_length=0, **options), create_restricted_model(backend, "logits", Queries()), task
        )

    method, images = build_method(0.02 * randn(4, 128)), make_batch([0, 1], Views()).images
    origin_logits, offset_logits = method.model.logits(
        images, method.texts, *method.projections.project_points(np.eye(200)[:2] * [[0], [9]])
    )
    torch.testing.assert_close(origin_logits, method.model.logits(images, method.task.texts))
    assert (offset_logits - origin_logits).abs().max() > 0.01
    with pytest.raises(UsageError, match="text_length=8, but the learned prompt has 4 vectors"):
        build_method(randn(4, 128), text_length=8)
    with pytest.raises(UsageError, match="one context that all classes share"):
        build_method(randn(3, 4, 128))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "tpt"}, "nothing to train"),
        ({"method": "coop:epoch=3"}, "Did you mean epochs"),
        ({"method": "coop:context=0"}, "from 1 to 74"),
        ({"method": "coop:context=74"}, "context length of 77"),
        ({"output": "prompt.pth"}, r"ends in \.safetensors"),
        ({"shots": 4}, "fewer than 4"),
    ],
)
def test_invalid_training_settings_are_rejected(train, settings, message):
    with pytest.raises(UsageError, match=message):
        train(**settings)
