"""Python runs this as it starts. It installs fastload as the parent process had it."""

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

    settings = json.loads(os.environ.get("FASTLOAD_INSTALLED", "{}"))
    if settings.get("prefix") == sys.prefix:  # Another environment may have no fastload.
        if not importlib.util.find_spec("fastload"):  # It was run from a checkout.
            sys.path.append(os.path.abspath(os.path.join(here, "..", "..", "..", "..")))
        importlib.import_module("fastload._integrations.install.switch").turn_on(settings)
        if settings.get("summary"):
            importlib.import_module("fastload._tools.cli_hook").watch_epochs(settings)


if __name__ == "sitecustomize":
    _start()
