"""Tries engines in a child process, where an illegal address or a hang costs the script nothing."""

import contextlib
import dataclasses
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import IO, Any

import torch

from fastload._device import cuda
from fastload._device.buffers import BufferPool
from fastload._device.upload import Uploader
from fastload._engines.selection.candidates import Candidates, EngineConfig
from fastload._engines.selection.sample import PortableRequest
from fastload._engines.selection.verdicts import Verdict
from fastload._runtime.threads import ThreadPools
from fastload._runtime.warning_log import WarningLog

# For its start, and for each engine. Triton compiles for a few seconds, or longer on a slow disk.
PATIENCE_SECONDS = 120.0
# multiprocessing would import the user's script again, and a fork cannot use CUDA.
_PROGRAM = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    f"from {__name__} import serve; serve(int(sys.argv[2]))"
)
_FROM_OUTSIDE = signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP


class NoChild(Exception):
    """No second process can use the GPU. The message says why."""


class _Lost(Exception):
    """The child has ended or hangs."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


class Child:
    """Get one from started()."""

    def __init__(
        self, process: "subprocess.Popen[bytes]", connection: Connection, output: IO[bytes]
    ) -> None:
        self._process = process
        self._connection = connection
        self._output = output
        self.is_sound = True  # After a fault its CUDA context may be broken for good.

    def try_engine(self, name: str, is_timed: bool) -> Verdict:
        try:
            verdict: Verdict = self.ask((name, is_timed))
        except _Lost as lost:
            verdict = lost.verdict
        self.is_sound = not verdict.is_fault
        return verdict

    def ask(self, question: Any) -> Any:
        with contextlib.suppress(OSError):  # Then it has ended, as its answer will show.
            self._connection.send(question)
        return self.answer()

    def answer(self) -> Any:
        if not self._connection.poll(PATIENCE_SECONDS):
            cause = f"its trial did not end within {PATIENCE_SECONDS:.0f} seconds"
            raise _Lost(Verdict(cause=cause, is_fault=True))
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            raise _Lost(self._ending()) from None

    def _ending(self) -> Verdict:
        status = self._process.wait()
        self._output.seek(0)
        lines = self._output.read().decode(errors="replace").splitlines()
        said = [line.strip() for line in lines if "error" in line.lower() and "CUDA" in line]
        how = signal.strsignal(-status) if status < 0 else f"status {status}"
        cause = "; ".join([f"its trial crashed ({how})", *(said[:1] or lines[-1:])])
        return Verdict(cause=cause[:600], is_fault=True, may_pass=-status in _FROM_OUTSIDE)


@contextlib.contextmanager
def started(candidates: Candidates) -> Iterator[Child]:
    """A child that has the same candidates, and a context on the GPU. Raises NoChild."""
    config = candidates.config
    output_spec = dataclasses.replace(config.output_spec, uploader=None)
    config = dataclasses.replace(config, output_spec=output_spec, holdings=None)
    with contextlib.ExitStack() as stack:
        ours, theirs = map(stack.enter_context, multiprocessing.Pipe())
        output = stack.enter_context(tempfile.TemporaryFile())
        paths = json.dumps([os.fspath(path) for path in sys.path])
        try:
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
            child = Child(process, ours, output)
            child.answer()
            rejection = child.ask((candidates.cuda.device, config, candidates.portable_sample()))
        except OSError as error:
            rejection = str(error)
        except _Lost as lost:
            rejection = lost.verdict.cause
        if rejection:
            raise NoChild(rejection)
        yield child


def serve(descriptor: int) -> None:
    """The child's whole life."""
    parent = Connection(descriptor)
    parent.send("imported")
    try:
        candidates = _candidates(*parent.recv())
    except RuntimeError as error:
        parent.send(Verdict.of(RuntimeError(error.__cause__ or error)).cause)
        return
    parent.send(None)
    with contextlib.suppress(EOFError):
        while True:
            parent.send(candidates.try_engine(*parent.recv()))


def _candidates(device: torch.device, config: EngineConfig, sample: PortableRequest) -> Candidates:
    uploader = Uploader(cuda.side_of(device), WarningLog())
    torch.cuda.set_device(device)
    uploader.cuda.drain()
    config = dataclasses.replace(
        config, output_spec=dataclasses.replace(config.output_spec, uploader=uploader)
    )
    return Candidates(config, BufferPool(), sample.open(), ThreadPools(config.threads))
