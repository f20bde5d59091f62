"""Print each method's gain over zero-shot on every kind of stream, as a mean over seeds.

python benchmarks/streams.py -m b2tpt-plus -m tda -d caltech101 -d eurosat -d path/to/images --out results/streams

Runs are stored, so the script resumes after an interruption, and concurrent processes share the work.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import tta_bench
from tta_bench.data.dataset import open_dataset
from tta_bench.files import get_default_data_root
from tta_bench.results.schema import format_method_label

SEEDS = range(3)
STREAM_KINDS = ("shuffled", "class-sorted", "dirichlet", "long-tail", "few-classes", "64-images")


def get_stream_settings(kind: str, class_count: int) -> list[dict[str, object]]:
    """Return the keyword arguments of each `evaluate` call for the stream `kind`.

    An imbalanced stream uses ten different subsets, because accuracy varies more between subsets than between orders.
    """
    if kind == "64-images":
        return [{"seeds": SEEDS, "limit": 64, "sweep": {"subset_seed": range(30)}}]
    imbalanced_settings = {"long-tail": {"long_tail": 100}, "few-classes": {"few_classes": max(2, class_count // 5)}}
    if kind in imbalanced_settings:
        return [{"seeds": seed, "subset_seed": seed, **imbalanced_settings[kind]} for seed in range(10)]
    return [{"seeds": SEEDS, "order": kind}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--method", action="append", required=True)
    parser.add_argument("-d", "--dataset", action="append", required=True)
    parser.add_argument("-k", "--kind", action="append", choices=STREAM_KINDS, help="Default: all.")
    parser.add_argument("--out", type=Path, default=Path("results/streams"))
    arguments = parser.parse_args()
    columns = " | ".join(Path(name).name for name in arguments.dataset)
    print(f"| Stream | Method | {columns} | Mean | Worst run | Mean ECE |")
    for kind in arguments.kind or STREAM_KINDS:
        results = defaultdict(lambda: defaultdict(list))
        for name in arguments.dataset:
            for settings in get_stream_settings(kind, len(open_dataset(name, get_default_data_root()).class_names)):
                methods = ["zeroshot", *arguments.method]
                for result in tta_bench.evaluate(methods, name, out=arguments.out, progress=False, **settings):
                    results[format_method_label(result.method, result.options)][name].append(result)
        accuracies_by_method = {
            method: [fmean(result.accuracy for result in runs) for runs in runs_by_dataset.values()]
            for method, runs_by_dataset in results.items()
        }
        for method, runs_by_dataset in results.items():
            gains = [
                actual - baseline
                for actual, baseline in zip(accuracies_by_method[method], accuracies_by_method["zeroshot"], strict=True)
            ]
            values, sign = (accuracies_by_method[method], "") if method == "zeroshot" else (gains, "+")
            ece = fmean(fmean(result.ece for result in runs) for runs in runs_by_dataset.values())
            pairs = (zip(runs_by_dataset[name], results["zeroshot"][name], strict=True) for name in runs_by_dataset)
            worst_gain = min(actual.accuracy - baseline.accuracy for runs in pairs for actual, baseline in runs)
            cells = " | ".join(f"{value:{sign}.2f}" for value in [*values, fmean(values)])
            print(f"| {kind} | {method} | {cells} | {worst_gain:+.2f} | {ece:.2f} |", flush=True)


if __name__ == "__main__":
    main()
