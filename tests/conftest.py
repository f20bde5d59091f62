import json
import logging
import multiprocessing
import os
import sys
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from helpers import CLASS_NAMES, call_in_process, write_image

import tta_bench
from tta_bench.cli.app import main
from tta_bench.model.backbones.openai_models import load_clip, wrap_openai_clip
from tta_bench.model.backends.torch_backend import TorchBackend
from tta_bench.model.devices import select_device_config
from tta_bench.testing import tiny_checkpoint, tiny_weights
from tta_bench.testing.trial import create_small_method_entry

# Option values that make methods fast, in addition to `tta_bench.testing.trial.SMALL_OPTIONS`.
EXTRA_SMALL_OPTIONS = {"text_dim": 8, "vision_dim": 8, "generated": 3, "diffusion_steps": 1}


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


def pytest_addoption(parser):
    parser.addoption("--record-golden", action="store_true", help="Record the golden outputs of new versions.")


@pytest.fixture(scope="session")
def tiny_vit():
    return tiny_weights("vit")


@pytest.fixture(scope="session")
def tiny_resnet():
    return tiny_weights("resnet")


@pytest.fixture(scope="session")
def tiny_diffusion(tmp_path_factory):
    """The real image-variation pipeline with tiny random components, saved to a local directory."""
    import diffusers
    import transformers

    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        block_options = {"block_out_channels": (4, 4), "norm_num_groups": 2, "layers_per_block": 1, "sample_size": 8}
        encoder_config = transformers.CLIPVisionConfig(
            hidden_size=8, intermediate_size=8, projection_dim=8, num_hidden_layers=1, num_attention_heads=1
        )
        pipeline = diffusers.StableDiffusionImageVariationPipeline(
            unet=diffusers.UNet2DConditionModel(
                down_block_types=("DownBlock2D", "DownBlock2D"),
                up_block_types=("UpBlock2D", "UpBlock2D"),
                cross_attention_dim=8,
                attention_head_dim=2,
                **block_options,
            ),
            vae=diffusers.AutoencoderKL(
                down_block_types=("DownEncoderBlock2D",) * 2, up_block_types=("UpDecoderBlock2D",) * 2, **block_options
            ),
            scheduler=diffusers.PNDMScheduler(skip_prk_steps=True, steps_offset=1),
            image_encoder=transformers.CLIPVisionModelWithProjection(encoder_config),
            feature_extractor=transformers.CLIPImageProcessor(),
            safety_checker=None,
            requires_safety_checker=False,
        )
    pipeline.save_pretrained(path := tmp_path_factory.mktemp("diffusion"))
    return path


@pytest.fixture(scope="session")
def get_tiny_checkpoint():
    """A function that returns a method's checkpoint for the tiny model, trained on one digit image per class."""
    return tiny_checkpoint


@pytest.fixture
def get_small_options(request):
    def get_options(cls):
        options = {name: value for name, value in EXTRA_SMALL_OPTIONS.items() if name in cls.Config.model_fields}
        if "generator" in cls.Config.model_fields:
            options["generator"] = request.getfixturevalue("tiny_diffusion")
        return {name: value for name, value in create_small_method_entry(cls, options).items() if name != "name"}

    return get_options


@pytest.fixture(autouse=True)
def isolated_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TTA_BENCH_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def reference_model(tiny_vit):
    return load_clip(tiny_vit)


@pytest.fixture
def backend(reference_model):
    return TorchBackend(wrap_openai_clip(reference_model), "tiny", "digest", select_device_config("cpu"))


@pytest.fixture
def dataset_directory(tmp_path):
    """A dataset directory with three classes of three images."""
    for index in range(9):
        write_image(tmp_path / "animals" / CLASS_NAMES[index % 3].replace(" ", "_") / f"{index}.png", index)
    return tmp_path / "animals"


@pytest.fixture
def run(tiny_vit, dataset_directory, tmp_path):
    """A function that calls `evaluate` on the tiny model. `out` defaults to a new directory for each call."""
    counter = count()

    def evaluate(methods, datasets=dataset_directory, **settings):
        defaults = {"backbone": tiny_vit, "device": "cpu", "progress": False, "out": tmp_path / f"out{next(counter)}"}
        return tta_bench.evaluate(methods, datasets, **(defaults | settings))

    return evaluate


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """A function that runs the CLI in this process, in `tmp_path`, and returns a `CommandResult`."""
    monkeypatch.chdir(tmp_path)
    log = logging.getLogger("tta_bench")

    def run_command(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["tta-bench", *map(str, arguments)])
            patch.setattr(log, "handlers", [])
            patch.setattr(log, "propagate", True)
            with pytest.raises(SystemExit) as raised:
                main()
        return CommandResult(raised.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture
def install_package(tmp_path, monkeypatch):
    """A function that installs a third-party package, given its files and its entry points by group."""
    site_directory, counter = tmp_path / "plugins", count()
    site_directory.mkdir()
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def install_package(files, **entry_points_by_group):
        for name, text in files.items():
            (site_directory / name).parent.mkdir(exist_ok=True)
            (site_directory / name).write_text(text, encoding="utf-8")
        name = f"third_party{next(counter)}"
        dist_info = site_directory / f"{name}-1.0.dist-info"
        dist_info.mkdir()
        (dist_info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        (dist_info / "entry_points.txt").write_text(
            "".join(f"[tta_bench.{key}]\n{text}\n" for key, text in entry_points_by_group.items())
        )
        os.utime(site_directory, (0, next(counter)))  # importlib caches a directory's listing by its modification time.
        monkeypatch.syspath_prepend(site_directory)
        return site_directory

    yield install_package
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(site_directory)):
            del sys.modules[name]


@pytest.fixture
def write_listed_dataset(install_package, tmp_path):
    """A function that writes the images and the split file of the registered dataset `listed`."""
    card = "layout: split-file\nimages: images\nsplit: split.json\n"
    install_package(
        {"listed_cards/__init__.py": "", "listed_cards/card.yaml": card}, datasets="listed = listed_cards:card.yaml"
    )

    def write_dataset(labels_by_image):
        for image in labels_by_image:
            write_image(tmp_path / "images" / f"{image}.png", image)
        test_rows = [[f"{image}.png", int(label), CLASS_NAMES[label]] for image, label in labels_by_image.items()]
        (tmp_path / "split.json").write_text(json.dumps({"test": test_rows}))
        return {"datasets": "listed", "data_root": tmp_path}

    return write_dataset


@pytest.fixture(scope="session")
def data_root():
    if not os.environ.get("TTA_BENCH_DATA"):
        pytest.skip("Set TTA_BENCH_DATA to test with real images and weights")
    return Path(os.environ["TTA_BENCH_DATA"])


@pytest.fixture
def start_process():
    """A function that runs a callable in a new process, forked from a server that has preloaded the slow imports."""
    context, started_processes = multiprocessing.get_context("forkserver"), []
    slow_modules = [
        "pytest",
        "tta_bench.runs.command",
        "tta_bench.optimizers.nevergrad_backend",
        "cma",
        "torch._dynamo",
    ]
    context.set_forkserver_preload(slow_modules)

    def start_process(function, *arguments):
        started_processes.append(context.Process(target=call_in_process, args=(dict(os.environ), function, *arguments)))
        started_processes[-1].start()
        return started_processes[-1]

    yield start_process
    for process in started_processes:
        process.kill()


@pytest.fixture
def rng():
    return np.random.default_rng(0)
