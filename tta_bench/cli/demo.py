"""The `demo` command: a comparison small enough for a laptop's CPU."""

import tempfile
from pathlib import Path

import typer

import tta_bench

DEMO_BACKBONE = "ViT-B/32"  # It has a quarter of the default backbone's image tokens.
IMAGE_COUNT, VIEW_COUNT, POPULATION_SIZE, GENERATION_COUNT = 10, 10, 4, 2
METHODS = [
    "zeroshot",
    f"tpt:views={VIEW_COUNT}",
    f"ctpt:views={VIEW_COUNT}",
    f"b2tpt:population={POPULATION_SIZE},iterations={GENERATION_COUNT}",
]
REDUCED_SETTINGS_NOTE = f"""\
Settings reduced to finish within a minute on a CPU:
  digits     {IMAGE_COUNT} images instead of 1,797
  tpt, ctpt  {VIEW_COUNT} views per image instead of 64
  b2tpt      {GENERATION_COUNT} generations of {POPULATION_SIZE} candidates instead of 4 of 30
"""
NEXT_STEP_NOTE = f"""\
One image changes an accuracy by {100 / IMAGE_COUNT:g} points, so this table does not rank the methods.
On real benchmarks, tpt, ctpt and b2tpt need a GPU. These methods take minutes on a CPU:
  tta-bench run -m zeroshot -m tda -m b2tpt-plus -d caltech101 -d eurosat --limit 320 --data-root DIR"""


def run_demo(backbone: str | None, device: str | None, out: Path | None) -> None:
    typer.echo(REDUCED_SETTINGS_NOTE)
    with tempfile.TemporaryDirectory() as temporary_directory:
        results = tta_bench.evaluate(
            METHODS,
            "digits",
            limit=IMAGE_COUNT,
            backbone=backbone or DEMO_BACKBONE,
            device=device,
            out=out or temporary_directory,
        )
        typer.echo(f"\n{tta_bench.leaderboard(results)}\n{NEXT_STEP_NOTE}")
