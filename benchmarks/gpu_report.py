"""Runs the CUDA tests and the comparison on a GPU, and writes gpu_report.md and .json.

It uses no network. If fastload is not built, it builds the checkout in place, which needs
setuptools and pybind11. The tests need pytest, and the comparison psutil.
"""

import argparse
import dataclasses
import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import torch

import compare
from contenders import cores

CHECKOUT = Path(__file__).resolve().parent.parent


def python(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=CHECKOUT, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


def build() -> str:
    """Makes the checkout importable by child processes, and says what decodes JPEGs on the CPU."""
    paths = [str(CHECKOUT), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    ask = ("-c", "from fastload import _core; print(_core.libjpeg_version() or 'missing')")
    if python(*ask).returncode:
        built = python("setup.py", "build_ext", "--inplace")
        if built.returncode:
            raise SystemExit(f"The build failed:\n{built.stdout[-3000:]}")
    return f"libjpeg-turbo {python(*ask).stdout.split()[-1]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    compare.add_arguments(parser, images=8192)
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for the report")
    parser.add_argument("--cpu", action="store_true", help="check this script without a GPU")
    arguments = parser.parse_args()
    if not arguments.cpu and not torch.cuda.is_available():
        parser.error("torch finds no GPU. Without one, run benchmarks/compare.py.")

    gpu = "no GPU" if arguments.cpu else torch.cuda.get_device_name()
    machine = (
        f"{gpu}, {cores()} cores, Python {platform.python_version()}, "
        f"torch {torch.__version__}, {build()}"
    )
    tests = python("-m", "pytest", "-q", "--tb=short", "tests/gpu")
    print(tests.stdout[-6000:], flush=True)
    comparison, results = compare.run(arguments, "cpu" if arguments.cpu else "cuda")
    print(comparison)

    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "gpu_report.md").write_text(
        f"# GPU report\n\n{machine}\n\n## Tests\n\n```\n{tests.stdout[-6000:].strip()}\n```\n\n"
        f"## Speed\n\n{comparison}\n",
        encoding="utf-8",
    )
    figures = {name: dataclasses.asdict(result) for name, result in results.items()}
    summary = {"machine": machine, "tests": tests.stdout.strip().splitlines()[-1], "speed": figures}
    (arguments.out / "gpu_report.json").write_text(json.dumps(summary, indent=2))
    failed = any((result.problem or "").startswith("failed") for result in results.values())
    return 1 if tests.returncode or failed else 0


if __name__ == "__main__":
    sys.exit(main())
