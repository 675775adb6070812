"""Albumentations on lazy arrays. It draws its own parameters, and moves its own boxes and points.

Its geometry is slices and OpenCV's functions, so that code runs on the proxy as it is. A change
of levels is tried on an image of all levels. Any other transform gets the real array.
"""

import copy
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload._ir import operations as ops
from fastload._ir.exactness import ON_BYTES
from fastload._runtime.patching import Function
from fastload._tracing import guard, self_check
from fastload._tracing import trace as tracing
from fastload._tracing.numpy.array import LazyArray, contiguous, lazy_array, pending
from fastload._tracing.numpy.expression import BYTE, ArrayExpression, ArrayLookupTable
from fastload._tracing.numpy.views import View
from fastload._tracing.profile import LEAST_ARRAY_AREA
from fastload._tracing.rules import is_librarys
from fastload._tracing.trace import Trace, deferring, suspended

# Takes the transform, its method for this target, the image and the parameters.
Rule = Callable[[Any, Any, ArrayExpression, dict[str, Any]], ArrayExpression | None]

_GEOMETRY = {
    *(f"albumentations.augmentations.geometric.{x}" for x in ("flip", "pad", "resize", "rotate")),
    *(f"albumentations.augmentations.{x}.transforms" for x in ("geometric", "crops")),
    "albumentations.pytorch.transforms",
}
# The code of these versions has been read. Any other's stays watched, and is slower for it.
_KNOWN_VERSIONS = ("2.0.8",)
_UNIT = ArrayLookupTable.of(np.tile(np.arange(256, dtype=np.float32) / 255, (3, 1)))
_normalised: dict[Any, ArrayLookupTable] = {}


def _on_every_level(
    apply: Any, expression: ArrayExpression, params: dict[str, Any]
) -> NDArray[Any] | None:
    """What each level becomes, in a row for each channel."""
    if any(type(x) is np.ndarray and x.size > 4 for x in params.values()):  # One for each pixel.
        return None
    rows = expression.rows
    levels = rows.T[None].copy() if len(rows) == 3 else rows.copy()
    result = apply(levels, **params)
    return result.reshape(256, -1).T if result.shape == levels.shape else None


def _by_level(
    transform: Any, apply: Any, expression: ArrayExpression, params: Any
) -> ArrayExpression | None:
    rows = None if expression.floats else _on_every_level(apply, expression, params)
    return None if rows is None else expression.with_rows(rows)


def _normalise(
    transform: Any, apply: Any, expression: ArrayExpression, params: Any
) -> ArrayExpression | None:
    if getattr(transform, "normalization", "standard") != "standard":
        return None
    if hasattr(transform, "mean_np"):
        mean, factor = transform.mean_np, transform.denominator
    else:  # Early versions work them out in each call.
        mean, std = (
            np.float32(transform.max_pixel_value) * np.array(x, np.float32)
            for x in (transform.mean, transform.std)
        )
        factor = np.reciprocal(std)
    key = (
        type(transform),
        expression.values,
        len(expression.lanes),
        mean.tobytes(),
        factor.tobytes(),
    )
    if key not in _normalised:
        rows = _on_every_level(apply, expression, params)
        if rows is None or rows.dtype != np.float32:
            return None
        if len(_normalised) >= 256:
            _normalised.clear()
        formula: Any = tuple(
            tuple(np.resize(x.ravel()[: len(rows)], 3).tolist()) for x in (mean, factor)
        )
        _normalised[key] = ArrayLookupTable.of(rows, formula)
    values = _normalised[key]
    is_exact = not expression.floats or expression.takes(values)
    return expression._replace(values=values) if is_exact else None


def _hsv_step(hue_shift: float, sat_shift: float, val_shift: float, **_: Any) -> ops.ShiftHsv:
    return ops.ShiftHsv((math.floor(hue_shift) % 180, int(sat_shift), int(val_shift)))


def _shift_hsv(
    transform: Any, apply: Any, expression: ArrayExpression, params: Any
) -> ArrayExpression | None:
    if len(expression.lanes) != 3 or expression.floats:
        return None
    if expression.values:  # Albumentations too goes by way of bytes.
        if expression.dtype != np.float32:
            return None
        levels = np.rint(expression.rows * 255).clip(0, 255).astype(np.uint8)
        expression = expression.looked_up(levels)._replace(values=_UNIT)
    if not (params["hue_shift"] or params["sat_shift"] or params["val_shift"]):
        return expression
    return expression.in_order().then((_hsv_step(**params),))


