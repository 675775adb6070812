"""What a loader tells its user, and remembers having told."""

import os
import sys
import sysconfig
import warnings
from pathlib import Path
from types import FrameType

_LIBRARIES = f"{Path(__file__).parents[1]}{os.sep}", sysconfig.get_path("stdlib"), "<frozen"


class WarningLog:
    def __init__(self) -> None:
        self._topics: set[str] = set()
        self.skipped: dict[str, str] = {}  # The error of each sample that was dropped.

    def once(self, topic: str, text: str | None = None) -> None:
        if topic not in self._topics:
            self._topics.add(topic)
            warn(text or topic)

    def report_skipped(self, failures: dict[str, str]) -> None:
        new = {name: error for name, error in failures.items() if name not in self.skipped}
        if new:
            self.skipped.update(new)
            warn("Skipped " + "; ".join(f"{name} ({error})" for name, error in new.items()))


def warn(text: str) -> None:
    """Warns at the user's own line."""
    warnings.warn(f"fastload: {text}", stacklevel=_users_frame()[1])


def is_library(file: str) -> bool:
    """Whether code from this file is not the user's own."""
    return file.startswith(_LIBRARIES) or "/site-packages/" in file or "/dist-packages/" in file


def users_line() -> str:
    frame = _users_frame()[0]
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def _users_frame() -> tuple[FrameType, int]:
    """The innermost that is in no library, or else the outermost. Also its level for a warning."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and is_library(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    return frame, level
