"""The public names where the C++ core is not built, as on Windows. The loaders are torch's.

Nothing here may import the core, or a module that only POSIX has.
"""

import functools
from typing import Any, NoReturn

from fastload._runtime.warning_log import warn

CAUSE = "fastload was installed without its C++ core"
FIX = "On Linux or macOS, install a wheel, or install it again with a C++ compiler on the PATH."


@functools.cache
def warn_once() -> None:
    problem = "The C++ core is not built, so the loaders are torch's and fastai's, without a cache."
    warn(f"{problem} {FIX}")


def install(**options: Any) -> None:
    """Leaves every loader as it is."""
    warn_once()


def uninstall() -> None:
    """Has nothing to undo."""


def load_ipython_extension(shell: Any) -> None:
    warn_once()


def unload_ipython_extension(shell: Any) -> None:
    """Has nothing to undo."""


def wrap_dataset(dataset: Any, **options: Any) -> Any:
    """Returns the dataset as it is."""
    warn_once()
    return dataset


def open_image(path: Any) -> Any:
    from PIL import Image

    return Image.open(path)


def build_cache(*arguments: Any, **options: Any) -> None:
    """Builds nothing, since no loader here would read it."""
    warn_once()


def _refuse(name: str, *arguments: Any, **options: Any) -> NoReturn:
    raise RuntimeError(f"{name} cannot run, because {CAUSE}. {FIX}")


class CachedDataset:
    def __init__(self, *arguments: Any, **options: Any) -> None:
        _refuse("CachedDataset")


diagnose = functools.partial(_refuse, "diagnose")
verify = functools.partial(_refuse, "verify")
