"""The DALI graph for a compiled transform, and the arrays that steer it through a batch's plan.

Each step of the plan becomes one operator, which computes just the window that the later steps
need. So a crop has no operator: the first slice, or the step before, has given only that window.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastload import _core
from fastload._device.buffers import as_images
from fastload._engines.engine import CannotServe, FieldSpec
from fastload._ir import operations as ops
from fastload._ir.compiled_transform import CompiledTransform, Plans, StepKind, plan_for, roomy_side

_BORDERS = {
    ops.BorderMode.CONSTANT: "pad",
    ops.BorderMode.EDGE: "clamp",
    ops.BorderMode.REFLECT: "reflect_101",
    ops.BorderMode.SYMMETRIC: "reflect_1001",
}


class DecodingGraph:
    """Decodes each JPEG whole.

    Asked for a window with fancy upsampling, nvImageCodec 0.9 leaves subsampled files to the CPU
    below nvJPEG 13.2. Its decoding of windows is also reported to crash on the A100 and the H100.
    """

    dtype = torch.uint8  # Of the pipeline's output.

    def pipeline(self, *, gpu: bool, device_id: int | None, batch_size: int, threads: int) -> Any:
        """The pipeline, not yet built. `gpu` picks the operators, whatever `device_id` is."""
        from nvidia.dali import Pipeline, fn, types

        # At any greater depth DALI would run ahead of what it has been fed. See Runner.
        pipeline = Pipeline(batch_size, threads, device_id, prefetch_queue_depth=1)
        # Chroma as Pillow interpolates it, and threads that are not pinned to other ranks' cores.
        on_gpu = {"jpeg_fancy_upsampling": True, "affine": False} if gpu else {}
        with pipeline:
            images = fn.decoders.image(
                fn.external_source(name="jpeg", no_copy=True),
                device="mixed" if gpu else "cpu",
                adjust_orientation=False,
                output_type=types.RGB,
                **on_gpu,
            )
            pipeline.set_outputs(self._after_decoding(images))
        return pipeline

    def _after_decoding(self, images: Any) -> Any:
        return images


class Graph(DecodingGraph):
    def __init__(self, spec: FieldSpec) -> None:
        """`spec` has one transform, and is of bytes or of float32. Raises CannotServe."""
        (compiled,), dtype = spec.transforms, spec.output_spec.dtype
        if compiled.size is None:
            raise CannotServe("the size of the images depends on the file")
        self._compiled = compiled
        self._channels_last = spec.output_spec.channels_last
        self._levels = compiled.levels_as(dtype)
        self.dtype = dtype
        self._stages = [(column, op) for column, op in enumerate(_stages(compiled)) if op]
        # The operator that normalises can mirror too.
        last = self._stages[-1][1] if self._stages else None
        fused = isinstance(last, ops.Flip) and last.horizontal
        self._mirror_column = self._stages.pop()[0] if fused else None
        for _, op in self._stages:
            if (
                isinstance(op, ops.Resampler)
                and op.filter == ops.Filter.BICUBIC
                and not op.antialias
            ):
                raise CannotServe("DALI lacks the bicubic filter that antialias=False selects")

    def _after_decoding(self, images: Any) -> Any:
        from nvidia.dali import fn, types

        window = {"start": "window_at", "shape": "window_size"}
        window = {name: fn.external_source(name=source) for name, source in window.items()}
        images = fn.slice(images, axis_names="HW", **window)
        for column, op in self._stages:
            images = _operator(images, op, column)
        options: dict[str, Any] = {}
        if self._levels:
            scale, bias = np.array(self._levels.scale), np.array(self._levels.bias)
            options.update(mean=(-bias / scale).tolist(), std=(1 / scale).tolist())
        if self._mirror_column is not None:
            options["mirror"] = fn.external_source(name="mirror")
        return fn.crop_mirror_normalize(
            images,
            dtype=types.UINT8 if self.dtype == torch.uint8 else types.FLOAT,
            output_layout="HWC" if self._channels_last else "CHW",
            **options,
        )

    def as_images(self, memory: torch.Tensor, shapes: NDArray[np.int32]) -> torch.Tensor:
        """The runner's output as a batch."""
        channels, height, width = shapes[0, [2, 0, 1] if self._channels_last else ...].tolist()
        shape = len(shapes), channels, height, width
        return as_images(memory, shape, self.dtype, self._channels_last)

    def feeds(self, plans: Plans, origins: NDArray[np.int32]) -> dict[str, NDArray[Any]]:
        """Every input but "jpeg". `origins` say where each JPEG lies in its whole image."""
        feeds = {
            "window_at": plans["needs_at"][:, 0] - origins,
            "window_size": plans["needs_size"][:, 0],
        }
        for column, op in self._stages:
            arguments = _arguments(plans[:, column], op)
            feeds.update({f"{name}_{column}": value for name, value in arguments.items()})
        if self._mirror_column is not None:
            feeds["mirror"] = plans["flip"][:, self._mirror_column, 1]
        return feeds

    def can_follow(self, plans: Plans) -> NDArray[np.bool_]:
        """False for the few images whose nearest neighbours DALI would pick differently."""
        result = np.ones(len(plans), dtype=bool)
        for column, op in self._stages:
            if isinstance(op, ops.Resampler) and op.nearest:
                steps = plans[:, column]
                result &= (steps["box_size"] == steps["in_size"]).all(axis=1)
                sizes = zip(steps["in_size"].tolist(), steps["out_size"].tolist(), strict=True)
                result &= [
                    all(map(_evenly_spaced, [op.filter] * 2, old, new)) for old, new in sizes
                ]
        return result


