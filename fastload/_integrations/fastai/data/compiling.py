"""Reads a TfmdDL as a dataset that fastload's own DataLoader can serve."""

import functools
import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from fastai.data import load
from fastai.data.core import Datasets, TfmdDL, TfmdLists
from fastai.torch_core import TensorImage, TensorImageBW
from fastai.vision import core
from fasttransform import Pipeline
from PIL import Image

from fastload._compile import workers
from fastload._compile.datasets.leaves import Leaf, Precompiled
from fastload._compile.transforms.audit import audit_of
from fastload._compile.transforms.compose import CompiledSteps
from fastload._integrations.fastai.data.columns import Files, FromCache, Target, Targets
from fastload._integrations.fastai.data.geometry import compile_items
from fastload._integrations.fastai.data.steps import function_of, is_pure, steps_of
from fastload._ir.errors import Unsupported
from fastload._ir.generator_states import States, states_from
from fastload._runtime import patches

_BATCHING = ("chunkify", "create_batches")
_HOOKS = ("wif", "create_item", "do_item", "create_batch", "do_batch", "retain")


@dataclass
class Reading:
    files: Files
    targets: list[Target]
    transform: CompiledSteps


def read(dl: Any, stock: type) -> Reading:
    """It looks at no item, so it is cheap. `stock` is the loader's class. Raises Unsupported."""
    require_batches_of_indices(dl, stock)
    _require_fastais(dl, stock, _HOOKS)
    if patch := _patch():
        raise Unsupported(f"{patch} is patched.")
    dataset = dl.dataset
    if getattr(type(dataset), "__getitem__", None) is not Datasets.__getitem__ or not all(
        type(tl) is TfmdLists for tl in dataset.tls
    ):
        raise Unsupported(f"the dataset is a {type(dataset).__name__}.")
    if steps_of(dl.before_batch, dataset.split_idx):
        raise Unsupported("before_batch has transforms.")
    files, targets = Files(dataset.tls[0]), [Target(tl) for tl in dataset.tls[1:]]
    return Reading(files, targets, compile_items(dl.after_item, dataset.split_idx, files.is_grey))


def require_batches_of_indices(dl: Any, stock: type) -> None:
    """What both fetchers need. Raises Unsupported."""
    _require_fastais(dl, stock, _BATCHING)
    if patch := patches.among(TfmdDL, _BATCHING):
        raise Unsupported(f"{patch} is patched.")
    if dl.bs is None or not dl.indexed or dl.n is None:
        raise Unsupported("the loader does not make batches from indices.")


def _require_fastais(dl: Any, stock: type, hooks: Iterable[str]) -> None:
    for hook in hooks:
        own = inspect.getattr_static(stock, hook) is not inspect.getattr_static(TfmdDL, hook)
        if own or hook in vars(dl):
            raise Unsupported(f"the loader has its own {hook}.")


def _patch() -> str | None:
    """The first replaced part of what fastai would run for an item, or for a batch."""
    places = {
        TfmdDL: _HOOKS,
        Datasets: ["__getitem__"],
        TfmdLists: ["__getitem__", "_after_item"],
        Pipeline: ["__call__"],
        core.PILImage: ["create"],
        core.PILImageBW: ["create"],
        core: ["load_image", "image2tensor"],
        load: ["fa_collate"],
        Image.Image: ["crop_pad", "flip_lr", "dihedral", "_do_crop_pad"],
    }
    found = (patches.among(owner, names) for owner, names in places.items())
    return next(filter(None, found), None) or patches.in_opening()


def _transformed(steps: list[Any], split_idx: int | None, is_grey: bool, image: Image.Image) -> Any:
    item = (core.PILImageBW(image.convert("L")) if is_grey else core.PILImage(image),)
    return functools.reduce(lambda x, step: step(x, split_idx=split_idx), steps, item)[0]


class Items(Precompiled, torch.utils.data.Dataset[Any]):
    """Indexing it runs fastai's own image pipeline, for the error or the spare of a bad sample."""

    def __init__(self, dl: Any, reading: Reading, last: Reading | None) -> None:
        """`last` is from an earlier pass, whose values may still hold. Raises Unsupported."""
        self._dl = dl
        self.num_workers = vars(dl.fake_l)["num_workers"]
        own = (x for tl in dl.dataset.tls for x in tl.tfms.fs if not isinstance(x, FromCache))
        getters = [*map(function_of, own)]
        if any(workers.may_draw(getter) for getter in getters if not is_pure(getter)):
            raise Unsupported("a getter may draw random numbers.")
        steps = steps_of(dl.after_item, dl.dataset.split_idx)
        run = functools.partial(_transformed, steps, dl.dataset.split_idx, reading.files.is_grey)
        self.audit = audit_of(reading.transform.compiled, [run], 3)
        self.audit.require()
        if last and last.files.serves_as(reading.files):
            reading.files = last.files
        else:
            reading.files.evaluate()
        for number, target in enumerate(reading.targets):
            kept = [x for x in last.targets if x.serves_as(target)] if last else []
            if kept:
                reading.targets[number] = kept[0]
            else:
                target.keep()
        self.reading, self.transform = reading, reading.transform
        paths, reader = reading.files.paths, reading.files.reader
        records = reader.records(paths) if reader and all(x in reader for x in paths) else ()
        if reader and not records and any(x in reader for x in paths):
            raise Unsupported("only some of the items are in the cache. Give the others apart.")
        self.leaf = Leaf(self, Targets(reading.targets, len(paths)), paths, *records)

    def __len__(self) -> int:
        return len(self.reading.files.paths)

    def __getitem__(self, index: int) -> tuple[Any, list[Any]]:
        (image,) = self._dl.after_item((self._dl.dataset.tls[0][index],))
        return image.as_subclass(torch.Tensor), self.leaf.labels[index]

    def initial_states(self, base_seed: int, worker: int) -> States:
        """As fastai's set_seed() leaves them."""
        return states_from(base_seed + worker, (base_seed + worker) % (2**32 - 1))

    def may_read_ahead(self) -> bool:
        """Without workers, fastai runs a getter only when its batch is asked for."""
        return self.num_workers > 0 or all(target.is_pure for target in self.reading.targets)

    may_read_far_ahead = may_read_ahead

    def note_arrival(self, task: int) -> None:
        """fastai's batches come in order, so there is nothing to remember."""

    def regroup(self) -> bool:
        return False

    def prepare(self, index: int) -> None:
        """Raises what the item's getters raise."""
        self.reading.files.check(index)
        for target in self.reading.targets:
            target.prepare(index)

    def collate(self, samples: list[tuple[Any, list[Any]]]) -> list[Any]:
        """For images that the engine could not stack. fastai has its own words for why."""
        items = [self.typed(*sample) for sample in samples]
        images, *targets = (x.as_subclass(torch.Tensor) for x in self._dl.create_batch(items))
        return [images, targets]

    def typed(self, images: torch.Tensor, targets: list[torch.Tensor]) -> tuple[Any, ...]:
        kinds = [TensorImageBW if self.reading.files.is_grey else TensorImage]
        kinds += [target.kind for target in self.reading.targets]
        return tuple(x.as_subclass(kind) for x, kind in zip([images, *targets], kinds, strict=True))
