"""Builds manylinux_2_28 wheels into dist/, on an x86-64 Linux machine that has micromamba.

The compilers, glibc 2.28, each Python and libjpeg-turbo come from conda-forge, into build/conda/.
libjpeg-turbo and libstdc++ are linked statically. auditwheel checks each wheel.
"""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parent.parent
PYTHONS = "3.10", "3.11", "3.12", "3.13", "3.14"
SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
_GCC, _GLIBC, _LIBJPEG = "14", "2.28", "3.1"  # Later packages lack the static libjpeg.


def run(*command: Any, **variables: Any) -> None:
    """Shows the output only of a command that fails."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run([*map(str, command)], env=environment, text=True, capture_output=True)
    if result.returncode:
        raise SystemExit(f"{result.stdout}{result.stderr}\nFailed: {' '.join(result.args)}")


def conda(name: str, *arguments: str) -> Path:
    """The prefix of an environment, which is created the first time."""
    prefix = CHECKOUT / "build" / "conda" / name
    if not (done := prefix / ".done").exists():
        if not shutil.which("micromamba"):
            raise SystemExit("micromamba was not found. Install it, and put it on the PATH.")
        run("micromamba", "create", "--yes", "--prefix", prefix, "-c", "conda-forge", *arguments)
        done.touch()
    return prefix


def python(version: str) -> Path:
    return conda(f"python-{version}", f"python={version}", "pip", "python-gil") / "bin" / "python"


def build(version: str, machine: str, out: Path) -> Path:
    subdir = SUBDIRS[machine]
    compiler = f"gxx_impl_{subdir}={_GCC}", f"sysroot_{subdir}={_GLIBC}"
    compilers = conda(f"gcc-{machine}", *compiler) / "bin"
    jpeg = conda(f"jpeg-{machine}", "--platform", subdir, f"libjpeg-turbo={_LIBJPEG}")
    tools = conda("tools", "auditwheel", "patchelf", "wheel", "ccache") / "bin"
    definitions = {
        "CMAKE_CXX_COMPILER": compilers / f"{machine}-conda-linux-gnu-g++",
        "CMAKE_CXX_COMPILER_LAUNCHER": tools / "ccache",  # All Pythons share most of the objects.
        "CMAKE_MODULE_LINKER_FLAGS": "-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL",
        "JPEG_INCLUDE_DIR": jpeg / "include",
        "JPEG_LIBRARY_RELEASE": jpeg / "lib" / "libjpeg.a",
        "FASTLOAD_NOTICES": _licences(jpeg),
    }
    with tempfile.TemporaryDirectory() as scratch:
        run(
            *(python(version), "-m", "pip", "wheel", "--no-deps", "--wheel-dir", scratch, CHECKOUT),
            *(f"-Ccmake.define.{name}={value}" for name, value in definitions.items()),
            CCACHE_DIR=CHECKOUT / "build" / "ccache",
            CCACHE_NOHASHDIR=1,  # Each build has a folder of its own.
            _PYTHON_HOST_PLATFORM=f"linux-{machine}",
            SETUPTOOLS_EXT_SUFFIX=f".cpython-{version.replace('.', '')}-{machine}-linux-gnu.so",
        )
        (wheel,) = Path(scratch).glob("*.whl")
        # auditwheel accepts a named platform only for its own machine, so it finds the oldest.
        options = "--plat", "auto", "--only-plat", "--wheel-dir", Path(scratch, "checked")
        run(tools / "auditwheel", "repair", *options, wheel, PATH=f"{tools}:{os.environ['PATH']}")
        (checked,) = Path(scratch).glob("checked/*.whl")
        major, minor = map(int, _GLIBC.split("."))
        if min(map(int, re.findall(rf"manylinux_{major}_(\d+)", checked.name))) > minor:
            raise SystemExit(f"{checked.name} needs a later glibc than {_GLIBC}.")
        tag = f"manylinux_{major}_{minor}_{machine}"
        run(tools / "wheel", "tags", "--remove", "--platform-tag", tag, checked)
        (tagged,) = Path(scratch).glob("checked/*.whl")
        out.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(tagged, out))


def _licences(jpeg: Path) -> Path:
    """The folder in which libjpeg-turbo's package has those that must go with a copy of it."""
    return next(jpeg.glob("share/doc/libjpeg-turbo*"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", nargs="+", choices=PYTHONS, default=PYTHONS)
    parser.add_argument("--machine", nargs="+", choices=SUBDIRS, default=SUBDIRS)
    arguments = parser.parse_args()
    for machine in arguments.machine:
        for version in arguments.python:
            print(build(version, machine, CHECKOUT / "dist").relative_to(CHECKOUT), flush=True)


if __name__ == "__main__":
    main()
