"""Causes of a slow training loop, for the diagnostics to find."""

import time

import fastload

DISK = 0.05  # The seconds that slow storage takes for a file.


def burn(seconds):
    """By the thread's own CPU time, so that a busy machine makes it longer and not lighter."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def heavy(image):
    end = time.thread_time() + 0.02
    while time.thread_time() < end:
        pass
    return image


def napping(seconds):
    """A step that leaves the cores alone, as one on a GPU does."""
    return lambda batch: time.sleep(seconds)


def diagnose(loader, step, seconds=0.15):
    return fastload.diagnose(loader, step, seconds=seconds)


def words_of(report):
    """Its text, without the breaks of its lines."""
    return " ".join(str(report).split())
