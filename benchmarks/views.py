"""Measure views per second on one core, from files to normalised pixels.

python benchmarks/views.py --data-root DIR
"""

import argparse
import time
from pathlib import Path

import torch

from tta_bench import Views
from tta_bench.data.dataset import open_dataset
from tta_bench.data.subset import select_subset
from tta_bench.views.images import plan_views
from tta_bench.views.rendering import render_views
from tta_bench.views.spec import PreprocessConfig


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-root", type=Path, default=Path("data"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    subset = select_subset(open_dataset("caltech101", arguments.data_root), 12, 0)
    for name, views in [("crops", Views(64)), ("AugMix", Views(64, augmix=True))]:
        start_time = time.process_time()
        view_count = sum(
            len(render_views(plan_views([subset.encoded_image(sample)], views, 0, PreprocessConfig(224))))
            for sample in subset.samples
        )
        print(f"{name}: {view_count / (time.process_time() - start_time):.0f} views per second")


if __name__ == "__main__":
    main()
