"""Puts fastload into torch's and fastai's loader classes, and takes it out again.

It imports neither, since a script may have to set variables before it does.
"""

import functools
import json
import os
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import wrapt

from fastload import __version__
from fastload._compile.detect_images import may_load_images
from fastload._runtime import installation
from fastload._runtime.versions import release

# Some launchers, such as DeepSpeed's, give other machines only the variables that begin so.
_SETTINGS, _FOLDER = "PYTHON_FASTLOAD_SETTINGS", "PYTHON_FASTLOAD_STARTUP"
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
_ABSENT = object()
# The adapter stands in for fastai's own code, so it serves only the release that it was made from.
_FASTAI = (2, 8)

_settings: dict[str, Any] = {}
_patches: list[tuple[type, str, Any, Any]] = []  # With what was there before, and ours.
_awaited: set[str] = set()  # Modules that have an import hook, which cannot be cancelled.
on_turning_off: list[Callable[[], None]] = []  # Gives back the loaders that have been patched.


def settings() -> dict[str, Any]:
    """`options`, and for `fastload run` also its other flags."""
    return dict(_settings)


def environment(settings: Mapping[str, Any]) -> dict[str, str]:
    """The variables under which a new process starts with fastload installed."""
    return {
        _SETTINGS: json.dumps({**settings, "prefix": sys.prefix, "version": __version__}),
        _FOLDER: _STARTUP,
        "PYTHONPATH": os.pathsep.join([_STARTUP, *_other_paths()]),
    }


def turn_on(settings: Mapping[str, Any]) -> None:
    was_on = installation.current is not None
    _settings.update(settings)
    os.environ.update(environment(_settings))
    on_epoch = installation.current.on_epoch if installation.current else None
    installation.current = installation.Installation(_settings.get("options", {}), on_epoch)
    for name in () if was_on else _PATCHERS.keys() - _awaited:
        _awaited.add(name)
        wrapt.register_post_import_hook(functools.partial(_on_import, name), name)


def _on_import(name: str, module: ModuleType) -> None:
    _awaited.remove(name)
    if installation.current:
        _PATCHERS[name](module)


def turn_off() -> None:
    if installation.current is None:
        return
    installation.current = None
    _settings.clear()
    os.environ.pop(_SETTINGS, None)
    os.environ.pop(_FOLDER, None)
    paths = _other_paths()
    os.environ.pop("PYTHONPATH", None)
    if paths:
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    while _patches:
        owner, name, before, ours = _patches.pop()
        if vars(owner).get(name) is not ours:  # Patched again since. Ours now only hands on.
            continue
        if before is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, before)
    for give_back in on_turning_off:
        give_back()


def _other_paths() -> list[str]:
    given = os.environ.get("PYTHONPATH")
    return [x for x in given.split(os.pathsep) if x != _STARTUP] if given else []


def _patch(owner: type, name: str, ours: Any) -> None:
    _patches.append((owner, name, vars(owner).get(name, _ABSENT), ours))
    setattr(owner, name, ours)


def _torchs() -> Any:
    return sys.modules["torch.utils.data.dataloader"].DataLoader


def _is_wanted(*parts: Any) -> bool:
    """Within a worker, a loader is a part of some dataset's own code."""
    is_worker = sys.modules["torch"].utils.data.get_worker_info() is not None
    return installation.current is not None and not is_worker and may_load_images(*parts)


def _is_known_fastai() -> bool:
    return release(getattr(sys.modules.get("fastai"), "__version__", None)) == _FASTAI


def patch_loader(loader: Any) -> bool:
    """Takes over a loader of torch's or fastai's if that is wanted, and says whether it has."""
    if isinstance(loader, _torchs()):
        is_ours = getattr(vars(loader).get("_fastload"), "is_patched", True) is False
        is_ours |= hasattr(type(loader), "_is_always_stock")
        if is_ours or not _is_wanted(loader.dataset, loader.collate_fn):
            return False
        from fastload._integrations.install import torch_loaders

        torch_loaders.patch_loader(loader)
        return True
    load = sys.modules.get("fastai.data.load")
    is_stock = load and isinstance(loader, load.DataLoader) and "_loader_state" not in vars(loader)
    # A DistributedDL takes its batches from the loader within.
    if not is_stock or "dl" in vars(loader) or not _is_wanted(loader.dataset):
        return False
    # The adapter imports fastai.vision, which patches Pillow, so the script must have done so.
    if not _is_known_fastai() or "fastai.vision.core" not in sys.modules:
        return False
    from fastload._integrations.install import fastai_loaders

    fastai_loaders.patch_loader(loader)
    return True


def _explain(loader: Any) -> Any:
    """What fastload will run where in the next epoch, and why."""
    from fastload._pipeline.explanation import Explanation

    if not patch_loader(loader):
        return Explanation("stock", ["Engine: stock, because it loads no images."])
    return loader.explain() if "_loader_state" in vars(loader) else loader._fastload.explain(loader)


def _into_torch(module: ModuleType) -> None:
    iterators = "_BaseDataLoaderIter", "_MultiProcessingDataLoaderIter"
    if not (hasattr(module.DataLoader, "_get_iterator") and vars(module).keys() >= {*iterators}):
        return
    get_iterator, iterate = module.DataLoader._get_iterator, module.DataLoader.__iter__

    @functools.wraps(get_iterator)
    def _get_iterator(loader: Any) -> Any:
        return loader._fastload.iterator(loader) if patch_loader(loader) else get_iterator(loader)

    @functools.wraps(iterate)
    def __iter__(loader: Any) -> Any:
        has_workers = type(vars(loader).get("_iterator")) is module._MultiProcessingDataLoaderIter
        if has_workers and patch_loader(loader):  # They persist from before install().
            loader._iterator = None
        return iterate(loader)

    begin = module._BaseDataLoaderIter.__init__

    @functools.wraps(begin)
    def __init__(iterator: Any, loader: Any) -> None:
        begin(iterator, loader)
        is_foreign = not type(iterator).__module__.startswith(("torch.", "fastload."))
        if is_foreign and isinstance(loader, module.DataLoader) and patch_loader(loader):
            iterator._dataset = loader._fastload.wrapped_dataset(loader)

    _patch(module._BaseDataLoaderIter, "__init__", __init__)
    _patch(module.DataLoader, "__iter__", __iter__)
    _patch(module.DataLoader, "_get_iterator", _get_iterator)
    _patch(module.DataLoader, "explain", _explain)


def _into_fastai(module: ModuleType) -> None:
    if not _is_known_fastai():
        return
    original = module.DataLoader.__iter__

    @functools.wraps(original)
    def __iter__(loader: Any) -> Any:
        if "dl" in vars(loader):
            patch_loader(loader.dl)
        # A patched loader's own __iter__ would run a subclass's a second time.
        return loader.metered(original(loader)) if patch_loader(loader) else original(loader)

    _patch(module.DataLoader, "__iter__", __iter__)
    _patch(module.DataLoader, "explain", _explain)


_PATCHERS = {"torch.utils.data.dataloader": _into_torch, "fastai.data.load": _into_fastai}
