"""Runs the equality tests on the oldest and the newest libraries that fastload allows.

An *overlay* puts other versions of a few libraries in front of those in this environment, which is
cheap. A *stack* is an environment with its own Python and torch, and a wheel of this checkout.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts import build_wheels
from scripts.build_wheels import CHECKOUT, conda, run

FOLDER = CHECKOUT / "build" / "versions"
_OLD_LIBRARIES = (
    "opencv-python-headless==4.8.1.78 albumentations==1.3.1 qudida scipy==1.11.4 "
    "scikit-image==0.21.0 scikit-learn==1.3.2 timm==0.9.16 webdataset==0.2.86"
)
_LIBRARIES = "opencv-python-headless albumentations timm webdataset"
OVERLAYS = {
    "old-libraries": f"pillow==9.3.0 numpy==1.26.4 joblib threadpoolctl {_OLD_LIBRARIES}",
    "albumentations-1.4": "albumentations==1.4.24 albucore==0.0.23 "
    "opencv-python-headless==4.11.0.86",
    "pillow-simd": "pillow-simd",
    "libjpeg-9": "",  # Its Pillow comes from conda-forge.
}
CHEAP = "old-libraries", "albumentations-1.4"
STACKS = {
    "oldest": (
        "3.10",
        "torch==2.4.0 torchvision==0.19.0 pillow==9.1.0 numpy==1.23.0 lmdb==1.4.0 xxhash==3.0.0 "
        f"tqdm==4.60.0 psutil==5.9.6 filelock==3.12.0 wrapt==1.16.0 {_OLD_LIBRARIES}",
    ),
    "torch-2.11": ("3.12", f"torch==2.11.* {_LIBRARIES}"),
    "newest": ("3.14", _LIBRARIES),
}
OVERLAY_TESTS = ("test_versions.py",)
STACK_TESTS = (*OVERLAY_TESTS, "test_equal_weights.py", "test_guard.py", "test_pillow.py")
_VERSIONS = """
import importlib, platform
names = "torch", "PIL", "numpy", "cv2", "albumentations", "timm", "webdataset"
found = [getattr(importlib.import_module(x), "__version__", "?") for x in names]
print(platform.python_version(), *found, sep=" | ")
"""


def overlay(name: str) -> Path:
    if not (done := FOLDER / name / ".done").exists():
        done.parent.mkdir(parents=True, exist_ok=True)
        if packages := OVERLAYS[name].split():
            options = "--no-deps", "--upgrade", "--target", done.parent
            run(sys.executable, "-m", "pip", "install", *options, *packages)
        else:
            version = "{}.{}".format(*sys.version_info)
            prefix = conda(name, f"python={version}", "pillow=9.4", "jpeg=9")
            (done.parent / "PIL").symlink_to(prefix / f"lib/python{version}/site-packages/PIL")
        done.touch()
    return done.parent


def stack(name: str) -> Path:
    """Returns its interpreter."""
    version, packages = STACKS[name]
    python = FOLDER / name / "bin" / "python"
    if not python.exists():
        run(build_wheels.python(version), "-m", "venv", FOLDER / name)
    wheel = build_wheels.build(version, "x86_64", FOLDER / "wheels")
    run(python, "-m", "pip", "uninstall", "--yes", "fastload-torch")
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-compile",
        wheel,
        "pytest",
        "hypothesis",
        *packages.split(),
    )
    return python


def passes(name: str) -> bool:
    environment = os.environ | {"NO_ALBUMENTATIONS_UPDATE": "1", "OMP_NUM_THREADS": "1"}
    python = stack(name) if name in STACKS else Path(sys.executable)
    if name in OVERLAYS:
        environment["PYTHONPATH"] = str(overlay(name))
    tests = STACK_TESTS if name in STACKS else OVERLAY_TESTS
    pytest = "-m", "pytest", "-q", "--tb=short", "-o", "pythonpath=tests", "-o", "filterwarnings="
    with tempfile.TemporaryDirectory() as elsewhere:  # So that the installed copy is imported.
        print(f"{name} | ", end="", flush=True)
        subprocess.run(
            [python, "-Wignore", "-c", _VERSIONS], cwd=elsewhere, env=environment, check=True
        )
        command = [python, *pytest, *(CHECKOUT / "tests" / "public" / x for x in tests)]
        return subprocess.run([*map(str, command)], cwd=elsewhere, env=environment).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*OVERLAYS, *STACKS])
    parser.add_argument("--cheap", action="store_true", help="only those that need no compiler")
    options = parser.parse_args()
    names = options.only or (CHEAP if options.cheap else [*OVERLAYS, *STACKS])
    if failed := [name for name in names if not passes(name)]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
