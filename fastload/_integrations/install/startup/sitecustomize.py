"""Python runs this as it starts. It installs fastload as the parent process had it.

A shell script may start any Python, so this file needs nothing of a recent one.
"""

import atexit
import importlib
import importlib.util
import json
import os
import sys


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [x for x in sys.path if os.path.abspath(x) != here]
    this = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):  # The machine's own, which this one has hidden.
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)

    settings = json.loads(os.environ.get("PYTHON_FASTLOAD_SETTINGS", "{}"))
    if settings.get("prefix") == sys.prefix and not importlib.util.find_spec("fastload"):
        sys.path.append(os.path.abspath(os.path.join(here, "..", "..", "..", "..")))  # A checkout.
    if settings and _has_fastload(settings["version"]):
        importlib.import_module("fastload._integrations.install.switch").turn_on(settings)
        if settings.get("summary"):
            importlib.import_module("fastload._tools.cli_hook").watch_epochs(settings)
    elif settings.get("summary"):
        atexit.register(_say_unserved, settings["version"])


def _has_fastload(version: str) -> bool:
    """Whether this environment has that version, with its core."""
    if not importlib.util.find_spec("fastload"):
        return False
    found = getattr(importlib.import_module("fastload"), "__version__", None)
    return found == version and importlib.util.find_spec("fastload._core") is not None


def _say_unserved(version: str) -> None:
    if "torch.utils.data" in sys.modules:
        sys.stderr.write(
            f"fastload: {sys.executable} does not have fastload {version}, so its loaders were "
            "torch's. Install fastload in that environment too.\n"
        )


if __name__ == "sitecustomize":
    _start()
