"""Golden outputs of the built-in methods and optimizers. `pytest --record-golden` records new versions."""

from itertools import batched
from pathlib import Path

import numpy as np
import torch

from tta_bench.model.queries import Queries
from tta_bench.runs.session import MethodSession
from tta_bench.testing.samples import make_batch, make_task
from tta_bench.testing.tiny import get_tiny_backend

GOLDEN_FILE = Path(__file__).with_name("golden.safetensors")
CLASS_NAMES = ("cat", "sea-lion", "snow leopard", "forest", "red car", "teapot")
# B²TPT+ starts its prompt search after 64 images.
IMAGE_COUNTS = {"episodic": 3, "online": 96}


def compute_logits(cls, options):
    task = make_task(IMAGE_COUNTS[cls.protocol], class_names=CLASS_NAMES)
    session = MethodSession(cls, cls.Config(**options), get_tiny_backend(), task, Queries())
    with session.activate():
        batches = batched(range(task.length), session.batch_size, strict=False)
        return torch.cat([session.predict(make_batch(seeds, session.method.views)).logits for seeds in batches])


def compute_proposals(cls):
    optimizer = cls(dimension=4, population=6, sigma=1, seed=0)
    for generation in range(6):
        points = optimizer.ask()
        optimizer.tell(np.square(points - generation // 2).sum(1))
        if generation % 2:
            optimizer.objective_changed()
    return torch.tensor(optimizer.ask())
