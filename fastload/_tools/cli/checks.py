"""What this machine and environment offer fastload, and the fix for each gap."""

import importlib.metadata
import importlib.util
import os
import platform
import shutil
from dataclasses import dataclass
from typing import Literal

import PIL
import torch

from fastload import _core
from fastload._device import cuda
from fastload._engines.cpu import SIMD_NAMES
from fastload._engines.gpu import dali
from fastload._engines.gpu.decoders import nvjpeg
from fastload._engines.gpu.launcher import OLDEST_TRITON, missing_tool
from fastload._runtime import pillow
from fastload._runtime.cores import cgroup_quotas, default_threads, usable_cores
from fastload._runtime.versions import installed_version, release

_SHARED_MEMORY = "/dev/shm"
_ENOUGH_SHARED_MEMORY = 2**30


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "gap", "optional"]  # "optional" is absent, at little or no cost here.
    found: str
    fix: str | None = None


def _lacks_for_gpu(name: str, purpose: str, fix: str) -> Check:
    if cuda.available():
        return Check(name, "gap", f"not installed; it {purpose}", fix)
    return Check(name, "optional", f"not installed; with a GPU, it {purpose}", fix)


def _cores() -> Check:
    usable, present = usable_cores(), os.cpu_count() or 1
    found = f"{usable} of {present} usable, and a loader starts {default_threads()} threads"
    if usable >= present:
        return Check("cores", "ok", found)
    if any(quota <= usable for quota in cgroup_quotas()):
        fix = "Raise the container's CPU limit: docker run --cpus, or Kubernetes' limits.cpu."
    else:
        fix = "Widen the process's CPU affinity: taskset, or Slurm's --cpus-per-task."
    return Check("cores", "gap", found, fix)


def _simd() -> Check:
    best = _core.usable_simd()[-1]
    if _core.simd() != best:
        return Check("SIMD", "gap", f"{SIMD_NAMES[best]} is turned off", "unset FASTLOAD_SIMD")
    if best != "portable":
        return Check("SIMD", "ok", SIMD_NAMES[best])
    found = f"portable code, since this {platform.machine()} processor has no AVX2"
    fix = "Use an x86-64 machine with AVX2. In a virtual machine, pass the host's CPU type through."
    return Check("SIMD", "gap", found, fix)


def _libjpeg() -> Check:
    if version := _core.libjpeg_version():
        return Check("libjpeg-turbo", "ok", version)
    found = "not in this build, so Pillow decodes irregular JPEGs, which is slower"
    fix = (
        "Install libjpeg-dev (apt), libjpeg-turbo-devel (dnf), libjpeg-turbo (conda) or jpeg-turbo "
        "(brew). Then, in fastload's checkout: pip install --force-reinstall --no-deps ."
    )
    return Check("libjpeg-turbo", "gap", found, fix)


def _pillow() -> Check:
    if not pillow.HAS_LIBJPEG_TURBO:
        found = f"{PIL.__version__} is built on IJG's libjpeg, so it decodes all JPEGs itself"
        return Check("Pillow-SIMD", "gap", found, "pip install --force-reinstall pillow")
    if ".post" in PIL.__version__:  # Its mark, which Pillow's own releases do not have.
        return Check("Pillow-SIMD", "ok", PIL.__version__)
    found = f"plain Pillow {PIL.__version__}; Pillow-SIMD speeds up only what runs in Python"
    fix = 'pip uninstall pillow && CC="cc -mavx2" pip install pillow-simd'
    return Check("Pillow-SIMD", "optional", found, fix)


def _cuda() -> Check:
    if cuda.available():
        names = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
        gpus = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names))
        return Check("CUDA", "ok", f"{torch.version.cuda}, with {gpus}")
    cause, fix = cuda.absence()
    return Check("CUDA", "gap", cause, f"{fix}.")


def _dali() -> Check:
    package = dali.package_name()
    if not dali.is_installed():
        return _lacks_for_gpu("DALI", "decodes and resizes JPEGs", f"pip install {package}")
    names = {
        (x.metadata["Name"] or "").replace("_", "-") for x in importlib.metadata.distributions()
    }
    copies = {
        x: installed_version(x) or "" for x in sorted(names) if x.startswith("nvidia-dali-cuda")
    }
    found = ", ".join(f"{name} {version}" for name, version in copies.items()) or "installed"
    if len(copies) > 1:
        fix = f"pip uninstall {' '.join(copies)} && pip install {package}"
        return Check("DALI", "gap", f"{found}, which overwrite each other's files", fix)
    for name, version in copies.items():
        if release(version) < dali.OLDEST_DALI:
            return Check("DALI", "gap", f"{found} is too old", f"pip install --upgrade {name}")
    return Check("DALI", "ok", found)


def _nvjpeg() -> Check:
    decoder, fix = nvjpeg.installed(), "pip install torchcodec"
    if decoder is None:
        return _lacks_for_gpu("nvJPEG", "decodes JPEGs without DALI", fix)
    if "torchcodec" in decoder.lower():
        return Check("nvJPEG", "ok", f"through {decoder}")
    return Check("nvJPEG", "optional", f"through {decoder}; TorchCodec's is preferred", fix)


def _triton() -> Check:
    if importlib.util.find_spec("triton") is None:
        fix = "Install a CUDA build of torch for Linux, which brings the Triton that suits it."
        return _lacks_for_gpu("Triton", "runs the augmentations", fix)
    found = installed_version("triton") or installed_version("pytorch-triton") or "installed"
    if () < release(found) < OLDEST_TRITON:
        fix = "Upgrade to torch 2.8 or later, which brings a newer one."
        return Check(
            "Triton", "gap" if cuda.available() else "optional", f"{found} is too old", fix
        )
    if missing := missing_tool():
        fix = "Install gcc and python3-dev."
        return Check(
            "Triton", "gap" if cuda.available() else "optional", f"{found}: {missing}", fix
        )
    return Check("Triton", "ok", found)


def _nvml() -> Check:
    if importlib.util.find_spec("pynvml") is None:
        return _lacks_for_gpu("NVML", "tells diagnose the GPU's use", "pip install nvidia-ml-py")
    return Check("NVML", "ok", f"nvidia-ml-py {installed_version('nvidia-ml-py') or ''}".rstrip())


def _shared_memory() -> Check:
    name, fix = "/dev/shm", "Give the container more: docker run --shm-size=8g, or --ipc=host."
    if platform.system() != "Linux":
        return Check(name, "ok", "not used on this system")
    free = shutil.disk_usage(_SHARED_MEMORY).free if os.access(_SHARED_MEMORY, os.W_OK) else 0
    found = f"{free / 2**20:,.0f} MiB free"
    if free >= _ENOUGH_SHARED_MEMORY:
        return Check(name, "ok", found)
    return Check(name, "gap", f"{found}; workers may run out, though threads need none", fix)


ALL = (
    _cores,
    _simd,
    _libjpeg,
    _pillow,
    _cuda,
    _dali,
    _nvjpeg,
    _triton,
    _nvml,
    _shared_memory,
)
