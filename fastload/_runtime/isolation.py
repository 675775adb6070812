"""Runs the user's code in a forked child, so that nothing it does shows in this process."""

import contextlib
import fcntl
import gc
import os
import pickle
import select
import signal
import stat
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, NoReturn, TypeVar

import torch
from torch.utils.data import get_worker_info

T = TypeVar("T")


class NoAnswer(Exception):
    """The message says what became of the child, as the end of a sentence."""


def in_a_child(task: Callable[[], T], seconds: float | None) -> T:
    """The task's result, which must pickle. Raises NoAnswer."""
    with _started(task) as answers:
        return _answer(answers, seconds)  # type: ignore[no-any-return]


def in_children(tasks: Sequence[Callable[[], T]], at_once: int) -> Iterator[T]:
    """Their results, in order. Raises NoAnswer."""
    running: deque[tuple[contextlib.ExitStack, BinaryIO]] = deque()
    try:
        for number in range(len(tasks)):
            for task in tasks[number + len(running) : number + at_once]:
                child = contextlib.ExitStack()
                running.append((child, child.enter_context(_started(task))))
            child, answers = running.popleft()
            with child:
                result = _answer(answers, None)
            yield result
    finally:
        for child, _ in running:
            child.close()


@contextlib.contextmanager
def _started(task: Callable[[], object]) -> Iterator[BinaryIO]:
    reading, writing = os.pipe()
    with open(reading, "rb") as answers:
        try:
            child = os.fork()
            if not child:
                _serve(task, writing)
        except OSError as error:
            raise NoAnswer(f"could not be tried in a child process ({error})") from None
        finally:
            os.close(writing)
        try:
            yield answers
        finally:
            with contextlib.suppress(OSError):  # A script may reap its children itself.
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _answer(answers: BinaryIO, seconds: float | None) -> Any:
    waiting = select.poll()
    waiting.register(answers)
    if not waiting.poll(seconds and 1000 * seconds):
        raise NoAnswer(f"took over {seconds:.0f} s for a few samples in a child process")
    try:
        is_done, result = pickle.load(answers)
    except (EOFError, pickle.UnpicklingError):
        raise NoAnswer("ended the child process in which it was tried") from None
    if not is_done:
        raise NoAnswer(f"could not be tried in a child process ({result})")
    return result


def _serve(task: Callable[[], object], answers: int) -> NoReturn:
    try:
        try:
            gc.freeze()  # The finalisers of the parent's garbage may delete its files.
            torch.set_num_threads(1)  # Its threads have not come along.
            warnings.simplefilter("ignore")
            _detach_from_files(answers)
            answer = pickle.dumps((True, task()))
        except BaseException as error:
            answer = pickle.dumps((False, f"{type(error).__name__}: {error}"))
        with open(answers, "wb") as stream:
            stream.write(answer)
    finally:
        os._exit(0)


def _detach_from_files(kept: int) -> None:
    """Parent and child share each open file's position, and the far end of each connection.

    A worker's connections are let be, since its worker_init_fn has opened them for this code.
    """
    nowhere = os.open(os.devnull, os.O_RDWR)
    sys.stdout = sys.stderr = open(nowhere, "w", closefd=False)  # noqa: SIM115
    for descriptor in {*map(int, os.listdir("/dev/fd"))} - {kept, nowhere}:
        with contextlib.suppress(OSError):
            mode, flags = os.fstat(descriptor).st_mode, fcntl.fcntl(descriptor, fcntl.F_GETFL)
            is_connection = stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode)
            if (
                descriptor < 3
                or (is_connection and get_worker_info() is None)
                or (stat.S_ISREG(mode) and flags & os.O_ACCMODE == os.O_WRONLY)
            ):
                os.dup2(nowhere, descriptor)
            elif stat.S_ISREG(mode):
                own = os.open(f"/dev/fd/{descriptor}", flags & (os.O_ACCMODE | os.O_APPEND))
                os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(own, descriptor)
                os.close(own)
