"""Which settings of a known transform can be compared by their whole value."""

import math
from collections.abc import Mapping, Sequence
from enum import Enum
from numbers import Number
from typing import Any

import numpy as np
import torch

# What every torch.nn.Module has, and no transform's result depends on.
_BOILERPLATE = vars(torch.nn.Module()).keys() - {"_modules"}
_CONSTANTS = (str, bytes, type(None), Number, np.generic, Enum, type, torch.dtype, torch.device)
_LARGEST_ARRAY = 256  # A guard compares every element for each sample.


def settings_of(step: Any) -> dict[str, Any]:
    """The attributes that a known step's rule may read."""
    own = {name: x for name, x in vars(step).items() if name not in _BOILERPLATE}
    if hasattr(step, "_AUGMENTATION_SPACE"):  # v2's policies keep it in their class.
        own["_AUGMENTATION_SPACE"] = step._AUGMENTATION_SPACE
    return own


def is_constant(value: Any) -> bool:
    return isinstance(value, _CONSTANTS)


def is_small_array(value: Any) -> bool:
    is_array = isinstance(value, torch.Tensor | np.ndarray) and value.dtype != object
    return is_array and math.prod(value.shape) <= _LARGEST_ARRAY


def is_comparable(value: Any) -> bool:
    """A callable is an inner step or a function, and is judged where a rule meets it."""
    if is_constant(value) or is_small_array(value):
        return True
    if isinstance(value, Mapping | Sequence):
        return all(map(is_comparable, value.values() if isinstance(value, Mapping) else value))
    return callable(value)
