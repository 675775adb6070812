"""Tries an engine in a child process, where a crash or a hang costs the script nothing."""

import contextlib
import dataclasses
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from multiprocessing.connection import Connection
from typing import IO, Any

import torch

from fastload._device import cuda
from fastload._device.buffers import BufferPool
from fastload._device.upload import Uploader
from fastload._engines.engine import CannotServe
from fastload._engines.selection.candidates import Candidates, EngineConfig, cause_of
from fastload._engines.selection.sample import PortableRequest
from fastload._runtime.threads import ThreadPools
from fastload._runtime.warning_log import WarningLog

PATIENCE_SECONDS = 120.0  # For each answer. Triton compiles for seconds, or longer on a slow disk.
# multiprocessing would import the user's script again, and a fork cannot use CUDA.
_PROGRAM = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    f"from {__name__} import serve; serve(int(sys.argv[2]))"
)


class NoChild(CannotServe):
    """No second process can use the GPU, as in exclusive-process mode."""


@dataclasses.dataclass(frozen=True)
class _Child:
    process: "subprocess.Popen[bytes]"
    connection: Connection
    output: IO[bytes]
    cancelled: threading.Event

    def ask(self, question: Any) -> Any:
        with contextlib.suppress(OSError):  # Then it has ended, as its answer will show.
            self.connection.send(question)
        return self.answer()

    def answer(self) -> Any:
        """Raises CannotServe if it has ended or hangs."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.connection.poll(0.1):
            if time.monotonic() > deadline or self.cancelled.is_set():
                raise CannotServe(f"its trial did not end within {PATIENCE_SECONDS:.0f} seconds")
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            raise CannotServe(self._ending()) from None

    def _ending(self) -> str:
        status = self.process.wait()
        self.output.seek(0)
        lines = self.output.read().decode(errors="replace").splitlines()
        said = [line.strip() for line in lines if "error" in line.lower() and "CUDA" in line]
        how = signal.strsignal(-status) if status < 0 else f"status {status}"
        return "; ".join([f"its trial crashed ({how})", *(said[:1] or lines[-1:])])


def try_engine(name: str, candidates: Candidates, cancelled: threading.Event | None = None) -> None:
    """Has a child start the engine, and run its self-check.

    Raises:
        NoChild: If there can be no such trial.
        CannotServe: If the engine fails it.
    """
    config = _with_uploader(dataclasses.replace(candidates.config, holdings=None), None)
    question = candidates.cuda.device, config, PortableRequest(candidates.few[0])
    with contextlib.ExitStack() as stack:
        try:
            child = _started(stack, cancelled or threading.Event())
            child.answer()
            rejection = child.ask(question)
        except (OSError, CannotServe) as error:
            rejection = str(error)
        if rejection:
            raise NoChild(f"no second process can use the GPU for its trial ({rejection})")
        if cause := child.ask(name):
            raise CannotServe(cause)


def _started(stack: contextlib.ExitStack, cancelled: threading.Event) -> _Child:
    ours, theirs = map(stack.enter_context, multiprocessing.Pipe())
    output = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    paths = json.dumps([os.fspath(path) for path in sys.path])
    process = subprocess.Popen(
        [sys.executable, "-c", _PROGRAM, paths, str(theirs.fileno())],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=[theirs.fileno()],
    )
    stack.callback(process.wait)
    stack.callback(process.kill)
    theirs.close()
    return _Child(process, ours, output, cancelled)


def serve(descriptor: int) -> None:
    """The child's whole life. Its answers are None, or the cause of a failure."""
    parent = Connection(descriptor)
    parent.send("imported")
    try:
        device, config, sample = parent.recv()
        uploader = Uploader(cuda.side_of(device), WarningLog())
        torch.cuda.set_device(device)
        uploader.cuda.drain()
        parent.send(None)
        config, pools = _with_uploader(config, uploader), ThreadPools(config.threads)
        Candidates(config, BufferPool(), sample.open(), pools).start(parent.recv())
    except Exception as error:
        parent.send(cause_of(error))
    else:
        parent.send(None)


def _with_uploader(config: EngineConfig, uploader: Uploader | None) -> EngineConfig:
    output_spec = dataclasses.replace(config.spec.output_spec, uploader=uploader)
    spec = dataclasses.replace(config.spec, output_spec=output_spec)
    return dataclasses.replace(config, spec=spec)
