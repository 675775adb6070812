"""Finds the files behind torchvision's folder datasets and torch's wrappers around them."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastload._capture.identity import Unsupported, is_function
from fastload._capture.transforms import CapturedTransform, capture_transform

_FOLDER = "torchvision.datasets.folder"
_WRAPPERS = "torch.utils.data.dataset"

# An index of the user's dataset -> the file, its label, and the part that it belongs to.
Locate = Callable[[Any], tuple[Any, Any, int]]


@dataclass(frozen=True)
class Part:
    """What one folder dataset does to its samples."""

    transform: CapturedTransform
    target_transform: Callable[[Any], Any] | None


@dataclass(frozen=True)
class Source:
    locate: Locate
    parts: tuple[Part, ...]


def capture_dataset(dataset: Any) -> Source:
    """Raises Unsupported."""
    parts: list[Part] = []
    locate = _capture(dataset, parts)
    if len({part.transform.recipe.dtype for part in parts}) > 1:
        raise Unsupported(
            "the datasets of the ConcatDataset give different dtypes. End their transforms alike."
        )
    return Source(locate, tuple(parts))


def file_of(dataset: Any, index: Any) -> Any | None:
    """The path behind a sample of any dataset that keeps ImageFolder's `samples`, for a message."""
    try:
        if _is_subset(dataset):
            return file_of(dataset.dataset, dataset.indices[index])
        if _is_concatenation(dataset):
            which, inner = _split(dataset.cumulative_sizes, index)
            return file_of(dataset.datasets[which], inner)
        return dataset.samples[index][0]
    except (AttributeError, LookupError, TypeError, ValueError):
        return None


def _reads_like(dataset: Any, owner: str) -> bool:
    batched = getattr(dataset, "__getitems__", None)
    return is_function(getattr(type(dataset), "__getitem__", None), f"{owner}.__getitem__") and (
        not batched or is_function(getattr(batched, "__func__", None), f"{owner}.__getitems__")
    )


def _is_subset(dataset: Any) -> bool:
    return _reads_like(dataset, f"{_WRAPPERS}.Subset")


def _is_concatenation(dataset: Any) -> bool:
    return _reads_like(dataset, f"{_WRAPPERS}.ConcatDataset")


def _split(ends: list[int], index: Any) -> tuple[int, Any]:
    """Which dataset of a concatenation holds `index`, and where."""
    if index < 0:
        if -index > ends[-1]:
            raise ValueError("absolute value of index should not exceed dataset length")
        index = index + ends[-1]
    which = bisect.bisect_right(ends, index)
    return which, index - ends[which - 1] if which else index


def _capture(dataset: Any, parts: list[Part]) -> Locate:
    if _is_subset(dataset):
        inner, indices = _capture(dataset.dataset, parts), dataset.indices
        return lambda index: inner(indices[index])
    if _is_concatenation(dataset):
        members = [_capture(member, parts) for member in dataset.datasets]
        ends = dataset.cumulative_sizes

        def locate(index: Any) -> tuple[Any, Any, int]:
            which, inner = _split(ends, index)
            return members[which](inner)

        return locate
    if _reads_like(dataset, f"{_FOLDER}.DatasetFolder"):
        return _capture_folder(dataset, parts)
    raise Unsupported(
        f"{type(dataset).__name__} loads its samples with code of its own. ImageFolder and "
        "DatasetFolder are sped up, also inside Subset and ConcatDataset."
    )


def _capture_folder(folder: Any, parts: list[Part]) -> Locate:
    if not _opens_as_rgb(folder.loader):
        name = getattr(folder.loader, "__name__", type(folder.loader).__name__)
        raise Unsupported(
            f"the dataset opens its files with {name}, which cannot be read. "
            "Use torchvision's default_loader."
        )
    part = Part(capture_transform(folder.transform), folder.target_transform)
    if part not in parts:
        parts.append(part)
    number, samples = parts.index(part), folder.samples

    def locate(index: Any) -> tuple[Any, Any, int]:
        file, label = samples[index]
        return file, label, number

    return locate


def _opens_as_rgb(loader: Any) -> bool:
    if is_function(loader, f"{_FOLDER}.default_loader"):
        import torchvision

        if torchvision.get_image_backend() != "PIL":
            return False
        loader = loader.__globals__["pil_loader"]
    return is_function(loader, f"{_FOLDER}.pil_loader")
