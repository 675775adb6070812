"""What trials have found on this machine, kept in a file from run to run."""

import contextlib
import dataclasses
import hashlib
import json
import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

import fastload
from fastload import _core
from fastload._device.cuda import Cuda
from fastload._engines.engine import CannotServe, Unusable
from fastload._engines.gpu import dali, launcher
from fastload._ir.sources import CacheError
from fastload._runtime.versions import installed_version

_PACKAGES = "torch", "torchvision", "torchcodec", "triton", "pytorch-triton"
_PATIENCE_SECONDS = 300  # For another process's trial.


@dataclass(frozen=True)
class Verdict:
    """How an engine did in a trial."""

    rate: float | None = None  # Images a second, if it was timed.
    cause: str | None = None  # Why it cannot be used.
    is_fault: bool = False  # Whether its user would have expected it to work.
    may_pass: bool = False  # Then it is not remembered.

    @classmethod
    def of(cls, error: Exception) -> "Verdict":
        # After its first line, CUDA's message is advice for debugging.
        lines = str(error).strip().splitlines() or [type(error).__name__]
        cause = lines[0] if "CUDA" in lines[0] else " ".join(lines)
        if is_full := isinstance(error, MemoryError) or "out of memory" in cause.lower():
            cause = "there was too little free memory to try it"
        is_expected = isinstance(error, CannotServe | CacheError)
        return cls(
            cause=cause.rstrip(". ")[:600],
            is_fault=isinstance(error, Unusable) or not is_expected,
            may_pass=is_full or isinstance(error, CacheError),
        )


def digest(facts: object) -> str:
    return hashlib.blake2b(repr(facts).encode(), digest_size=12).hexdigest()


def place_for(cuda: Cuda) -> Path:
    """The file for this machine. Whatever might mend a fault gives it a new name."""
    driver = Path("/proc/driver/nvidia/version")
    core = os.stat(_core.__file__)
    facts = (
        (platform.node(), cuda.name(), driver.read_text() if driver.exists() else None),
        (platform.python_version(), fastload.__version__, core.st_size, core.st_mtime_ns),
        [installed_version(name) for name in (*_PACKAGES, dali.package_name())],
        (torch.version.cuda, launcher.missing_tool()),
    )
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(folder, "fastload", f"engines-{digest(facts)}.json")


class VerdictFile:
    """Get one from opened(). One that cannot be read counts as empty."""

    def __init__(self, place: Path) -> None:
        self.place = place
        self.workloads: dict[str, dict[str, Verdict]] = {}  # By a digest, and then by engine.
        self.told: set[str] = set()  # What a warning has been given of.
        self.unfinished: set[str] = set()  # Engines whose trial ended the process that began it.
        with contextlib.suppress(OSError, ValueError, TypeError, LookupError, AttributeError):
            saved = json.loads(place.read_bytes())
            self.workloads, self.told, self.unfinished = (
                {
                    workload: {name: Verdict(**fields) for name, fields in verdicts.items()}
                    for workload, verdicts in saved["workloads"].items()
                },
                set(saved["told"]),
                set(saved["unfinished"]),
            )

    def is_news(self, text: str) -> bool:
        """True only the first time on this machine."""
        is_new = text not in self.told
        self.told.add(text)
        return is_new

    def save(self) -> bool:
        """False where the folder cannot be written. Each run then makes its own trials."""
        contents = {
            "workloads": {
                workload: {
                    name: dataclasses.asdict(x) for name, x in verdicts.items() if not x.may_pass
                }
                for workload, verdicts in self.workloads.items()
            },
            "told": sorted(self.told),
            "unfinished": sorted(self.unfinished),
        }
        draft = self.place.with_suffix(f".{os.getpid()}")
        try:
            draft.write_text(json.dumps(contents, indent=1))
            draft.replace(self.place)
        except OSError:
            return False
        return True


@contextlib.contextmanager
def opened(place: Path) -> Iterator[VerdictFile]:
    """Under a lock, so that a machine's ranks share one trial, and none disturbs its timing."""
    import filelock  # It is slow to import, and only a GPU needs it.

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):  # A timeout is an OSError.
            place.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(place.with_suffix(".lock"), _PATIENCE_SECONDS))
        file = VerdictFile(place)
        stack.callback(file.save)
        yield file
