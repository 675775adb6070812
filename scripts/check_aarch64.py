"""Runs the pixel tests with the aarch64 wheel, under qemu-user. It shows nothing about speed."""

import os
import shutil
import subprocess
import sys
import tempfile

from scripts import build_wheels
from scripts.build_wheels import CHECKOUT, conda, run

PYTHON = "3.11"
PACKAGES = "torch==2.9.1", "torchvision==0.24.1", "pytest", "hypothesis"  # That torch has no CUDA.
TESTS = "test_pixels.py", "test_pillow.py"  # They start no workers, whose threads crash QEMU.


def main() -> None:
    if not (qemu := shutil.which("qemu-aarch64")):
        sys.exit("qemu-aarch64 was not found. Install qemu-user.")
    site = CHECKOUT / "build" / "aarch64"
    wheel = build_wheels.build(PYTHON, "aarch64", CHECKOUT / "dist")
    platforms = (f"--platform=manylinux{x}_aarch64" for x in ("2014", "_2_27", "_2_28"))
    install = sys.executable, "-m", "pip", "install", "--upgrade", "--target", site, *platforms
    options = "--only-binary=:all:", f"--python-version={PYTHON}"
    run(*install, *options, *(["--no-deps"] if (site / "torch").exists() else PACKAGES), wheel)
    prefix = conda("python-aarch64", "--platform", "linux-aarch64", f"python={PYTHON}")
    root = CHECKOUT / "build/conda/gcc-aarch64/aarch64-conda-linux-gnu/sysroot"
    tests = (CHECKOUT / "tests" / "public" / name for name in TESTS)
    pytest = (
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-o",
        "pythonpath=tests",
        "-o",
        "filterwarnings=",
        *tests,
        *sys.argv[1:],
    )
    command = [qemu, "-L", root, prefix / "bin" / "python", *pytest]
    environment = os.environ | {"PYTHONPATH": str(site), "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as elsewhere:  # So that the installed copy is imported.
        sys.exit(subprocess.run([*map(str, command)], cwd=elsewhere, env=environment).returncode)


if __name__ == "__main__":
    main()
