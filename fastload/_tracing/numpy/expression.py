"""What a lazy array would hold: an engine's image, a choice of its channels, and their values."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from fastload._ir import operations as ops
from fastload._ir.compiled_transform import CompiledTransform, has_final_values
from fastload._ir.lookup_table import LookupTable
from fastload._ir.operations import Operation, Size, Triple
from fastload._tracing.outputs import Output
from fastload._tracing.source import ImageSource
from fastload._tracing.trace import render_now

RGB, BGR, GREY = (0, 1, 2), (2, 1, 0), (0,)
BYTE = np.dtype(np.uint8)
_LEVELS = np.tile(np.arange(256, dtype=np.uint8), (3, 1))
_UNCHANGED = _LEVELS.tobytes()
_TYPES = {np.dtype(f"{kind}{size}") for kind in "if" for size in (2, 4, 8)} | {np.dtype(bool)}


class ArrayLookupTable:
    """What each level has become, in a row for each channel. Equal ones are the same object."""

    def __init__(self, rows: NDArray[Any], formula: tuple[Triple, Triple] | None) -> None:
        self.rows = rows
        self._formula = formula

    @staticmethod
    def of(rows: NDArray[Any], formula: tuple[Triple, Triple] | None = None) -> "ArrayLookupTable":
        """`formula` is a mean and a factor that may explain them, and so save a look-up."""
        return _values(rows.dtype, rows.tobytes(), formula)

    @functools.cached_property
    def table(self) -> LookupTable:
        rows = np.broadcast_to(self.rows, (3, 256)).copy()
        table = LookupTable.guessing_normalize(torch.from_numpy(rows))
        if not self._formula:
            return table
        return dataclasses.replace(table, mean=self._formula[0], deviation=self._formula[1])

    @functools.cached_property
    def is_smooth(self) -> bool:
        """Whether they are floats along a slope, so that levels can be mixed in their place."""
        return self.rows.dtype.kind == "f" and self.table.is_line and all(self.table.scale)

    def levels_of(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Along their line. `values` has a row for each channel."""
        count, table = len(self.rows), self.table
        bias, scale = np.array([table.bias[:count], table.scale[:count]])[..., None]
        return (values - bias) / scale  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=256)
def _values(
    dtype: np.dtype[Any], rows: bytes, formula: tuple[Triple, Triple] | None
) -> ArrayLookupTable:
    return ArrayLookupTable(np.frombuffer(rows, dtype).reshape(-1, 256), formula)


@functools.lru_cache(maxsize=256)
def _compiled(values: ArrayLookupTable | None, channels: int, floats: bool) -> CompiledTransform:
    return CompiledTransform((), values.table if values else None, channels, floats)


def rows_of(values: ArrayLookupTable | None, channels: int) -> NDArray[Any]:
    return values.rows if values else _LEVELS[:channels]


