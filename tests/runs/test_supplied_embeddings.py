"""`embed`, and runs on its file or on other supplied embeddings."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import CLASS_NAMES
from scipy.stats import ortho_group

import tta_bench
from tta_bench import ClassTexts, Images, Method, RunsFailed, UsageError
from tta_bench.data.dataset import open_dataset
from tta_bench.model.backends.torch_backend import TorchBackend
from tta_bench.runs.supplied_embeddings import compute_alignment, require_matching_backend

TEXT_ONLY_B2TPT = "b2tpt-fast:vision_length=0,text_dim=4,population=4,iterations=1,batch_size=4"


@pytest.fixture
def embed(tiny_vit, dataset_directory, tmp_path):
    def embed_dataset(dataset=dataset_directory, **settings):
        return tta_bench.embed(dataset, tmp_path / "embedded.npz", backbone=tiny_vit, device="cpu", **settings)

    return embed_dataset


@pytest.fixture
def arrays(embed):
    """The arrays of the embedded dataset, without the recorded backbone."""
    with np.load(embed()) as content:
        return {key: content[key] for key in ("embeddings", "labels", "class_names")}


def read_predictions_text(result):
    return (result.folder / "predictions.csv").read_text()


@pytest.mark.parametrize(
    ("methods", "settings"),
    [
        (["zeroshot", "tda:views=1", "tpt:views=1", "b2tpt-plus:search=0", TEXT_ONLY_B2TPT], {"seeds": 3}),
        (["ecalp"], {"limit": 7, "subset_seed": 2, "order": "dirichlet", "workers": 2}),
    ],
)
def test_file_gives_predictions_of_images_without_decoding(run, embed, monkeypatch, methods, settings):
    path = embed(cache=False)
    expected_results = run(methods, **settings | {"workers": 0})
    monkeypatch.setattr("PIL.Image.open", None)
    monkeypatch.setattr(TorchBackend, "embed_images", None)
    if "workers" in settings:  # Take the path of a CUDA device, which prefetches views even without workers.
        monkeypatch.setattr("tta_bench.views.prefetch.DEVICE_RENDERING_TYPES", {"cpu"})
    results = run(methods, path, **settings)
    assert list(map(read_predictions_text, results)) == list(map(read_predictions_text, expected_results))
    assert not tta_bench.verify(results, expected_results).problems


def test_file_keeps_name_template_tags_and_size_of_dataset(run, embed, dataset_directory, tmp_path):
    card = tmp_path / "zoo.yaml"
    card.write_text("images: animals\ntemplate: a drawing of {}.\ndefault_template: dataset\ntags: [imagenet]\n")
    (expected,), (result,) = run("zeroshot", card, limit=5), run("zeroshot", embed(card, limit=5))
    assert (result.dataset, result.n, result.dataset_size, result.identity.tags) == ("zoo", 5, 9, ["imagenet"])
    assert read_predictions_text(result) == read_predictions_text(expected)


def test_embed_overwrites_only_with_force(cli, tiny_vit, dataset_directory, tmp_path):
    (output := tmp_path / "out.npz").write_text("mine")
    command = ["embed", "-d", dataset_directory, "--backbone", tiny_vit, "--output", output]
    assert "--force" in cli(*command).stderr
    assert output.read_text() == "mine"
    assert cli(*command, "--force").exit_code == 0
    assert len(open_dataset(str(output), tmp_path).samples) == 9


@pytest.mark.parametrize(
    ("method", "reason"),
    [("tpt", "needs 64 views"), ("tent", "`weights` access needs pixels"), ("b2tpt", "vision prompt needs pixels")],
)
def test_method_that_needs_pixels_is_refused_before_any_run(run, embed, tmp_path, method, reason):
    path = embed()
    for methods in (["zeroshot", method], [method, "zeroshot"]):
        with pytest.raises(UsageError, match=reason):
            run(methods, path, out=tmp_path / "out")
    assert not list(tmp_path.glob("out/*"))


class PixelReader(Method):
    def predict(self, batch):
        return self.model.logits(Images.from_pixels(batch.images.pixels), self.task.texts)


def test_undeclared_use_of_pixels_fails_with_reason(run, embed):
    with pytest.raises(RunsFailed, match="reads pixels, but the dataset has only embeddings"):
        run(PixelReader, embed())


def test_recorded_backbone_is_enforced(run, embed, tiny_vit, tmp_path):
    weights = safetensors.torch.load_file(tiny_vit)
    safetensors.torch.save_file(weights | {"logit_scale": torch.tensor(2.0)}, other := tmp_path / "other.safetensors")
    with pytest.raises(UsageError, match=r"from tiny-vit.safetensors \[.*not other.safetensors"):
        run("zeroshot", embed(), backbone=other)


def test_arrays_give_predictions_of_images(run, arrays):
    (expected,) = run("zeroshot")
    (result,) = run("zeroshot", arrays | {"embeddings": 3 * torch.tensor(arrays["embeddings"]), "name": "mine"})
    assert (result.dataset, result.accuracy) == ("mine", expected.accuracy)
    assert result.ece == pytest.approx(expected.ece, abs=1e-3)
    assert [planned.images for planned in tta_bench.dry_run("zeroshot", arrays, limit=4).runs] == [4]


def test_embeddings_of_unrecorded_backbone_are_refused(run, arrays):
    rotated_embeddings = arrays["embeddings"] @ ortho_group.rvs(32, random_state=0)
    with pytest.raises(UsageError, match="are not from tiny-vit"):
        run("zeroshot", arrays | {"embeddings": rotated_embeddings})
    with pytest.raises(UsageError, match=r"have 16 dimensions, but those of tiny-vit.safetensors have 32"):
        run("zeroshot", arrays | {"embeddings": arrays["embeddings"][:, :16]})


def test_aligned_embeddings_are_accepted_without_encoding_an_image(backend, tmp_path, rng, monkeypatch):
    texts = backend.embed_texts(ClassTexts.from_templates(["a photo of a {}."], CLASS_NAMES))[0].numpy()
    labels = np.arange(60) % len(texts)
    embeddings = (texts - texts.mean(0))[labels] + rng.normal(0, 0.01, (60, 32))
    np.savez(path := tmp_path / "aligned.npz", embeddings=embeddings, labels=labels, class_names=CLASS_NAMES)
    monkeypatch.setattr(backend, "embed_images", None)
    require_matching_backend(open_dataset(str(path), tmp_path), backend)


def test_alignment_has_chance_distribution_and_ignores_cosine_range(rng):
    images, texts = (rng.normal(size=(count, 64)) * np.geomspace(1, 0.01, 64) for count in (200, 20))
    rotations = ortho_group.rvs(64, 200, random_state=0)
    ratios, z_scores = np.transpose([compute_alignment(images @ rotation, texts) for rotation in rotations])
    assert ratios.mean() == pytest.approx(1, abs=0.05)
    assert 0.7 < z_scores.std() < 1.1
    products = (images - images.mean(0)) @ (texts - texts.mean(0)).T
    expected_ratio = 64 * (products**2).mean() / (images.var(0).sum() * texts.var(0).sum())
    assert compute_alignment(0.1 * images + 5, texts - 5)[0] == pytest.approx(expected_ratio)


def test_tables_separate_and_mark_supplied_embeddings(run, embed):
    results = run("zeroshot") + run("zeroshot", embed())
    for format in ("terminal", "markdown", "csv", "latex", "html"):
        assert "fp32, supplied embeddings" in tta_bench.leaderboard(results, format=format)
        assert "supplied embeddings" not in tta_bench.leaderboard(results[:1], format=format)
    entries = json.loads(tta_bench.leaderboard(results, format="json"))["entries"]
    assert [entry["model"].partition("fp32")[2] for entry in entries] == ["", ", supplied embeddings"]


def test_stopped_run_resumes(run, embed, tmp_path, caplog):
    path, method = embed(), "stata:batch_size=3"
    with pytest.raises(RunsFailed, match="max-queries"):
        run(method, path, max_queries=4, out=tmp_path / "out")
    with caplog.at_level("INFO", "tta_bench"):
        (result,) = run(method, path, out=tmp_path / "out")
    assert "continuing after 3 images" in caplog.text
    assert read_predictions_text(result) == read_predictions_text(run(method, path)[0])


def test_checkpoint_is_not_scored_on_embeddings_of_its_training_images(
    run, embed, tiny_vit, dataset_directory, tmp_path
):
    path, checkpoint, settings = embed(), tmp_path / "coop.safetensors", {"shots": 1, "backbone": tiny_vit}
    with pytest.raises(UsageError, match="Train on the images"):
        tta_bench.train("coop:epochs=1", path, checkpoint, **settings)
    tta_bench.train("coop:epochs=1", dataset_directory, checkpoint, **settings)
    with pytest.raises(UsageError, match="trained on 3 of these 9"):
        run(f"coop:checkpoint={checkpoint}", path)
    assert run(f"coop:checkpoint={checkpoint}", path, skip_trained=True)[0].n == 6
