"""Shares the fields of one request between two engines."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from fastload._engines.engine import FieldSpec, Promise
from fastload._ir.rendered import Rendered
from fastload._ir.request import Request

Submit = Callable[[Request, Sequence[FieldSpec]], Promise[list[Rendered]]]


def split(
    request: Request, specs: Sequence[FieldSpec], choose: Callable[[FieldSpec], Submit]
) -> Promise[list[Rendered]]:
    """Each field goes to the function that `choose` gives for it."""
    shares: dict[Submit, list[int]] = {}
    for number, spec in enumerate(specs):
        shares.setdefault(choose(spec), []).append(number)
    if len(shares) == 1:
        return next(iter(shares))(request, specs)
    return _Together(
        [
            (own, submit(part_of(request, own), [specs[i] for i in own]))
            for submit, own in shares.items()
        ]
    )


def part_of(request: Request, fields: list[int]) -> Request:
    """The request for only these fields, which it counts anew."""
    if request.fields is None:
        return request
    images = np.flatnonzero(np.isin(request.fields, fields))
    numbers = np.searchsorted(fields, request.fields[images]).astype(np.int32)
    return dataclasses.replace(request.select(images), fields=numbers)


class _Together:
    """The fields that several engines make, each with their numbers."""

    def __init__(self, parts: list[tuple[list[int], Promise[list[Rendered]]]]) -> None:
        self._parts = parts

    def done(self) -> bool:
        return all(promise.done() for _, promise in self._parts)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        return next(filter(None, (promise.exception(timeout) for _, promise in self._parts)), None)

    def result(self, timeout: float | None = None) -> list[Rendered]:
        made = {
            i: x for some, y in self._parts for i, x in zip(some, y.result(timeout), strict=True)
        }
        return [made[number] for number in sorted(made)]
