"""The random choices of fastai's batch transforms, drawn on the host with its distributions."""

import functools
import inspect
import math
import random
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from fastai.vision import augment

from fastload._engines.gpu.batches import Floats

# What fastai's eight dihedral numbers do to x and y.
_DIHEDRAL = np.array(
    [
        [1, 0, 0, 1], [-1, 0, 0, 1], [1, 0, 0, -1], [0, -1, 1, 0],
        [-1, 0, 0, -1], [0, 1, -1, 0], [0, 1, 1, 0], [0, -1, -1, 0],
    ]
)  # fmt: skip
CORNERS = np.array([[-1.0, -1], [-1, 1], [1, -1], [1, 1]])


class Unknown(Exception):
    """A step, or a way to draw, that only fastai's own code can run."""


class Draws:
    def __init__(self, count: int) -> None:
        self._count = count
        self._random = np.random.default_rng(random.getrandbits(64))  # So it follows set_seed.

    def matrices(self, transform: Any, height: int, width: int) -> Floats:
        """From the output to the input, where both run from -1 to 1. Raises Unknown."""
        rules: dict[Any, Callable[..., Floats]] = {
            augment.flip_mat: self._flip,
            augment.dihedral_mat: self._dihedral,
            augment.rotate_mat: self._rotation,
            augment.zoom_mat: self._zoom,
        }
        result = self.identity()
        for step in transform.aff_fs:
            if type(step) is not functools.partial or step.args or step.func not in rules:
                raise Unknown
            result = result @ rules[step.func](**{**_defaults(step.func), **step.keywords})
        result[:, 0, 1] *= height / width
        result[:, 1, 0] *= width / height
        for step in transform.coord_fs:
            if type(step) is not augment._WarpCoord:
                raise Unknown
            result = self._perspective(step) @ result
        return result

    def lighting(self, transform: Any) -> tuple[Floats, Floats]:
        """The factor and the shift of each image's logits. Raises Unknown."""
        factor, shift = np.ones(self._count), np.zeros(self._count)
        for step in transform.fs:
            if type(step) is augment._BrightnessLogit:
                usual = 0.5 + self._uniform(step.max_lighting / 2, step.batch)
                level = self._maybe(usual, step.draw, step.p, step.batch, 0.5).clip(1e-7, 1 - 1e-7)
                shift = shift + np.log(level / (1 - level))
            elif type(step) is augment._ContrastLogit:
                usual = np.exp(self._uniform(-math.log(1 - step.max_lighting), step.batch))
                change = self._maybe(usual, step.draw, step.p, step.batch, 1)
                factor, shift = factor * change, shift * change
            else:
                raise Unknown
        return factor, shift

    def identity(self) -> Floats:
        return self._affine(1, 0, 0, 1)

    def _unit(self, batch: bool) -> Floats:
        return np.broadcast_to(self._random.random(1 if batch else self._count), self._count)

    def _uniform(self, most: float, batch: bool) -> Floats:
        return (2 * self._unit(batch) - 1) * most

    def _maybe(self, usual: Any, draw: Any, p: float, batch: bool, neutral: float = 0) -> Floats:
        if isinstance(draw, list | tuple) and len(draw) >= self._count:
            usual = np.array(draw[: self._count], float)
        elif isinstance(draw, Real):
            usual = float(draw)
        elif draw is not None:
            raise Unknown
        return np.where(self._unit(batch) < p, usual, neutral)

    def _affine(self, a: Any, b: Any, c: Any, d: Any, x: Any = 0, y: Any = 0) -> Floats:
        result = np.zeros((self._count, 9))
        for place, value in enumerate((a, b, x, c, d, y, 0, 0, 1)):
            result[:, place] = value
        return result.reshape(-1, 3, 3)

    def _flip(self, p: float, draw: Any, batch: bool) -> Floats:
        return self._affine(1 - 2 * self._maybe(1, draw, p, batch), 0, 0, 1)

    def _dihedral(self, p: float, draw: Any, batch: bool) -> Floats:
        numbers = self._maybe(8 * self._unit(batch), draw, p, batch).astype(int)
        return self._affine(*_DIHEDRAL[numbers].T)

    def _rotation(self, max_deg: float, p: float, draw: Any, batch: bool) -> Floats:
        angle = np.radians(self._maybe(self._uniform(max_deg, batch), draw, p, batch))
        return self._affine(np.cos(angle), np.sin(angle), -np.sin(angle), np.cos(angle))

    def _zoom(
        self,
        min_zoom: float,
        max_zoom: float,
        p: float,
        draw: Any,
        draw_x: Any,
        draw_y: Any,
        batch: bool,
    ) -> Floats:
        if min_zoom > max_zoom:
            raise Unknown  # fastai raises.
        usual = min_zoom + (max_zoom - min_zoom) * self._unit(batch)
        scale = 1 / self._maybe(usual, draw, p, batch, 1)
        x, y = (2 * self._maybe(self._unit(batch), at, 1, batch) - 1 for at in (draw_x, draw_y))
        return self._affine(scale, 0, 0, scale, (1 - scale) * x, (1 - scale) * y)

    def _perspective(self, step: Any) -> Floats:
        x, y = (
            self._maybe(self._uniform(step.magnitude, step.batch), draw, step.p, step.batch)
            for draw in (step.draw_x, step.draw_y)
        )
        moved = CORNERS + np.stack([y, x], axis=1)[:, None] * [[-1], [1], [1], [-1]]
        points = np.concatenate([moved, np.ones((self._count, 4, 1))], axis=2)
        # Two equations for each corner, which the matrix is to take back to where it was.
        equations = np.zeros((self._count, 4, 2, 8))
        equations[:, :, 0, :3] = equations[:, :, 1, 3:6] = points
        equations[..., 6:] = -CORNERS[:, :, None] * moved[:, :, None]
        targets = np.broadcast_to(CORNERS.reshape(8, 1), (self._count, 8, 1))
        terms = np.linalg.solve(equations.reshape(-1, 8, 8), targets)[..., 0]
        return np.append(terms, np.ones((self._count, 1)), axis=1).reshape(-1, 3, 3)


@functools.cache
def _defaults(function: Callable[..., Any]) -> dict[str, Any]:
    _, *parameters = inspect.signature(function).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters}
