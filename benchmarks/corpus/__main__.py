"""Runs real training pipelines through the stock loader and through fastload, and compares them.

A case is a function in `cases/` that takes the data and returns a `Case`. Both loaders get the same
seed and workers, and are timed by the clock over a long epoch. fastai's loaders are timed up to the
batch transforms, which training runs on the GPU.
"""

import argparse
import gc
import importlib
import inspect
import os
import pkgutil
import statistics
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks.corpus import cases
from benchmarks.corpus.fixtures import Case, Data
from benchmarks.corpus.trial import Result, run_case
from benchmarks.harness import photos


def find_cases() -> dict[str, Callable[[Data], Case]]:
    os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # Or these two would go online.
    os.environ.setdefault("HF_DATASETS_OFFLINE", "1")
    with warnings.catch_warnings(record=True):  # The libraries' own, on import.
        names = (f"{cases.__name__}.{x.name}" for x in pkgutil.iter_modules(cases.__path__))
        modules = [*map(importlib.import_module, names)]
    return {
        name: value
        for module in modules
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__annotations__.get("return") is Case
    }


def report(name: str, result: Result) -> None:
    speeds = f"{result.ratio:5.2f}x ({result.fastload:,.1f} over {result.stock:,.1f} batches/s)"
    share = f"training thread {result.main_share:3.0%}"
    print(f"{name:<26} {result.engine:<6} {speeds:<42} {share}  {result.verdict}", flush=True)


def summary(results: list[Result]) -> str:
    """A wrong case counts as 1x."""
    ratios = [1.0 if x.is_wrong else x.ratio for x in results]
    return (
        f"of {len(results)}: identical {sum(x.verdict == 'identical' for x in results)}; "
        f"wrong {sum(x.is_wrong for x in results)}; at 2x or more {sum(x >= 2 for x in ratios)}; "
        f"least {min(ratios):.2f}x; most {max(ratios):.2f}x; "
        f"geometric mean {statistics.geometric_mean(ratios):.2f}x"
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corpus", description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?", help="32 or more JPEGs; else generated")
    parser.add_argument("--only", action="append", metavar="NAME", help="may be repeated")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1.5, help="timed, for each loader")
    parser.add_argument("--cache", action="store_true", help="times fastload with a full cache")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="reuses these photos' inputs")
    options, known = parser.parse_args(), find_cases()
    if unknown := set(options.only or ()) - known.keys():
        parser.error(f"no such case: {', '.join(sorted(unknown))}. There are: {', '.join(known)}")
    torch.set_num_threads(1)
    sys.modules["cv2"].setNumThreads(0)
    gc.freeze()  # Or a collection walks every imported library, at a random loader's expense.
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.photos or photos.generate(Path(scratch, "photos"), 128)
        try:
            data = Data(folder, (options.keep or Path(scratch)).resolve())
        except ValueError as error:
            parser.error(str(error))
        for name in options.only or known:
            cache = f"{scratch}/cache-{name}" if options.cache else None
            results.append(run_case(known[name], data, options.workers, options.seconds, cache))
            report(name, results[-1])
            gc.collect()
    print(summary(results))
    return int(any(result.is_wrong for result in results))


if __name__ == "__main__":
    sys.exit(main())