class ArrayExpression(NamedTuple):
    source: ImageSource
    steps: tuple[Operation, ...]
    size: Size
    lanes: tuple[int, ...]  # For each of its one or three channels, which of the engine's it is.
    values: ArrayLookupTable | None = None  # None for bytes.
    floats: bool = False  # Whether some of its levels have fractions.

    @classmethod
    def of_array(cls, array: NDArray[np.uint8]) -> "ArrayExpression":
        """A copy of a grey or an RGB image."""
        (height, width), is_grey = array.shape[:2], array.ndim == 2
        if not is_grey and array.strides[2] != 1:  # NumPy would copy three bytes at a time.
            planes, array = array, np.empty(array.shape, np.uint8)
            for channel in RGB:
                array[..., channel] = planes[..., channel]
        source = ImageSource((width, height), "L" if is_grey else "RGB", pixels=array.tobytes())
        return cls(source, (), (height, width), GREY if is_grey else RGB)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.rows.dtype if self.values else BYTE

    @property
    def rows(self) -> NDArray[Any]:
        """What each level has become, in a row for each channel. It must not be changed."""
        return rows_of(self.values, len(self.lanes))

    @property
    def mixes(self) -> bool:
        """Whether an engine may interpolate between its levels. It writes fractions as float32."""
        return not self.values or (self.values.is_smooth and self.dtype == np.float32)

    def with_fractions(self) -> "ArrayExpression":
        """For a step that leaves levels with fractions, after which no channel can move."""
        return self.in_order()._replace(floats=True)

    def then(self, steps: tuple[Operation, ...], size: Size | None = None) -> "ArrayExpression":
        return ArrayExpression(self.source, self.steps + steps, size or self.size, *self[3:])

    def with_channels(self, chosen: Any) -> "ArrayExpression | None":
        """`chosen` numbers one or three of its channels. An engine reorders only whole levels."""
        if self.floats:
            return self if tuple(self.lanes[x] for x in chosen) == self.lanes else None
        values = self.values and ArrayLookupTable.of(self.values.rows[[*chosen]])
        return self._replace(lanes=tuple(self.lanes[x] for x in chosen), values=values)

    def with_rows(self, rows: NDArray[Any]) -> "ArrayExpression | None":
        """With other values for its levels. None if an engine cannot write those."""
        if rows.dtype == BYTE:
            return None if self.floats else self.looked_up(rows)._replace(values=None)
        if rows.dtype not in _TYPES:
            return None
        values = ArrayLookupTable.of(rows)
        if self.floats and not (self.takes(values) and rows.dtype == np.float32):
            return None
        return self._replace(values=values)

    def looked_up(self, levels: NDArray[np.uint8]) -> "ArrayExpression":
        """With each level replaced by another, which keeps its own value."""
        lanes, steps, count = self.lanes, self.steps, len(self.lanes)
        if levels.tobytes() == _UNCHANGED[: 256 * count]:
            return self
        if steps and type(last := steps[-1]) is ops.LookUp:
            first = np.frombuffer(last.table, np.uint8).reshape(3, 256)[[*lanes]]
            levels, steps = np.take_along_axis(levels, first, 1), steps[:-1]
            lanes = tuple(last.channels[x] for x in lanes)
        step = ops.LookUp(lanes * (3 // count), levels.tobytes() * (3 // count))
        return self._replace(steps=(*steps, step), lanes=RGB[:count])

    def in_order(self) -> "ArrayExpression":
        """With its channels in the engine's own."""
        lanes, count = self.lanes, len(self.lanes)
        if lanes == RGB[:count]:
            return self
        step = ops.LookUp(lanes * (3 // count), _UNCHANGED)
        return self._replace(steps=(*self.steps, step), lanes=RGB[:count])

    def takes(self, values: ArrayLookupTable) -> bool:
        """Whether its levels, which have fractions, can be written as these values."""
        return values.is_smooth and (values is self.values or not has_final_values(self.steps))

    def fill_for(self, colour: NDArray[Any]) -> Triple | None:
        """The engine's levels for a value in each channel. Those of zero may have fractions."""
        levels = colour.tolist()
        if self.values:
            matches = self.values.rows == colour[:, None]
            if matches.any(axis=1).all():
                levels = matches.argmax(axis=1).tolist()
            elif self.values.is_smooth and colour.dtype == np.float32 and not colour.any():
                levels = self.values.levels_of(colour[:, None])[:, 0].tolist()
            else:
                return None
        by_lane = dict(zip(self.lanes, levels, strict=True))
        if [by_lane[x] for x in self.lanes] != levels:
            return None
        red, green, blue = (float(by_lane.get(lane, levels[0])) for lane in RGB)
        return red, green, blue

    def output(self, kind: type[Any], axes: str) -> Output:
        expression, values = self.in_order(), self.values
        compiled = _compiled(values, len(self.lanes), self.floats)
        return Output(self.source, expression.steps, compiled, self.size, kind, axes)

    def rendered(self, axes: str) -> NDArray[Any]:
        source = self.source
        source.uses += 1
        # More may follow, as with several crops.
        if source.uses == 2 and source.pixels is None and source.mode != "P":
            whole = ArrayExpression(
                source, (), source.size[::-1], GREY if source.mode == "L" else RGB
            )
            source.pixels = render_now(whole.output(Image.Image, "chw")).tobytes()
        return render_now(self.output(np.ndarray, axes))  # type: ignore[no-any-return]
