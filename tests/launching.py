"""Runs a script of the checkout. It imports none of them, so each gets its own environment."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).parent.parent


def _as_main(script, arguments, folder, environment, logs):
    for descriptor, log in enumerate(logs, start=1):
        os.dup2(os.open(log, os.O_WRONLY), descriptor)
    multiprocessing.set_start_method(None, force=True)  # The default, as in a script run by hand.
    os.chdir(folder)
    os.environ.update(environment)
    sys.argv = [script, *arguments]
    sys.path.insert(0, os.path.dirname(script))
    runpy.run_path(script, run_name="__main__")


def run(*arguments, cwd=CHECKOUT, **environment):
    script, *rest = map(str, arguments)
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", **environment}
    if not script.startswith(("benchmarks/", "examples/")) or "building" in script:
        command = [sys.executable, script, *rest]
        return subprocess.run(command, cwd=cwd, env=environment, text=True, capture_output=True)
    # From a process that has imported torch already, which is most of a short script's time.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torchvision"])
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
        details = str(CHECKOUT / script), rest, cwd, environment, [out.name, err.name]
        process = context.Process(target=_as_main, args=details)
        process.start()
        process.join()
        return subprocess.CompletedProcess(arguments, process.exitcode, out.read(), err.read())