_RESIZES = ops.Resize | ops.RandomResizedCrop | ops.Fit | ops.KeepRatio
_BORDERED = ops.CenterCrop | ops.RandomCrop | ops.Pad | ops.Frame | ops.Fit
_Stage = ops.Resampler | ops.Border | ops.Flip


def _stages(compiled: CompiledTransform) -> Iterator[_Stage | None]:
    """The settings behind each step of the compiled transform's plans, and None for a crop."""
    for op in compiled.operations:
        if not isinstance(op, _RESIZES | _BORDERED | ops.Flip):
            raise CannotServe("the transform does more than crop, pad, flip, resize and normalise")
        if getattr(op, "filters", ()):
            raise CannotServe("the transform picks its interpolation at random")
        side = roomy_side([op])
        for kind in plan_for([op], (side, side))["kind"][0]:
            if kind == StepKind.CROP:
                yield None
            elif kind == StepKind.RESIZE and isinstance(op, _RESIZES):
                yield op.resampler
            elif isinstance(op, _BORDERED):
                yield op.border
            elif isinstance(op, ops.Flip):
                yield op


def _operator(images: Any, op: _Stage, column: int) -> Any:
    from nvidia.dali import fn, types

    def inputs(*names: str) -> dict[str, Any]:
        return {name: fn.external_source(name=f"{name}_{column}") for name in names}

    if isinstance(op, ops.Flip):
        return fn.flip(images, **inputs("horizontal", "vertical"))
    if isinstance(op, ops.Border):
        return fn.slice(
            fn.cast(images, dtype=types.FLOAT) if op.floats else images,
            axis_names="HW",
            out_of_bounds_policy=_BORDERS[op.mode],
            fill_values=[float(level) for level in op.fill],
            **inputs("start", "shape"),
        )
    filters = {ops.Filter.BILINEAR: types.INTERP_LINEAR, ops.Filter.BICUBIC: types.INTERP_CUBIC}
    return fn.resize(
        images,
        interp_type=filters.get(op.filter, types.INTERP_NN),
        antialias=op.antialias and not op.nearest,
        dtype=types.FLOAT if op.arithmetic == ops.Arithmetic.FLOATS else None,
        **inputs("roi_start", "roi_end", "size"),
    )


def _arguments(steps: Plans, op: _Stage) -> dict[str, NDArray[Any]]:
    if isinstance(op, ops.Flip):
        return {"vertical": steps["flip"][:, 0], "horizontal": steps["flip"][:, 1]}
    if isinstance(op, ops.Border):
        start = steps["gives_at"] - steps["origin"] - steps["needs_at"]
        return {"start": start, "shape": steps["gives_size"]}
    scale = steps["box_size"] / steps["out_size"]
    start = steps["box_at"] + steps["gives_at"] * scale - steps["needs_at"]
    if op.nearest:
        start += _nearest_shift(op.filter, scale, steps["out_size"])
    region = {
        "roi_start": start,
        "roi_end": start + steps["gives_size"] * scale,
        "size": steps["gives_size"],
    }
    return {name: value.astype(np.float32) for name, value in region.items()}


def _nearest_shift(kind: ops.Filter, scale: Any, length: Any) -> Any:
    """Moves DALI's samples to the filter's own, and then off the borders between pixels."""
    return 0.25 / length - (0.5 * scale if kind == ops.Filter.NEAREST_FLOOR else 0)


@functools.lru_cache(maxsize=4096)
def _evenly_spaced(kind: ops.Filter, length: int, new_length: int) -> bool:
    scale = length / new_length
    even = (np.arange(new_length) + 0.5) * scale + _nearest_shift(kind, scale, new_length)
    return np.array_equal(even.astype(int), _core.nearest_inputs(kind, length, new_length))
