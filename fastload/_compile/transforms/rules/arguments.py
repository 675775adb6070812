"""What the rules share: reading a transform's arguments.

A rule returns a step's operations, and shows its conversions to the probe. It raises Unsupported
with the end of a sentence that begins with the step's name.
"""

import math
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import torch

from fastload._compile.transforms.probe import Probe
from fastload._ir import operations as ops
from fastload._ir.chance import Library
from fastload._ir.errors import Unsupported
from fastload._runtime import pillow_resize

V1 = "torchvision.transforms.transforms"
V2 = "torchvision.transforms.v2"

Rule = Callable[[Any, Probe], list[ops.Operation]]

_LARGEST_SIDE = 1 << 20
_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


def is_v2(step: Any) -> bool:
    return any(base.__module__.startswith(V2) for base in type(step).__mro__)


def library_of(step: Any) -> Library:
    return Library.TORCHVISION_V2 if is_v2(step) else Library.TORCHVISION_V1


def formula_of(step: Any) -> ops.MatrixFormula:
    return ops.MatrixFormula[library_of(step).name]


def log_ratio_of(step: Any) -> ops.Range:
    """torchvision takes the logarithms in float32, and v2 does so only once."""
    logarithms = step._log_ratio if is_v2(step) else torch.tensor(step.ratio, device="cpu").log()
    if logarithms.dtype != torch.float32:
        raise Unsupported(f"has a ratio of {logarithms.dtype}")
    return range_of(logarithms.tolist(), "logarithms of the ratio", -100)


def whole_numbers(value: Any, what: str, least: int, lengths: tuple[int, ...]) -> list[int]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    if len(values) not in lengths or not all(
        isinstance(number, Integral) and least <= int(number) <= _LARGEST_SIDE for number in values
    ):
        raise Unsupported(f"has the {what} {value!r}")
    return [int(number) for number in values]


def size_of(value: Any) -> ops.Size:
    sides = whole_numbers(value, "size", 1, (1, 2))
    return sides[0], sides[-1]


def triple_of(value: Any, what: str) -> ops.Triple:
    values = torch.as_tensor(value, dtype=torch.float64, device="cpu")
    if values.shape not in [(), (1,), (3,), (1, 1, 1), (3, 1, 1)] or not values.isfinite().all():
        raise Unsupported(f"has a {what} that is not one number for each channel")
    red, green, blue = values.flatten().expand(3).tolist()
    return red, green, blue


def range_of(value: Sequence[float], what: str, least: float) -> tuple[float, float]:
    if len(value) != 2 or not least <= value[0] <= value[1] < math.inf:
        raise Unsupported(f"has the {what} {value!r}")
    return float(value[0]), float(value[1])


def filter_name(mode: Any) -> Any:
    return (
        _PILLOW_FILTERS.get(mode, mode) if isinstance(mode, int) else getattr(mode, "value", mode)
    )


def _interpolation(step: Any) -> Any:
    if isinstance(step.interpolation, str) and not is_v2(step):
        raise Unsupported("names its interpolation by a string")
    return filter_name(step.interpolation)


def resampler_of(step: Any, probe: Probe) -> ops.Resampler:
    name = _interpolation(step)
    return resampler_named(name, probe, probe.is_pillow or bool(step.antialias), is_v2(step))


def resampler_named(
    name: Any, probe: Probe, antialias: bool = True, v2: bool = False
) -> ops.Resampler:
    if name in ("nearest", "nearest-exact"):
        on_tensors = ops.Filter.NEAREST_FLOOR if name == "nearest" else ops.Filter.NEAREST_EXACT
        kind = ops.Filter.NEAREST_PILLOW if probe.is_pillow else on_tensors
        return ops.Resampler(kind, on_pillow=probe.is_pillow)
    if name not in ("bilinear", "bicubic"):
        raise Unsupported(f"uses {name} interpolation, not nearest, bilinear or bicubic")
    kind = ops.Filter[name.upper()]
    if probe.is_pillow:
        return ops.Resampler(kind, down_first=pillow_resize.down_first(), on_pillow=True)
    if probe.backend == ops.Backend.FLOATS:
        arithmetic = ops.Arithmetic.FLOATS
    else:
        arithmetic = ops.Arithmetic.BYTES if v2 else ops.Arithmetic.ROUNDED_FLOATS
    return ops.Resampler(kind, antialias, arithmetic)


def _fill(step: Any, probe: Probe) -> Any:
    if not is_v2(step):
        return step.fill
    fills = step._fill  # `fill` is kept only for show.
    if probe.is_pillow and set(fills) != {"others"}:
        raise Unsupported("has a fill for each type")
    return fills[type(probe.image)] if type(probe.image) in fills else fills.get("others")


def levels_of(fill: Any, probe: Probe) -> ops.Triple:
    if probe.channels == 1 and isinstance(fill, Sequence) and len(fill) > 1:
        raise Unsupported("fills a grey image with a colour")
    return probe.fill_levels(triple_of(0 if fill is None else fill, "fill"))


def border_of(step: Any, probe: Probe) -> ops.Border:
    if step.padding_mode not in ("constant", "edge", "reflect", "symmetric"):
        raise Unsupported(f"has the padding_mode {step.padding_mode!r}")
    fill = _fill(step, probe)
    mode = ops.BorderMode[step.padding_mode.upper()]
    takes_colours = probe.is_pillow or (is_v2(step) and mode == ops.BorderMode.CONSTANT)
    if not (fill is None or isinstance(fill, Real) or takes_colours):
        raise Unsupported("pads a tensor with a fill for each channel")
    levels_of(fill, probe)  # The library rejects a bad fill in any mode.
    if mode != ops.BorderMode.CONSTANT:
        return ops.Border(mode, repeats=probe.is_pillow)
    return probe.border(triple_of(0 if fill is None else fill, "fill"))


def sampling_of(step: Any, probe: Probe) -> ops.Sampling:
    return sampling_named(_interpolation(step), _fill(step, probe), probe)


def sampling_named(name: Any, fill: Any, probe: Probe) -> ops.Sampling:
    if name not in ("nearest", "bilinear") and not (name == "bicubic" and probe.is_pillow):
        raise Unsupported(f"warps such an image with {name} interpolation")
    if name == "nearest" and not probe.is_pillow:
        raise Unsupported("picks a tensor's nearest pixels, and torch's rounding decides the ties")
    kind = ops.Filter.NEAREST_PILLOW if name == "nearest" else ops.Filter[name.upper()]
    zero = levels_of(0, probe)
    return ops.Sampling(kind, probe.backend, levels_of(fill, probe), zero, fill is not None)


def in_both(v2_module: str, name: str, rule: Rule) -> dict[str, Rule]:
    return {f"{V1}.{name}": rule, f"{V2}.{v2_module}.{name}": rule}
