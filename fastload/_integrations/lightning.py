"""Reads from the stack what Lightning is doing with a loader."""

import math
from types import FrameType
from typing import Any

_PACKAGES = ("lightning.", "pytorch_lightning.", "lightning_fabric.")


def batch_limit(loader: Any, caller: FrameType | None) -> float | None:
    """Returns the batches after which the caller begins a new epoch, if that is Lightning."""
    limit = math.inf if caller and _is_lightnings(caller) else None
    while caller and _is_lightnings(caller):
        combined = caller.f_locals.get("self")
        limits = getattr(combined, "limits", None) or ()
        for each, most in zip(getattr(combined, "flattened", ()), limits, strict=False):
            if each is loader:
                return float(most)
        caller = caller.f_back
    return limit


def assigning_frame(frame: FrameType | None) -> FrameType | None:
    """Returns the frame that assigns an attribute, past Lightning's wrappers of __setattr__."""
    while frame and (frame.f_code.co_name == "__setattr__" or _is_lightnings(frame)):
        frame = frame.f_back
    return frame


def _is_lightnings(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(_PACKAGES)
