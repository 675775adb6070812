"""install() and uninstall()."""

import os
from typing import Any

from fastload._integrations.install import switch
from fastload._runtime.installation import DEFAULTS


def install(**options: Any) -> None:
    """Has fastload serve every image DataLoader of torch's and of fastai's, from its next epoch.

    That holds for subclasses, for loaders that exist already, and for processes that start later.
    Loaders of other data are left alone. A second call adds its options to those of the first.

    Args:
        options: Those that fastload.DataLoader adds to torch's, such as `cache`. They apply to
            each loader that has not set them itself.
    """
    names = "device", *DEFAULTS
    for name in options.keys() - names:
        raise TypeError(f"install() has no option {name!r}. It has {', '.join(names)}.")
    settings = switch.settings()
    if options:
        settings["options"] = {**settings.get("options", {}), **_as_plain_data(options)}
    switch.turn_on(settings)


def uninstall() -> None:
    """Undoes install(). An epoch that has begun goes on as it is."""
    switch.turn_off()


def load_ipython_extension(shell: Any) -> None:
    """For `%load_ext fastload`."""
    install()


def unload_ipython_extension(shell: Any) -> None:
    uninstall()


def _as_plain_data(options: dict[str, Any]) -> dict[str, Any]:
    """Raises ValueError for an option that is not valid."""
    from fastload._pipeline.config import Options

    checked = Options.of(options, folder=os.getcwd())
    plain = {
        "device": str(checked.device or "auto"),
        "dtype": checked.dtype and str(checked.dtype).removeprefix("torch."),
        "cache": checked.cache and str(checked.cache),
        "on_error": options.get("on_error"),
    }
    return {name: plain[name] if name in plain else getattr(checked, name) for name in options}
