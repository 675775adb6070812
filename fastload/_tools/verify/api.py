"""verify, and its report."""

import os
from pathlib import Path
from typing import Any

from fastload._ir.exactness import ON_BYTES
from fastload._runtime import installation
from fastload._tools.verify.comparison import Pair, compare, distance
from fastload._tools.verify.picture import side_by_side
from fastload._tools.verify.runs import Batches, Runs, runs_of


class Verification:
    """How a loader's batches compare with the stock loader's. `str()` goes field by field.

    Attributes:
        ok: Whether the batches are identical, or differ only by the rounding of an operation that
            is known to round. Images that a lossy option has changed are never ok.
        levels: The mean difference of the images that differ most, in levels out of 255.
    """

    def __init__(self, runs: Runs) -> None:
        self._engine, self._exactness = runs.engine, runs.exactness
        _require_a_batch(runs.stock)
        self._notes = _notes(runs)
        self._faults = _faults(runs.stock, runs.ours)
        self._pairs = _paired(runs.stock, runs.ours)
        self._fields = compare(self._pairs, runs.dtype)
        self.levels: float = max((x.mean for x in self._fields), default=0.0)
        self.ok: bool
        self.ok, self._verdict = self._judge()

    def _judge(self) -> tuple[bool, str]:
        fields, exactness = self._fields, self._exactness
        if self._faults or any(x.faults for x in fields):
            return False, "The batches DIFFER from the stock loader's"
        if all(x.is_identical for x in fields):
            return True, "The batches are identical to the stock loader's"
        size = distance(self.levels, max(x.largest for x in fields))
        if exactness.lossy:
            return False, f"The batches are {exactness}. The images are {size}"
        # A later step can magnify single values, as a threshold or a cast to bytes does.
        bound = max(exactness.levels, ON_BYTES)
        if exactness.rounded and all(mean <= bound for x in fields for mean in x.levels):
            return True, f"The batches are {exactness}. The images are {size}"
        return False, f"The batches DIFFER from the stock loader's. The images are {size}"

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes a picture of some samples from both loaders, and returns its path."""
        images = [x.path for x in self._fields if x.role == "image"]
        if not images:
            raise ValueError("The batches hold no images to draw.")
        side_by_side(self._pairs, images).save(path)
        return Path(path)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        heading = f"{self._verdict}, over {len(self._pairs)} samples on the {self._engine} engine."
        return "\n".join([heading, *self._faults, *map(str, self._fields), *self._notes])


def verify(loader: Any, batches: int = 4) -> Verification:
    """Compares some of fastload's batches with the stock loader's, for the same seed.

    It works on copies, so the loader's next epoch and the random generators stay as they were.

    Args:
        loader: fastload's, or one of torch's or fastai's, to see what fastload would make of it.
        batches: How many to compare. Each has up to 16 samples.
    """
    if type(batches) is not int or batches < 1:
        raise ValueError(f"batches={batches!r} is not valid. Use a number from 1 up.")
    with installation.unwatched():
        return Verification(runs_of(loader, batches))


def _require_a_batch(stock: Batches) -> None:
    """Raises the stock loader's own error if it gives no batch at all."""
    if not stock:
        raise ValueError("loader gives no batches. Check its dataset and its sampler.")
    errors = [x for x in stock if isinstance(x, Exception)]
    if len(errors) == len(stock):
        raise errors[0]


def _faults(stock: Batches, ours: Batches) -> list[str]:
    """Describes the differences that concern whole batches."""
    faults = []
    if len(ours) != len(stock):
        faults.append(f"There are {len(ours)} batches, and not {len(stock)}.")
    for theirs, own in zip(stock, ours, strict=False):
        if isinstance(own, Exception) and not isinstance(theirs, Exception):
            last = str(own).strip().rpartition("\n")[2]
            faults.append(f"A batch raised {type(own).__name__}: {last}")
    return faults


def _notes(runs: Runs) -> list[str]:
    notes = []
    if errors := sum(isinstance(x, Exception) for x in runs.stock):
        notes.append(f"{errors} of the batches are left out, since the stock loader raised.")
    if runs.exactness.lossy:
        notes.append(f"Any image may lose detail to {runs.exactness.causes}.")
    if runs.engine == "stock":
        notes.append("fastload does not serve this loader. Its explain() says why.")
    return notes


def _paired(first: Batches, second: Batches) -> list[Pair]:
    return [
        pair
        for ones, others in zip(first, second, strict=False)
        if isinstance(ones, list) and isinstance(others, list)
        for pair in zip(ones, others, strict=True)
    ]