def _shuffle_channels(
    transform: Any, apply: Any, expression: ArrayExpression, params: Any
) -> ArrayExpression | None:
    order = params["channels_shuffled"]
    is_order = order is not None and len(order) == len(expression.lanes)
    return expression.with_channels(order) if is_order else None


def _drop_out(
    transform: Any, apply: Any, expression: ArrayExpression, params: Any
) -> ArrayExpression | None:
    fill = transform.fill_mask if apply.__name__ == "apply_to_mask" else transform.fill
    holes, count = params["holes"], len(expression.lanes)
    if fill is None or not holes.size:
        return expression
    colour = (fill,) * count if type(fill) in (int, float) else fill
    if type(colour) not in (tuple, list) or len(colour) != count:
        return None
    if holes.dtype.kind != "i" or holes.shape[1:] != (4,) or holes.min() < 0 or len(holes) > 256:
        return None
    # Its channels cannot be reordered once levels have fractions.
    expression = expression.in_order()
    if not (levels := expression.fill_for(np.array(colour, expression.dtype))):
        return None
    step = ops.Fill(tuple(map(tuple, holes.tolist())), ops.Paint(levels))
    return expression.then((step,))._replace(floats=expression.floats or step.paint.floats)


# By the class that has the transform's `apply`.
_RULES: dict[str, Rule] = {
    **dict.fromkeys(("RandomBrightnessContrast", "RandomGamma", "RandomToneCurve"), _by_level),
    **dict.fromkeys(("AdditiveNoise", "MultiplicativeNoise"), _by_level),
    **dict.fromkeys(("InvertImg", "Solarize", "Posterize"), _by_level),
    **dict.fromkeys(("ToFloat", "FromFloat"), _by_level),
    "Normalize": _normalise,
    "HueSaturationValue": _shift_hsv,
    "ChannelShuffle": _shuffle_channels,
    "BaseDropout": _drop_out,
}


def _origin(apply: Any, apply_to_mask: Any = None) -> tuple[str, str]:
    """The module and the class in which a method was written. Empty if either is not theirs."""
    modules = [
        getattr(x, "__globals__", {}).get("__name__", "") for x in (apply, apply_to_mask or apply)
    ]
    if not all(module.startswith("albumentations.") for module in modules):
        return "", ""
    return modules[0], apply.__qualname__.partition(".")[0]


_origin_of = functools.lru_cache(maxsize=512)(_origin)


def _parts(transform: Any) -> Any:
    """The transforms within a Compose, a OneOf or their like."""
    return transform.transforms if hasattr(transform, "check_each_transform") else ()


def _is_theirs(transform: Any) -> bool:
    """Whether only the library's own code runs for it."""
    kind = type(transform)
    if not kind.__module__.startswith("albumentations.") or "apply" in vars(transform):
        return False
    takes_function = kind.__name__ == "Lambda" or "read_fn" in vars(transform)
    is_patched = hasattr(kind, "apply") and not _origin_of(kind.apply)[0]
    return not (takes_function or is_patched) and all(map(_is_theirs, _parts(transform)))


def _is_known_code(compose: Any, trace: Trace) -> bool:
    known = trace.plans.get(id(compose))
    if known is None or known[0] != compose.transforms:
        is_known = sys.modules["albumentations"].__version__ in _KNOWN_VERSIONS
        # With the transform itself, or its id might pass to another.
        known = copy.copy(compose.transforms), is_known and _is_theirs(compose), compose
        trace.plans[id(compose)] = known
    return known[1]


def around_compose(original: Function) -> Function:
    """Compose.__call__. It is faster unwatched, where its code is known to be safe for proxies."""

    def call(compose: Any, /, *arguments: Any, **data: Any) -> Any:
        if (trace := deferring()) and _is_known_code(compose, trace):
            return original(compose, *arguments, **data)
        return guard.call_watched(original, compose, *arguments, **data)

    return guard.unwatched(call) if is_librarys(original) else original


def around_apply(original: Function) -> Function:
    """BasicTransform.apply_with_params, which runs once the parameters have been drawn."""

    def call(transform: Any, params: Any, /, *others: Any, **data: Any) -> Any:
        trace = deferring()
        done = _deferred(transform, params, data, trace) if trace else {}
        if trace and sys.modules["albumentations"].__version__ not in _KNOWN_VERSIONS:
            if done:
                return _with_results(original, transform, done, params, *others, **data)
            # Given no proxy, it can tell none. Watched, it would materialize the sample's others.
            if _is_theirs(transform) and not any(map(guard.kind_of, data.values())):
                return unwatched(transform, params, *others, **data)
        return original(transform, params, *others, **(data | dict.fromkeys(done))) | done

    unwatched = guard.unwatched(original)
    is_known = original.__code__.co_varnames[:2] == ("self", "params")
    return call if is_librarys(original) and is_known else original


