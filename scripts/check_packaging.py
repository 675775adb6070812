"""Installs the last commit in each way that a user can, and runs the main job with each.

It needs micromamba for the wheel and for GCC 8, and libjpeg-turbo's headers for the sdist.
"""

import argparse
import shutil
import sys
import tempfile
import venv
from pathlib import Path

from scripts import build_wheels
from scripts.build_wheels import CHECKOUT, conda, run


def check(scratch: Path) -> None:
    clone, out, python = scratch / "clone", scratch / "dist", scratch / "user" / "bin" / "python"
    run("git", "clone", CHECKOUT, clone)
    job = shutil.copy(clone / "scripts" / "installed_job.py", scratch)
    venv.create(scratch / "user", with_pip=True)
    run(python, "-m", "pip", "install", "--upgrade", "pip", "build")
    run(python, "-m", "build", "--sdist", "--outdir", out, clone)
    wheel = build_wheels.build("{}.{}".format(*sys.version_info), "x86_64", out)
    gcc_8 = conda("gcc-8", "gxx_impl_linux-64=8.5", "sysroot_linux-64=2.17")
    oldest = {"CXX": str(gcc_8 / "bin" / "x86_64-conda-linux-gnu-g++")}
    ways = {
        "A wheel": (wheel, "with", {}),
        "An sdist": (next(out.glob("*.tar.gz")), "with", {}),
        "A git URL, compiled by GCC 8,": (f"git+{clone.as_uri()}", "without", oldest),
    }
    install = python, "-m", "pip", "install", "--no-cache-dir", "--no-compile"
    for name, (package, libjpeg, compiler) in ways.items():
        run(python, "-m", "pip", "uninstall", "--yes", "fastload-torch")
        setting = f"-Ccmake.define.FASTLOAD_LIBJPEG={libjpeg == 'with'}"
        run(*install, setting, package, **compiler)
        run(python, job, libjpeg, PYTHONPATH="")
        print(f"{name} passed, {libjpeg} libjpeg-turbo.", flush=True)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory(prefix="fastload-packaging-") as folder:
        check(Path(folder))
