"""A sampling profiler, which names places as a user would."""

import contextlib
import gc
import itertools
import linecache
import os
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FrameType

from fastload._runtime.warning_log import is_library
from fastload._tools.diagnose.measurements import Profile, Spot

_INTERVAL = 0.002
_SWITCH_SECONDS = 5e-5
_READS_AN_IMAGE = re.compile(r"\b(imread|imdecode)\(")  # In C, and so without a frame.
_DECODERS = {
    ("PIL/Image.py", "open"),
    ("PIL/ImageFile.py", "load"),
    ("torchvision/datasets/folder.py", "pil_loader"),
    ("fastai/vision/core.py", "load_image"),
    *(("torchvision/io/image.py", f"decode_{kind}") for kind in ("image", "jpeg", "png")),
}
_TRANSFORM_FOLDERS = ("torchvision/transforms/", "timm/data/", "albumentations/", "fastai/vision/")
# For a batch, and for threads to start and end.
_ENGINE_WAITS = (
    "fastload/_pipeline/iteration/prefetch.py",
    "fastload/_runtime/threads.py",
    "fastload/_pipeline/pending.py",
    "fastload/_pipeline/compiled/reading.py",
    "fastload/_pipeline/compiled/speculation.py",
)
_CONTAINERS = ("Compose", "RandomApply", "RandomChoice", "RandomOrder", "OneOf")

# The class of each frame that is a transform's call, and the function of each that is a hook's.
_Owners = dict[FrameType, str | None]


def sample(work: Callable[[], object], seconds: float) -> Counter[Spot]:
    """Calls `work` again and again, and gives the seconds that it spent in each place."""
    found: Counter[Spot] = Counter()
    root, thread, ended = sys._getframe(), threading.get_ident(), threading.Event()

    def watch() -> None:
        before = time.perf_counter()
        owners: _Owners = {}
        while not ended.wait(_INTERVAL):
            with _no_collection():
                frames = _stack(sys._current_frames().get(thread), root)
                # Once for each frame. A second read of its variables frees their earlier values.
                owners = {x: owners[x] if x in owners else _owner(x) for x in frames}
            # By time and not by count, since Python code lets this thread run less often.
            now = time.perf_counter()
            if frames and not ended.is_set():
                found[_spot(frames, owners)] += now - before  # type: ignore[assignment]
            before = now

    watcher = threading.Thread(target=watch, name="fastload-profiler", daemon=True)
    # Or the watcher would get its turn mostly where `work` releases the GIL, and blame that place.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        watcher.start()
        repeat(work, seconds)
    finally:
        sys.setswitchinterval(interval)
        ended.set()
        watcher.join(5)
    return found


def repeat(work: Callable[[], object], seconds: float) -> None:
    """At least once."""
    deadline = time.perf_counter() + seconds
    work()
    while time.perf_counter() < deadline:
        work()


def profile_of(samples: Iterable[Mapping[Spot, float]]) -> Profile:
    seconds: Counter[Spot] = Counter()
    for each in samples:
        seconds.update(each)
    return Profile({spot: x / seconds.total() for spot, x in seconds.most_common()})


def users_line(frame: FrameType | None) -> str | None:
    """The innermost line of a stack that is not a library's."""
    return next((_name(x, x.f_lineno) for x in _stack(frame, None) if _is_users(x)), None)


def name_as_step(frame: FrameType) -> str:
    """What a profile calls it, if it is a step of a transform."""
    return (not _is_users(frame) and _owner(frame)) or _name(frame, frame.f_code.co_firstlineno)


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """For reading another thread's frames, during which nothing may be freed.

    A finaliser can give up the GIL. The thread then runs on, and Python 3.11 reads a dead frame.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _stack(frame: FrameType | None, root: FrameType | None) -> list[FrameType]:
    """The innermost first."""
    frames = []
    while frame is not None and frame is not root:
        frames.append(frame)
        frame = frame.f_back
    return frames


def _spot(frames: list[FrameType], owners: _Owners) -> Spot:
    if "ActivationStats.hook" in owners.values():
        return Spot("fastai's ActivationStats", "activation_stats")
    if any(_is_in(x, "torch/nn/parallel/data_parallel.py") for x in frames):
        return Spot("nn.DataParallel", "data_parallel")
    if _awaits_engine(frames):
        return Spot("waiting for fastload's threads", "engine")
    depth = next((i for i, x in enumerate(frames) if _is_users(x)), len(frames))
    called, outer = frames[:depth], frames[depth:]  # What the user's innermost line has called.
    line = linecache.getline(outer[0].f_code.co_filename, outer[0].f_lineno or 0) if outer else ""
    if _READS_AN_IMAGE.search(line) or any(
        x.f_code.co_name == name and _is_in(x, file) for x in called for file, name in _DECODERS
    ):
        return Spot("reading and decoding files", "decoding")
    for frame in reversed(called):
        if _is_transforms(frame) and (name := owners[frame]) and name not in _CONTAINERS:
            return Spot(name, "transform")
    if not outer:
        return Spot(_library_name(called), "library")
    inner = [*itertools.takewhile(lambda x: not _is_in(x, "torchvision/transforms/"), outer)]
    if len(inner) < len(outer):  # The step itself is named, and not what it calls.
        return Spot(name_as_step([*filter(_is_users, inner)][-1]), "transform")
    return Spot(_name(outer[0], outer[0].f_lineno), "user")


def _is_in(frame: FrameType, path: str) -> bool:
    return f"/{path}" in frame.f_code.co_filename


def _is_users(frame: FrameType) -> bool:
    return not is_library(frame.f_code.co_filename)


def _name(frame: FrameType, line: int | None) -> str:
    return f"{frame.f_code.co_name} ({os.path.basename(frame.f_code.co_filename)}:{line})"


def _awaits_engine(frames: list[FrameType]) -> bool:
    calls = (x for x in frames if not (_is_in(x, "threading.py") or _is_in(x, "concurrent/")))
    caller = next(calls, frames[0])
    return caller is not frames[0] and any(_is_in(caller, x) for x in _ENGINE_WAITS)


def _is_transforms(frame: FrameType) -> bool:
    is_call = frame.f_code.co_name in ("__call__", "forward", "encodes")
    return is_call and any(_is_in(frame, folder) for folder in _TRANSFORM_FOLDERS)


def _owner(frame: FrameType) -> str | None:
    if frame.f_code.co_name == "hook_fn" and _is_in(frame, "fastai/callback/hook.py"):
        function = getattr(frame.f_locals.get("self"), "hook_func", None)
        return getattr(function, "__qualname__", None)
    instance = frame.f_locals.get("self") if _is_transforms(frame) else None
    return None if instance is None else type(instance).__name__


def _library_name(frames: list[FrameType]) -> str:
    if any("collate" in x.f_code.co_name for x in frames):
        return "collating"
    if any(_is_in(x, "multiprocessing/") for x in frames):
        return "starting workers and receiving from them"
    return f"inside {str(frames[0].f_globals.get('__name__')).partition('.')[0]}"
