"""Gathers in .carry/ what the GPU report needs on a machine that has torch and no network."""

import argparse
import fnmatch
import hashlib
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from benchmarks.gpu.processes import CHECKOUT, python
from benchmarks.harness import photos
from scripts import build_wheels

KIT, SITE = CHECKOUT / ".carry", CHECKOUT / ".site"
_PHOTO_BYTES = 20_000_000
# Not their large dependencies, such as pandas. Tests that lack one of those are skipped.
_WHEELS = (
    *("lmdb", "xxhash", "psutil", "tqdm", "wrapt", "filelock"),
    *("pytest", "pluggy", "iniconfig", "packaging", "pygments"),
    *("lightning", "lightning-utilities", "torchmetrics", "pyyaml"),
    *("fastai", "fastcore", "fasttransform", "fastprogress", "fastdownload", "plum-dispatch"),
    *("beartype", "python-fasthtml", "starlette", "python-multipart", "itsdangerous"),
    *("httpx2", "httpcore2", "truststore", "anyio", "h11", "idna"),
    *("rich", "markdown-it-py", "mdurl", "requests", "urllib3", "certifi", "charset-normalizer"),
)


def _download_wheels(version: str) -> None:
    platforms = [f"--platform=manylinux{x}_x86_64" for x in ("2014", "_2_28")]
    options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={version}"]
    command = [sys.executable, "-m", "pip", "download", *options, *platforms, *_WHEELS]
    subprocess.run([*command, "--dest", KIT / "whl"], check=True)


def _sources_digest() -> str:
    files = sorted(CHECKOUT.glob("csrc/*/*"))
    return hashlib.sha256(b"".join(x.read_bytes() for x in files)).hexdigest()


def _build_core(version: str) -> None:
    """Here, so that the other machine needs no compiler, and spends no time on it."""
    with tempfile.TemporaryDirectory() as scratch:
        wheel = build_wheels.build(version, "x86_64", Path(scratch))
        with zipfile.ZipFile(wheel) as archive:
            (name,) = fnmatch.filter(archive.namelist(), "fastload/_core.*.so")
            (KIT / Path(name).name).write_bytes(archive.read(name))
    (KIT / "sources.sha256").write_text(_sources_digest())


def _install_core() -> None:
    if (KIT / "sources.sha256").read_text() != _sources_digest():
        raise SystemExit(f"csrc/ has changed since {KIT} was made. Run `make gpu-kit` again.")
    for core in KIT.glob("_core.*.so"):
        (target := CHECKOUT / "fastload" / core.name).unlink(missing_ok=True)  # It may be in use.
        shutil.copy(core, target)


def _copy_photos(folder: Path) -> None:
    (KIT / "photos").mkdir()
    room = _PHOTO_BYTES
    for number, file in enumerate(photos.find(folder)):
        if (size := file.stat().st_size) <= room:
            shutil.copy(file, KIT / "photos" / f"{number:05}{file.suffix}")
            room -= size


def unpack(deadline: float) -> None:
    """If there is a kit, installs what this machine lacks into .site/, for later processes."""
    if not KIT.is_dir():
        return
    _install_core()
    wheels = [str(x) for x in sorted(KIT.glob("whl/*.whl")) if not _is_installed(x)]
    if wheels and not SITE.is_dir():
        install = ["-m", "pip", "install", "--no-index", "--no-deps", f"--target={SITE}"]
        status, output = python([*install, *wheels], deadline)
        if status != 0:
            raise SystemExit(
                f"The wheels in {KIT} did not install. Make the kit for this Python, with "
                f"`make gpu-kit KIT_PYTHON={sys.version_info.major}.{sys.version_info.minor}`.\n"
                + output[-1000:]
            )
    sys.path.append(str(SITE))
    os.environ["PYTHONPATH"] += f"{os.pathsep}{SITE}"
    if (KIT / "photos").is_dir():
        os.environ.setdefault("FASTLOAD_TEST_DATA", str(KIT))


def _is_installed(wheel: Path) -> bool:
    return any(importlib.metadata.distributions(name=wheel.name.partition("-")[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="photos; without it, none are taken")
    parser.add_argument("--python", default="3.12", help="the version on the GPU's machine")
    arguments = parser.parse_args()
    if arguments.folder and arguments.folder.resolve().is_relative_to(KIT):
        parser.error(f"{KIT} is made anew. Give photos that are outside it.")
    shutil.rmtree(KIT, ignore_errors=True)
    _download_wheels(arguments.python)
    _build_core(arguments.python)
    if arguments.folder:
        _copy_photos(arguments.folder)
    size = sum(file.stat().st_size for file in KIT.rglob("*") if file.is_file())
    print(f"{KIT.name}/ has {size / 1e6:.1f} MB. Take it along, and run `make gpu-report`.")


if __name__ == "__main__":
    main()
