"""DiffTPT on a tiny diffusers pipeline: generation, the view cache, pregenerated views and the two filters."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import naive
import pytest
import torch
from helpers import CLASS_NAMES, build, make_batch, make_image, randn, read_predictions, write_image
from PIL import Image
from torch.distributions import Categorical
from torch.nn.functional import normalize
from torchvision import transforms

import tta_bench
from tta_baselines.common import diffusion
from tta_baselines.difftpt import DiffTPT
from tta_bench import CachedVariations, UsageError
from tta_bench.testing.samples import encode_image_file


@pytest.fixture
def method_spec(tiny_diffusion):
    return f"difftpt:views=3,generated=9,diffusion_steps=2,generator={tiny_diffusion}"


def read_cached_views(tmp_path):
    return {path.relative_to(tmp_path): Image.open(path).tobytes() for path in (tmp_path / "cache").rglob("*.jpg")}


def select_views_naively(logits):
    other_views = sorted(range(1, 128), key=lambda view: -float(normalize(logits)[view] @ normalize(logits)[0]))
    return sorted([0, *other_views[:101]], key=lambda view: float(Categorical(logits=logits[view]).entropy()))[:30]


@pytest.mark.parametrize("seed", range(5))
def test_filters_select_30_of_128_views(backend, seed):
    method, logits = build(DiffTPT, backend), 20 + 3 * randn(128, 10, seed=seed)
    assert (method.views.count, method.views.total_count) == (65, 128)
    assert method.select_views(logits).tolist() == select_views_naively(logits)


def test_tuned_logits_match_naive_version(backend, reference_model, tiny_diffusion):
    method = build(DiffTPT, backend, generator=tiny_diffusion, diffusion_steps=1)
    batch, sentences = make_batch([0], method.views), [f"a photo of a {name}." for name in CLASS_NAMES]
    pixels = batch.views.pixels[0]
    files = method.views.generated.files(encode_image_file(make_image(0)).digest())
    assert torch.equal(pixels[65:], torch.stack([naive.clip.clip._transform(32)(Image.open(file)) for file in files]))
    assert len(pixels.unique(dim=0)) == 128
    scaled_embeddings = reference_model.logit_scale.exp() * normalize(reference_model.encode_image(pixels))
    selected_embeddings = scaled_embeddings[
        select_views_naively(scaled_embeddings @ naive.embed_sentences(reference_model, sentences).T)
    ]
    prompt = reference_model.token_embedding(naive.clip.tokenize("a photo of a")[0, 1:5]).requires_grad_()
    optimizer = torch.optim.AdamW([prompt], lr=0.005)
    for _ in range(4):
        optimizer.zero_grad()
        logits = selected_embeddings @ naive.embed_sentences(reference_model, sentences, prompt).T
        Categorical(logits.softmax(1).mean(0)).entropy().backward()
        optimizer.step()
    expected = scaled_embeddings[0] @ naive.embed_sentences(reference_model, sentences, prompt.detach()).T
    torch.testing.assert_close(method.predict(batch)[0], expected, atol=2e-3, rtol=0)


def test_generator_input_is_resized_without_antialiasing():
    resize = transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC, antialias=False)
    image = Image.effect_noise((500, 300), 60).convert("RGB")
    expected = naive.clip.clip._transform(224).transforms[-1](resize(transforms.ToTensor()(image)))
    torch.testing.assert_close(diffusion.preprocess_image(image, 224)[0], expected)


def test_generated_views_are_reused_and_their_cost_is_reported(
    cli, method_spec, tiny_vit, dataset_directory, tmp_path, monkeypatch
):
    arguments = ["-m", method_spec, "-d", dataset_directory, "--backbone", tiny_vit, "--limit", 3]
    exit_code, _, log = cli("generate", *arguments)
    assert exit_code == 0
    assert "27 views are ready" in log
    pregenerated_views = read_cached_views(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(diffusion.ImageVariations, "_load_pipeline", lambda self: pytest.fail("The generator was loaded"))
        exit_code, table, _ = cli("run", *arguments, "--seed", 0, "--seed", 1)
    assert exit_code == 0
    assert "Generation cost" in table
    shutil.rmtree(tmp_path / "cache")
    (result,) = tta_bench.evaluate(method_spec, dataset_directory, backbone=tiny_vit, limit=3, out="on-demand")
    assert read_cached_views(tmp_path) == pregenerated_views
    assert read_predictions(tmp_path / "on-demand", result) == read_predictions(tmp_path / "results", result)
    assert (result.generated_views, result.queries.images) == (27, 36)
    assert result.generation_seconds > 0
    assert f"{(result.seconds + result.generation_seconds) / 3:.3f}" in tta_bench.leaderboard(result)


def test_damaged_cache_is_regenerated_identically(run, method_spec, tmp_path):
    run(method_spec, limit=2)
    expected = read_cached_views(tmp_path)
    deleted_path, truncated_path = sorted((tmp_path / "cache").rglob("8.jpg"))
    deleted_path.unlink()
    truncated_path.write_bytes(truncated_path.read_bytes()[:-40])
    original_mtime = deleted_path.with_name("0.jpg").stat().st_mtime_ns
    run(method_spec, limit=2)
    assert read_cached_views(tmp_path) == expected
    assert deleted_path.with_name("0.jpg").stat().st_mtime_ns == original_mtime


@pytest.mark.parametrize("option", ["guidance=7", "generation_seed=1"])
def test_generator_options_are_part_of_cache_key(run, method_spec, tmp_path, option):
    run([method_spec, f"{method_spec},{option}"], limit=1)
    images = read_cached_views(tmp_path)
    expected_count = 2 * 14  # For each of the two methods, 9 views are rounded up to two groups of 7.
    assert len(set(images.values())) == len(images) == expected_count


def test_generator_version_is_part_of_cache_key(backend, monkeypatch):
    original_paths = build(DiffTPT, backend).views.generated.files("digest")
    assert build(DiffTPT, backend).views.generated.files("digest") == original_paths
    monkeypatch.setattr(diffusion.ImageVariations, "version", diffusion.ImageVariations.version + 1)
    assert build(DiffTPT, backend).views.generated.files("digest") != original_paths


def test_concurrent_workers_generate_each_view_once():
    requested_seeds = []

    class RecordingGenerator:
        recipe, group_size = "counting", 2

        def start(self):
            return lambda image, seeds: requested_seeds.extend(seeds) or [image] * len(seeds)

    encoded_images = [encode_image_file(make_image(seed)) for seed in range(20)]
    image_loaders_by_digest = {image.digest(): lambda image=image: image for image in encoded_images}
    with ThreadPoolExecutor(3) as pool:
        durations = set(
            pool.map(
                lambda _: CachedVariations(4, RecordingGenerator()).prepare(image_loaders_by_digest, False), range(3)
            )
        )
    assert len(requested_seeds) == len(set(requested_seeds)) == 80
    assert len(durations) == 1


@pytest.fixture
def generated_directory(dataset_directory, tmp_path):
    """Write generated views of two images with ImageNet-R file names, and return their directory.

    The directory also has a list of the two images, with absolute paths as written on another machine.
    """
    for name, seed in [("cat/art_1.JPEG", 20), ("sea-lion/art_10.jpg", 21)]:
        write_image(dataset_directory / name, seed)
        (copy := tmp_path / "generated" / name).parent.mkdir(parents=True)
        shutil.copy(dataset_directory / name, copy)
        for index in range(5):
            write_image(copy.with_stem(f"{copy.stem}_{index}"), 100 * seed + index)
    subset_text = "/data/generated/cat/art_1.JPEG\n\nD:\\generated\\sea-lion\\art_10.jpg\n"
    (tmp_path / "generated" / "selected_data_list.txt").write_text(subset_text, encoding="utf-8-sig", newline="\r\n")
    return tmp_path / "generated"


def test_folder_option_reads_views_of_listed_images(run, generated_directory):
    method = f"difftpt:views=1,generated=4,selection=1,folder={generated_directory}"
    subset_filename = "selected_data_list.txt"
    with pytest.raises(UsageError, match=f"2 of these 11 images.*--subset .*{subset_filename}"):
        run(method)
    (first_result,) = run(method, subset=generated_directory / subset_filename)
    assert (first_result.n, first_result.generated_views, first_result.generation_seconds) == (2, 8, None)
    assert "(subset: 2 of 11 images)" in tta_bench.leaderboard(first_result)
    assert "unknown" in tta_bench.leaderboard(first_result)
    write_image(generated_directory / "cat" / "art_1_4.JPEG", 1)
    assert run(method, subset=generated_directory / subset_filename)[0].ece == first_result.ece
    for index in range(4):
        write_image(generated_directory / "cat" / f"art_1_{index}.JPEG", index)
    assert run(method, subset=generated_directory / subset_filename)[0].ece != first_result.ece
    (generated_directory / "cat" / "art_1_2.JPEG").unlink()
    with pytest.raises(UsageError, match=r"art_1_2\.JPEG: No such file"):
        run(method, subset=generated_directory / subset_filename)


def test_missing_generator_fails_before_any_run(run, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    with pytest.raises(UsageError, match="Cannot load the generator"):
        run(["zeroshot", f"difftpt:generator={tmp_path / 'empty'}"], out=tmp_path / "out")
    monkeypatch.setattr(diffusion, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match="requires the difftpt extra"):
        run(["zeroshot", "difftpt"], out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
