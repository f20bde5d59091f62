"""Measure the peak resident memory of a whole `tta-bench run` process at 1,000 classes, on Linux or macOS.

On Linux a run resets the peak counter, so loading the weights is excluded.

python benchmarks/peak_memory.py zeroshot b2tpt-fast b2tpt:iterations=1
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tta_bench.clip_package import clip


def create_class_names() -> list[str]:
    """Return three-token names with no common prefix, the worst case for prefix packing."""
    tokens = (token.removesuffix("</w>") for token in clip.clip._tokenizer.encoder if token.endswith("</w>"))
    words = [token for token in tokens if token.isascii() and token.isalpha() and len(token) > 3]
    return [" ".join(words[start : start + 3]) for start in range(0, 3000, 3)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("methods", nargs="+")
    parser.add_argument("--limit", default="32")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in create_class_names():
            (directory := Path(temporary_directory, "images", name)).mkdir(parents=True)
            Image.effect_noise((128, 96), 64).save(directory / "image.jpg")
        for method in arguments.methods:
            options = ["-m", method, "-d", "images", "--limit", arguments.limit, "--device", "cpu"]
            command = [sys.executable, "-m", "tta_bench", "run", *options]
            process = subprocess.Popen(command, cwd=temporary_directory, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"{method} failed")
            peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            print(f"{method}: {peak_bytes / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