def _with_results(
    original: Function, transform: Any, done: dict[str, Any], /, *arguments: Any, **data: Any
) -> Any:
    """Runs the method on a copy whose functions give `done`. Some versions look at each input."""
    twin, methods = copy.copy(transform), _methods_of(transform)
    methods = methods | {key: lambda *_, result=x, **__: result for key, x in done.items()}
    if hasattr(transform, "_key2func"):
        vars(twin)[name := "_key2func"] = methods
    else:
        lookup = transform._get_target_function
        vars(twin)[name := "_get_target_function"] = lambda key: methods.get(key) or lookup(key)
    try:
        return original(twin, *arguments, **data)
    finally:
        vars(transform).update(x for x in vars(twin).items() if x[0] != name)


def _methods_of(transform: Any) -> dict[str, Any]:
    """By the name of the input. Early versions have no table of them."""
    if hasattr(transform, "_key2func") or not hasattr(transform, "_get_target_function"):
        return getattr(transform, "_key2func", {})
    names = *transform.targets, *transform._additional_targets
    return {name: transform._get_target_function(name) for name in names}


@guard.unwatched
def _deferred(transform: Any, params: Any, data: dict[str, Any], trace: Trace) -> dict[str, Any]:
    """The results that a rule gives. It materializes the arrays that the library needs real."""
    kind, methods, done = type(transform), _methods_of(transform), {}
    module, name = "", ""
    if kind.__module__.startswith("albumentations.") and "apply" not in vars(transform):
        module, name = _origin_of(kind.apply, getattr(kind, "apply_to_mask", None))
    rule = _RULES.get(name)
    for key, value in data.items():
        if key not in methods:
            continue
        is_single = getattr(methods[key], "__name__", "") in ("apply", "apply_to_mask")
        if type(value) is LazyArray and is_single and module in _GEOMETRY:
            continue
        view = pending(value) or (_view_of(value, trace) if rule is _normalise else None)
        is_image = view and is_single and view.axes in ("hwc", "hw", "hw1")
        if rule and view and is_image and (result := _by(rule, methods[key], view, params)):
            done[key] = lazy_array(result)
        elif type(value) is LazyArray:
            data[key] = guard.materialize(contiguous(value))
        elif type(value) in (list, tuple):
            guard.materialize(value)
    return done


def _by(rule: Rule, apply: Any, view: View, params: Any) -> View | None:
    """The rule's result, unless the rule does not hold for this transform in this version."""
    transform, expression = apply.__self__, view.expression
    settings = (x for x in vars(transform).values() if type(x) in (bool, str, type(None)))
    key = type(transform), apply.__name__, len(expression.lanes), expression.dtype, *settings
    try:
        with suspended():
            result = rule(transform, apply, expression, params) if _holds.get(key, True) else None
            if result and key not in _holds and result != expression:
                _holds[key] = _agrees(rule, apply, expression, params)
    except Exception:  # It is another version's transform, or the library has an error to raise.
        return None
    return View.of(result, view.axes) if result and _holds.get(key, True) else None


_holds: dict[Any, bool] = {}


def _agrees(rule: Rule, apply: Any, like: ArrayExpression, params: Any) -> bool:
    """Compares the rule with the library on a small image, whose levels are not evenly spread."""
    levels = self_check.pixels() // 2 + 64
    levels[0] = levels[0, :, :1]  # Versions differ on greys.
    levels = levels if len(like.lanes) == 3 else levels[..., 0]
    expression = ArrayExpression.of_array(levels)._replace(values=like.values)
    if "holes" in params:
        params = params | {"holes": np.array([[3, 5, 40, 20], [30, 10, 101, 97]])}
    result = rule(apply.__self__, apply, expression, params)
    if result is None:
        return False
    axes = View.of(expression).axes
    given, ours = (
        tracing.render_alone(x.output(np.ndarray, axes), None, False)[0]
        for x in (expression, result)
    )
    return self_check.are_close(ours, apply(given, **params), levels=ON_BYTES)


def _view_of(array: Any, trace: Trace) -> View | None:
    """Real bytes become lazy again, so that an engine writes their floats straight into a batch."""
    if type(array) is not np.ndarray or array.dtype != BYTE or array.ndim < 2:
        return None
    if array.shape[2:] not in ((), (3,)) or array.shape[0] * array.shape[1] < LEAST_ARRAY_AREA:
        return None
    trace.stats.add_array()
    return View.of(ArrayExpression.of_array(array))
