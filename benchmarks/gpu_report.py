"""Tests and measures every GPU path in under 9 minutes, and writes gpu_report.md and .json.

It uses no network, and skips what is not installed. It takes what the machine lacks from the kit of
`make gpu-kit`, if there is one. The kit also has the C++ core, built.
"""

import argparse
import importlib.util
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.gpu import kit
from benchmarks.gpu.processes import CHECKOUT
from benchmarks.harness import photos

SECONDS, TEST_SECONDS = 515, 230


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_arguments(parser, images=None)
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for the report")
    parser.add_argument("--only", choices=["tests", "speeds"], help="give all the time to one part")
    parser.add_argument("--toy", action="store_true", help="check this script on tiny batches")
    parser.add_argument("--cpu", action="store_true", help="check this script without a GPU")
    arguments = parser.parse_args()
    if arguments.cpu and arguments.only == "tests":
        parser.error("the tests need a CUDA device. Leave out --cpu, or run `make test-gpu`.")
    if arguments.cpu:
        os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1")
        arguments.toy, arguments.only = True, "speeds"
    import torch

    if not (arguments.cpu or torch.cuda.is_available()):
        parser.error("torch finds no GPU. Without one, run `make bench` and `make test-gpu`.")
    return arguments


def prepare(deadline: float) -> None:
    """Makes the checkout importable, here and in child processes."""
    paths = [str(CHECKOUT), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    kit.unpack(deadline)
    importlib.invalidate_caches()
    if not importlib.util.find_spec("fastload._core"):
        raise SystemExit(
            "fastload is not built for this Python. Run `make gpu-kit`, or `make install`."
        )


def main() -> int:
    deadline = time.time() + SECONDS
    arguments = parse()
    arguments.out.mkdir(parents=True, exist_ok=True)
    prepare(deadline)
    from benchmarks.gpu import contenders, speeds, testing
    from benchmarks.gpu.report import Report
    from fastload._runtime.cores import default_threads

    cores, device = default_threads(), "cpu" if arguments.cpu else "cuda"
    report = Report(arguments.out, device, cores, arguments.toy)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or next(kit.KIT.glob("photos"), None)
        count = arguments.images or (4 if arguments.toy else 32_768)
        root, report.origin = photos.prepare(folder, Path(scratch), count)
        size = contenders.scale_for(arguments.toy).batch_size
        report.auto_equals_torch = contenders.auto_equals_torch(str(root), device, size)
        report.add()
        if arguments.only != "speeds":
            end = deadline if arguments.only else min(time.time() + TEST_SECONDS, deadline)
            for result in testing.run_tests(end, at_once=max(cores // 4, 1)):
                print(f"{result.file}: {result.summary}", file=sys.stderr, flush=True)
                report.add(tests=[result])
        if arguments.only != "tests":
            for rows in speeds.measure(root, device, cores, arguments.toy, deadline):
                report.add(rows=rows)
    print(report.as_markdown())
    return int(report.has_failures())


if __name__ == "__main__":
    sys.exit(main())
