"""One rule for each kind of dataset that is understood."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastload import _core
from fastload._compile.datasets.containers import by_position, copied
from fastload._compile.identity import is_function, reads_like
from fastload._compile.transforms.audit import Audit
from fastload._compile.transforms.compose import CompiledSteps
from fastload._ir.errors import Unsupported
from fastload._ir.generator_states import States
from fastload._ir.sources import Memory, RecordKind, Records, Rows
from fastload._runtime import patches

_DATASETS = "torchvision.datasets"
_FOLDER = f"{_DATASETS}.folder"


class SelfCollating:
    """Labels that collate themselves."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, row: int) -> Any:
        raise NotImplementedError

    def gather(self, rows: Rows) -> Any:
        raise NotImplementedError


Labels = list[Any] | NDArray[np.int64] | SelfCollating  # An array stands for Python ints.


@dataclass(frozen=True)
class Leaf:
    """The samples of one dataset that wraps no other."""

    dataset: Any
    labels: Labels
    files: list[Any] | None = None
    records: Records | None = None
    memory: Memory | None = None
    channels: int = 3


class Precompiled:
    """A dataset that another framework's adapter has compiled already."""

    leaf: Leaf
    transform: CompiledSteps
    target_transform = None
    audit: Audit
    num_workers: int  # That framework's own loader would start.

    def initial_states(self, base_seed: int, worker: int) -> States:
        """Those of the generators with which that worker would begin."""
        raise NotImplementedError


def rule_for(dataset: Any) -> Callable[[Any], Leaf]:
    """Raises Unsupported, as the rule may too."""
    if isinstance(dataset, Precompiled):
        return operator.attrgetter("leaf")
    for owner, rule in _RULES.items():
        if reads_like(dataset, owner):
            return rule
    raise Unsupported(f"{type(dataset).__name__} loads its samples with code of its own.")


def _as_given(labels: Any) -> list[Any] | NDArray[np.int64]:
    is_array = isinstance(labels, np.ndarray | torch.Tensor)  # Its items may be views of it.
    labels = list(copied(labels) if is_array else labels)
    if set(map(type, labels)) <= {int}:
        try:
            return np.array(labels, dtype=np.int64)
        except OverflowError:
            pass
    return labels  # type: ignore[no-any-return]


def _samples(dataset: Any) -> Leaf:
    samples = by_position(dataset, "samples")
    try:
        are_pairs = all(issubclass(x, tuple | list | np.ndarray) for x in set(map(type, samples)))
        if are_pairs and set(map(len, samples)) <= {2} and len(samples) == len(dataset):
            files = list(map(operator.itemgetter(0), samples))
            return Leaf(dataset, _as_given(map(operator.itemgetter(1), samples)), files)
    except (TypeError, LookupError):
        pass
    raise Unsupported("the dataset's `samples` is not one (path, label) pair for each sample.")


def _folder(dataset: Any) -> Leaf:
    if patch := patches.in_opening():
        raise Unsupported(f"{patch} is patched.")
    loader = dataset.loader
    if is_function(loader, f"{_FOLDER}.default_loader"):
        import torchvision

        if torchvision.get_image_backend() == "PIL":
            loader = loader.__globals__["pil_loader"]
    if not is_function(loader, f"{_FOLDER}.pil_loader"):
        raise Unsupported(
            f"the dataset opens its files with {getattr(loader, '__name__', loader)}, which cannot "
            "be read. Use torchvision's default_loader."
        )
    return _samples(dataset)


def _cached(dataset: Any) -> Leaf:
    leaf = _samples(dataset)
    return Leaf(dataset, leaf.labels, leaf.files, *dataset._reader.records(leaf.files))


@dataclass(frozen=True)
class PixelArray:
    pixels: NDArray[np.uint8]
    layout: str  # The axes after the first.

    def damage(self, address: int) -> None:
        return None


def _in_memory(dataset: Any, layout: str, labels: Any) -> Leaf:
    """`layout` names the axes of `dataset.data` after the first."""
    data = by_position(dataset, "data")
    pixels = data.numpy() if isinstance(data, torch.Tensor) and data.is_cpu else data
    if not (isinstance(pixels, np.ndarray) and pixels.dtype == np.uint8 and pixels.size):
        raise Unsupported("the dataset's `data` is not an array of uint8.")
    sides, steps = _by_axis(pixels, layout)
    if pixels.ndim != len(layout) + 1 or sides.get("C", 3) != 3:
        raise Unsupported(f"the dataset's `data` has the unusual shape {pixels.shape}.")
    if not len(pixels) == len(labels) == len(dataset) or max(map(abs, steps.values())) >= 2**31:
        raise Unsupported("the dataset's images and labels do not line up.")
    return Leaf(dataset, labels, None, *array_records(pixels, layout), sides.get("C", 1))


def _by_axis(pixels: NDArray[np.uint8], layout: str) -> Iterator[dict[str, int]]:
    return (dict(zip(layout, x[1:], strict=False)) for x in (pixels.shape, pixels.strides))


def array_records(pixels: NDArray[np.uint8], layout: str) -> tuple[Records, PixelArray]:
    sides, steps = _by_axis(pixels, layout)
    records = np.zeros(len(pixels), _core.RECORD)
    records["kind"] = RecordKind.ARRAY
    records["address"] = pixels.ctypes.data + np.arange(len(pixels)) * pixels.strides[0]
    records["original_size"] = records["size"] = sides["H"], sides["W"]
    records["strides"] = steps["H"], steps["W"], steps["C"] if sides.get("C") == 3 else 0
    return records, PixelArray(pixels, layout)


def _as_ints(labels: Any) -> NDArray[np.int64]:
    array = np.asarray(labels)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise Unsupported("the dataset does not have one number as the label of each image.")
    return array.astype(np.int64)


def _labelled(
    layout: str, name: str, read: Callable[[Any], Any] = _as_ints
) -> Callable[[Any], Leaf]:
    """The rule for an array of images, with its labels in the attribute `name`."""
    return lambda dataset: _in_memory(dataset, layout, read(by_position(dataset, name)))


def _qmnist(dataset: Any) -> Leaf:
    targets = by_position(dataset, "targets")
    labels = _as_ints(targets[:, 0]) if dataset.compat else _as_given(targets)
    return _in_memory(dataset, "HW", labels)


def _stl10(dataset: Any) -> Leaf:
    if dataset.labels is None:
        return _in_memory(dataset, "CHW", [None] * len(dataset))
    return _labelled("CHW", "labels")(dataset)


_RULES: dict[str, Callable[[Any], Leaf]] = {
    f"{_FOLDER}.DatasetFolder": _folder,
    "fastload._cache.read.dataset.CachedDataset": _cached,
    f"{_DATASETS}.cifar.CIFAR10": _labelled("HWC", "targets", _as_given),
    f"{_DATASETS}.mnist.MNIST": _labelled("HW", "targets"),
    f"{_DATASETS}.mnist.QMNIST": _qmnist,
    f"{_DATASETS}.usps.USPS": _labelled("HW", "targets"),
    f"{_DATASETS}.semeion.SEMEION": _labelled("HW", "labels"),
    f"{_DATASETS}.svhn.SVHN": _labelled("CHW", "labels"),
    f"{_DATASETS}.stl10.STL10": _stl10,
}
