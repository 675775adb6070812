"""Launches the kernels, compiled for a GPU or in Triton's interpreter."""

import importlib.util
import os
import shutil
import sysconfig
import threading
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from fastload._engines.gpu.passes import Launch, PassKind
from fastload._runtime.versions import release

OLDEST_TRITON = (3, 4)  # In older interpreters, the kernels cannot be checked.
BLOCK = 256  # Pixels for each program.
SURVEY_BLOCK = 1024
# The interpreter's cost is for each operation, so there a program takes a whole image.
_INTERPRETED_BLOCK = 1 << 16
# The interpreter patches Triton's modules while it runs, and a kernel compiles at its first launch.
_lock = threading.Lock()


@dataclass(frozen=True)
class KernelMemory:
    """What the offsets in a table count from."""

    table: torch.Tensor
    source: torch.Tensor
    scratch: torch.Tensor
    out: torch.Tensor  # Images, channels, height, width.


def obstacle(device: torch.device) -> str | None:
    """Why the kernels cannot run there."""
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed (it comes with torch's CUDA builds for Linux)"
    import triton

    if release(triton.__version__) < OLDEST_TRITON:
        return f"Triton {triton.__version__} is too old (torch 2.8 or later brings a newer one)"
    from fastload._engines.gpu import kernels

    if kernels.INTERPRETED:
        return None if device.type == "cpu" else "TRITON_INTERPRET is set, which is for the CPU"
    if device.type != "cuda":
        return "without a GPU, the kernels need TRITON_INTERPRET=1, set before Triton is imported"
    return None


def missing_tool() -> str | None:
    """What Triton lacks for building its launchers, and the fix."""
    if not any(map(shutil.which, os.environ.get("CC", "").split()[:1] or ("gcc", "clang"))):
        return "Triton finds no C compiler (install gcc, or set CC)"
    if not os.path.exists(os.path.join(sysconfig.get_config_var("INCLUDEPY"), "Python.h")):
        return "Triton finds no Python.h (install python3-dev)"
    return None


def options(kind: PassKind, channels: int) -> dict[str, int]:
    # Levels are truncated, so a fused multiply-add would move some by a whole one.
    return {
        "CHANNELS": channels,
        "BLOCK": SURVEY_BLOCK if kind == PassKind.SURVEY else BLOCK,
        "enable_fp_fusion": False,
    }


def launch(launches: Iterable[Launch], memory: KernelMemory) -> None:
    """On the current stream. A kernel is compiled for the types of `memory`, and for no size."""
    from fastload._engines.gpu import kernels

    with _lock:
        for kind, first, passes, area, reads_scratch in launches:
            chosen = options(PassKind(kind), memory.out.shape[1])
            if kernels.INTERPRETED and kind != PassKind.SURVEY:
                chosen["BLOCK"] = min(1 << area.bit_length(), _INTERPRETED_BLOCK)
            tiles = 1 if kind == PassKind.SURVEY else -(-area // chosen["BLOCK"])
            source = memory.scratch if reads_scratch else memory.source
            kernels.BY_KIND[PassKind(kind)][(passes * tiles,)](
                memory.table, source, memory.scratch, memory.out, first, tiles, **chosen
            )
