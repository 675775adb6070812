"""Python runs this at its start, so every process of a command on the stub gets values."""

import importlib.util
import sys

# Helpers that never touch the device, and would each pay for the import of torch.
_IS_HELPER = any(x in " ".join(sys.orig_argv) for x in ("resource_tracker", " -m pip "))

if not _IS_HELPER and importlib.util.find_spec("torch"):
    from support.cuda_stub import processor

    processor.start()

    from support.cuda_stub import decoders, kernels, operators

    for part in (operators, kernels, decoders):
        part.install()
