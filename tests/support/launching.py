"""Runs a script or a module of the checkout, in a process and an environment of its own."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def _as_main(script, arguments, folder, environment, logs):
    for descriptor, log in enumerate(logs, start=1):
        os.dup2(os.open(log, os.O_WRONLY), descriptor)
    multiprocessing.set_start_method(None, force=True)  # The default, as in a script run by hand.
    os.chdir(folder)
    os.environ.update(environment)
    sys.argv = [script, *arguments]
    if script.endswith(".py"):
        sys.path.insert(0, os.path.dirname(CHECKOUT / script))
        runpy.run_path(str(CHECKOUT / script), run_name="__main__")
    else:
        runpy.run_module(script, run_name="__main__", alter_sys=True)


def run(*arguments, cwd=CHECKOUT, **environment):
    script, *rest = map(str, arguments)
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", **environment}
    if not script.startswith(("benchmarks.", "examples/")) or "building" in script:
        command = [sys.executable, *["-m"] * script.startswith("benchmarks."), script, *rest]
        return subprocess.run(command, cwd=cwd, env=environment, text=True, capture_output=True)
    # From a process that has imported torch already, which is most of a short script's time.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torchvision"])
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
        details = script, rest, cwd, environment, [out.name, err.name]
        process = context.Process(target=_as_main, args=details)
        process.start()
        process.join()
        return subprocess.CompletedProcess(arguments, process.exitcode, out.read(), err.read())


def run_script(script, *arguments):
    """What it prints."""
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(script), *map(str, arguments)]
    result = subprocess.run(command, text=True, capture_output=True, timeout=250)
    assert result.returncode == 0, result.stderr
    return result.stdout
