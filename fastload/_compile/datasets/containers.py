"""The containers whose item i is their i-th, so that they may be read all at once."""

import sys
from typing import Any

import numpy as np
import torch

from fastload._ir.errors import Unsupported

_POSITIONAL = {list, tuple, range, np.ndarray, np.memmap, torch.Tensor}


def by_position(dataset: Any, name: str) -> Any:
    """The dataset's attribute of this name.

    Raises:
        Unsupported: If it may have keys, as a Series or a dict has, or indexing code of its own.
    """
    container, pandas = getattr(dataset, name), sys.modules.get("pandas")
    kind = type(container)
    if kind in _POSITIONAL or (pandas and kind in (pandas.Index, pandas.RangeIndex)):
        return container
    raise Unsupported(f"the dataset's `{name}` is a {kind.__name__}, and not a list or an array.")


def copied(array: Any) -> Any:
    """Of a tensor or a NumPy array."""
    return array.clone() if isinstance(array, torch.Tensor) else np.array(array)
