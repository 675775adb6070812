"""The proxy of a NumPy array, which records what is done to it until its pixels are needed.

An ndarray cannot be lazy, since native code reads its memory. So this is none, though isinstance()
says that it is. It turns into one, in place, before any such code gets it.
"""

import functools
import math
import operator
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastload import _core
from fastload._tracing.guard import Kind, materialize, unwatched
from fastload._tracing.numpy import pointwise, views
from fastload._tracing.numpy.expression import ArrayExpression
from fastload._tracing.numpy.memory import Loan, Memory, Replay
from fastload._tracing.numpy.views import View
from fastload._tracing.outputs import Output
from fastload._tracing.trace import register

# Its members are set below. Each may be called on an array that has become real since its look-up.
LazyArray: Any = _core.lazy_array_class()

_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_UNARY_OR_COMPARING = ("neg", "pos", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne")
_LEFT_TO_NUMPY = (
    *("matmul", "rmatmul", "imatmul", "divmod", "rdivmod", "lshift", "rshift", "rlshift"),
    *("rrshift", "ilshift", "irshift", "bool", "int", "float", "complex", "contains", "iter"),
    *("repr", "str", "format", "reduce", "reduce_ex", "sizeof", "array", "setattr", "delitem"),
)
_MOST_COMPARISONS = 3


class _State(NamedTuple):
    view: View
    memory: Memory
    replay: Replay


_set_state = vars(LazyArray)["_state"].__set__


def lazy_array(view: View, memory: Memory | None = None, replay: Replay = ()) -> Any:
    array, memory = LazyArray(), memory or Memory(view)
    _set_state(array, _State(view, memory, replay))
    memory.members.append(weakref.ref(array))
    register(array)
    return array


def pending(value: Any) -> View | None:
    """What a lazy array stands for. None for anything else."""
    return value._state.view if type(value) is LazyArray else None


def lend(array: Any) -> Loan:
    """For a lazy tensor or image that would share its memory."""
    return Loan(array._state.memory, array._state.replay)


def contiguous(array: Any) -> Any:
    """As np.ascontiguousarray, for a lazy array."""
    return array if array._state.view.is_contiguous else array.copy()


def _owns_memory(array: Any) -> bool:
    """If nothing else shares its memory, it forgets the array that it was a view of."""
    view, memory, _ = array._state
    if memory.users() > 1:
        return False
    memory.view = view
    _set_state(array, _State(view, memory, ()))
    return True


def _materialize(array: Any) -> None:
    if type(array) is LazyArray:
        _owns_memory(array)
        array._state.memory.materialize()


def _outputs(array: Any) -> list[Output]:
    view = array._state.view
    return [view.expression.output(np.ndarray, view.axes)]


def _method(name: str, lazily: Callable[..., Any] | None = None) -> None:
    """`lazily` takes a lazy array and the arguments. It gives None for what is left to NumPy."""

    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        if lazily and type(self) is LazyArray:
            result = _attempt(lazily, self, *arguments, **options)
            if result is not None:
                return result
        return getattr(materialize(self), name)(*materialize(arguments), **materialize(options))

    setattr(LazyArray, name, unwatched(method))


def _attempt(lazily: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return lazily(*arguments, **options)
    except TypeError:  # NumPy has its own words for the wrong arguments, and takes others.
        return None


def _viewed(array: Any, view: View | None, step: Callable[[Any], Any]) -> Any:
    _, memory, replay = array._state
    return view and lazy_array(view, memory, (*replay, step))


def _after(function: Callable[..., Any], inputs: Any, array: Any) -> ArrayExpression | None:
    return pointwise.after(function, [pending(x) or x for x in inputs], array._state.view)


def _pointwise(function: Callable[..., Any], inputs: Any, array: Any) -> Any:
    view, memory, _ = array._state
    expression = _after(function, inputs, array)
    if expression and expression.dtype == bool:
        memory.comparisons += 1
        # Each would be decoded apart, so one for each class of a mask had better be real.
        if memory.comparisons > _MOST_COMPARISONS or len(expression.lanes) > 1:
            return None
    return expression and lazy_array(view.copied(expression))


def _in_place(function: Callable[..., Any], array: Any, *others: Any) -> Any:
    """None if something else would have to see the change."""
    view, memory, _ = array._state
    expression = _after(function, (array, *others), array) if memory.is_writeable else None
    if not (expression and _owns_memory(array)):
        return None
    memory.view, memory.comparisons = view._replace(expression=expression), 0
    _set_state(array, _State(memory.view, memory, ()))
    return array


def _assigned(image: Any, where: Any, value: Any) -> Any:
    if where.dtype != bool or np.ndim(value):
        return None
    image[where] = value
    return image


def _set_item(array: Any, key: Any, value: Any) -> Any:
    """A mask's labels are often changed as in `mask[mask == 255] = 1`."""
    return _in_place(_assigned, array, key, value) if pending(key) else None


def _get_item(array: Any, key: Any) -> Any:
    view = array._state.view
    if chosen := views.channels_chosen(view, key):
        return lazy_array(chosen)
    return _viewed(array, views.indexed(view, key), operator.itemgetter(key))


def _transpose(array: Any, *axes: Any) -> Any:
    order = axes[0] if len(axes) == 1 else axes or None
    order = range(array.ndim)[::-1] if order is None else order
    if type(order) not in (tuple, list, range):
        return None
    step = operator.methodcaller("transpose", tuple(order))
    return _viewed(array, views.transposed(array._state.view, order), step)


def _swap_axes(array: Any, first: int, second: int, /) -> Any:
    order = [*range(array.ndim)]
    if not all(type(x) is int and -len(order) <= x < len(order) for x in (first, second)):
        return None
    order[first], order[second] = order[second], order[first]
    return _transpose(array, order)


def _squeeze(array: Any, axis: Any = None) -> Any:
    ones = [i for i, side in enumerate(array.shape) if side == 1]
    if axis is not None:
        ones = [i for i in ones if type(axis) is int and axis in (i, i - array.ndim)]
    if not ones:
        return array if axis is None else None
    return _get_item(array, tuple(0 if i in ones else slice(None) for i in range(array.ndim)))


def _copy(array: Any, order: Any = "C") -> Any:
    view = array._state.view
    if order not in ("C", "K"):
        return None
    return lazy_array(View.of(*view[:2]) if order == "C" else view.copied(view.expression))


def _as_type(array: Any, dtype: Any, *, copy: Any = True) -> Any:
    if copy is False and array.dtype == dtype:
        return array
    return _pointwise(np.ndarray.astype, (array, np.dtype(dtype)), array)


def _clip(array: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    return _pointwise(np.ndarray.clip, (array, min, max), array) if out is None else None


def _round(array: Any, decimals: int = 0, out: Any = None) -> Any:
    if out is not None or array.dtype.kind != "f":  # NumPy may give the array itself.
        return None
    return _pointwise(np.ndarray.round, (array, decimals), array)


@unwatched
def _ufunc(array: Any, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    is_plain = method == "__call__" and not options and not ufunc.signature and ufunc.nout == 1
    result = _pointwise(ufunc, inputs, array) if is_plain and pending(array) else None
    if result is not None:
        return result
    return getattr(ufunc, method)(*materialize(inputs), **materialize(options))


def _function(array: Any, function: Any, types: Any, arguments: Any, options: Any) -> Any:
    """It stays watched, since the function may call the user's code."""
    if pending(array) and arguments and arguments[0] is array and function in _FUNCTIONS:
        result = _attempt(_FUNCTIONS[function], *arguments, **options)
        if result is not None:
            return result
    materialize(array)  # It may be in any kind of sequence.
    return function(*materialize(arguments), **materialize(options))


def _get_attribute(array: Any, name: str) -> Any:
    if name == "__array_priority__":
        return 0.0
    if not hasattr(np.ndarray, name):
        raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
    return getattr(materialize(array), name)


class _Flags:
    """The usual questions need no pixels."""

    def __init__(self, array: Any) -> None:
        vars(self)["_array"] = array

    def __getitem__(self, name: str) -> Any:
        if view := pending(self._array):
            if name == "WRITEABLE":
                return self._array._state.memory.is_writeable
            if name in ("C_CONTIGUOUS", "CONTIGUOUS"):
                return view.is_contiguous
        return materialize(self._array).flags[name]

    def __setitem__(self, name: str, value: Any) -> None:
        materialize(self._array).flags[name] = value

    def __getattr__(self, name: str) -> Any:
        if name in ("writeable", "c_contiguous", "contiguous"):
            return self[name.upper()]
        return getattr(materialize(self._array).flags, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(materialize(self._array).flags, name, value)

    def __repr__(self) -> str:
        return repr(materialize(self._array).flags)


def _expand_dims(a: Any, axis: Any) -> Any:
    if type(axis) is not int or not -a.ndim - 1 <= axis <= a.ndim:
        return None
    return a[(slice(None),) * (axis % (a.ndim + 1)) + (None,)]


def _rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    if not isinstance(k, int | np.integer) or tuple(axes) != (0, 1):
        return None
    if k % 2 == 0:
        return m[::-1, ::-1] if k % 4 else m[:]
    return (m[:, ::-1] if k % 4 == 1 else m[::-1]).swapaxes(0, 1)


def _operator(method: Callable[..., Any], array: Any, *others: Any) -> Any:
    return _pointwise(method, (array, *others), array)


# These only call the array's own methods.
_BY_METHODS: list[Any] = [np.transpose, np.moveaxis, np.rollaxis, np.swapaxes, np.flip, np.squeeze]
_BY_METHODS += [np.clip, np.round, np.shape, np.ndim, np.size]
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{x: x.__wrapped__ for x in _BY_METHODS},
    np.fliplr: lambda m: m[:, ::-1],
    np.flipud: lambda m: m[::-1],
    np.rot90: _rot90,
    np.where: lambda where, x, y, /: _pointwise(np.where, (where, x, y), where),
    np.expand_dims: _expand_dims,
    np.atleast_3d: lambda a, /: a[..., None] if a.ndim == 2 else a,
    np.copy: lambda a, order="K", subok=False: a.copy(order),
}
_METHODS: dict[str, Callable[..., Any] | None] = {
    **dict.fromkeys(f"__{x}__" for x in _LEFT_TO_NUMPY),
    **{
        f"__{x}__": functools.partial(_operator, getattr(np.ndarray, f"__{x}__"))
        for x in (*_UNARY_OR_COMPARING, *(side + y for y in _OPERATORS for side in ("", "r")))
    },
    **{
        f"__i{x}__": functools.partial(_in_place, getattr(np.ndarray, f"__i{x}__"))
        for x in _OPERATORS
    },
    "__len__": lambda array: array._state.view.shape[0],
    "__getitem__": _get_item,
    "__setitem__": _set_item,
    "__copy__": lambda array: _copy(array, "K"),
    "__deepcopy__": lambda array, memo: _copy(array, "K"),
    "transpose": _transpose,
    "swapaxes": _swap_axes,
    "squeeze": _squeeze,
    "copy": _copy,
    "astype": _as_type,
    "clip": _clip,
    "round": _round,
}
_MEMBERS = {
    "_proxy_kind": Kind.ARRAY,
    "_materialize": unwatched(_materialize),
    "_outputs": _outputs,
    "__hash__": None,
    "__getattr__": _get_attribute,
    "__array_ufunc__": _ufunc,
    "__array_function__": _function,
    "shape": property(operator.attrgetter("_state.view.shape")),
    "dtype": property(operator.attrgetter("_state.view.expression.dtype")),
    "itemsize": property(operator.attrgetter("dtype.itemsize")),
    "ndim": property(lambda array: len(array.shape)),
    "size": property(lambda array: math.prod(array.shape)),
    "nbytes": property(lambda array: array.size * array.itemsize),
    "flags": property(_Flags),
    "T": property(lambda array: array.transpose()),
}
for _name, _lazily in _METHODS.items():
    _method(_name, _lazily)
for _name, _member in _MEMBERS.items():
    setattr(LazyArray, _name, _member)
