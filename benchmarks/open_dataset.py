"""Measure the time to open and validate a synthetic ImageNet-sized dataset, and the memory while streaming it.

python benchmarks/open_dataset.py [--per-class 50]

It needs Linux, for the resident memory, and no model.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from tta_bench.data.card import load_registered_card
from tta_bench.data.dataset import open_dataset
from tta_bench.data.layouts import Sample
from tta_bench.data.subset import select_subset
from tta_bench.data.validation import compute_listing_digest
from tta_bench.views.rendering import resize_centre_view
from tta_bench.views.spec import PreprocessConfig

OPEN_DATASET_SCRIPT = """
import sys, time
start = time.perf_counter()
from pathlib import Path
from tta_bench.data.dataset import open_dataset
open_dataset(sys.argv[1], Path(sys.argv[1]).parent)
print(time.perf_counter() - start)
"""


def create_jpeg(rng: np.random.Generator) -> bytes:
    """Return a JPEG of 500 × 375 pixels and about 110 kB."""
    colours = Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8)).resize((500, 375))
    pixels = np.asarray(colours) + rng.normal(0, 12, (375, 500, 1))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(jpeg := io.BytesIO(), "JPEG", quality=94)
    return jpeg.getvalue()


def generate_dataset(root: Path, per_class: int) -> Path:
    """Write the images and a matching card, and return the card's path. A class's files are hard links to one JPEG."""
    card, rng, samples = load_registered_card("imagenet"), np.random.default_rng(0), []
    for label, key in enumerate(card.names):
        (directory := root / card.images[0] / key).mkdir(parents=True)
        files = [directory / f"ILSVRC2012_val_{label * per_class + index:08d}.JPEG" for index in range(per_class)]
        files[0].write_bytes(create_jpeg(rng))
        for file in files[1:]:
            file.hardlink_to(files[0])
        samples += [Sample(f"{key}/{file.name}", label, file) for file in files]
    changes = {"size": len(samples), "per_class": per_class, "listing": compute_listing_digest(samples)}
    (path := root / "generated.yaml").write_text(card.model_copy(update=changes).model_dump_json())
    return path


def get_resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--per-class", type=int, default=50)
    per_class = parser.parse_args().per_class

    with tempfile.TemporaryDirectory() as temporary_directory:
        card_path = generate_dataset(Path(temporary_directory), per_class)
        durations = [
            float(subprocess.check_output([sys.executable, "-c", OPEN_DATASET_SCRIPT, card_path])) for _ in range(3)
        ]
        print(
            f"Open, in a new process with its imports: {', '.join(f'{seconds:.2f}' for seconds in durations)} s",
            flush=True,
        )

        dataset = open_dataset(str(card_path), card_path.parent)
        mean_file_size = np.mean([sample.source.stat().st_size for sample in dataset.samples[::per_class]])
        print(
            f"Opened {len(dataset.samples):,} images of {mean_file_size / 1e3:.0f} kB: {get_resident_mb():.0f} MB",
            flush=True,
        )
        for limit, step_name in [(1000, "Checked"), (None, "Checked"), (None, "Checked again")]:
            os.environ["TTA_BENCH_CACHE"] = str(Path(temporary_directory, f"cache-{limit}"))
            start_time, start_cpu_time = time.perf_counter(), time.process_time()
            subset = select_subset(dataset, limit, 0)
            duration = f"{time.perf_counter() - start_time:.1f} s ({time.process_time() - start_cpu_time:.1f} s of CPU)"
            print(f"{step_name} {len(subset.samples):,}: {duration}, {get_resident_mb():.0f} MB", flush=True)

        for streamed_count, sample in enumerate(subset.shuffle_samples(0), 1):
            resize_centre_view(subset.encoded_image(sample).decode(), PreprocessConfig(224))
            if streamed_count == 100 or streamed_count % (len(subset.samples) // 5) == 0:
                print(f"Streamed {streamed_count:,}: {get_resident_mb():.0f} MB", flush=True)


if __name__ == "__main__":
    main()
