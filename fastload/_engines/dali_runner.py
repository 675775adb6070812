"""Keeps one DALI pipeline alive and runs batches through it."""

import ctypes
import os
import threading
import weakref
from typing import Any

import torch

from fastload._engines.dali_graph import Graph, Plans


class Runner:
    def __init__(self, graph: Graph, device: torch.device, threads: int, batch_size: int) -> None:
        self._graph = graph
        self._device = device
        self._threads = threads
        self._batch_size = batch_size
        self._pipeline: Any = None
        self._lent: Any = None
        self._lock = threading.Lock()  # Two iterators of one loader share the pipeline.
        _runners.add(self)

    def run(self, files: list[Any], plans: Plans) -> torch.Tensor:
        """The images, which are complete on return and stay intact for as long as they are held."""
        with self._lock:
            if self._pipeline is None or len(files) > self._batch_size:
                self._build(max(len(files), self._batch_size))
            try:
                self._pipeline.feed_input("jpeg", files)
                for name, values in self._graph.feeds(plans).items():
                    self._pipeline.feed_input(name, values)
                (output,) = self._pipeline.run()
            except BaseException:
                self._pipeline = None  # DALI does not promise that it works after an error.
                raise
            self._lent = files  # DALI may look at them until it has run once more.
            return self._graph.as_images(output)

    def _build(self, batch_size: int) -> None:
        self._pipeline = None
        gpu = self._device.type == "cuda"
        pipeline = self._graph.pipeline(
            gpu=gpu,
            device_id=self._device.index if gpu else None,
            batch_size=batch_size,
            threads=self._threads,
        )
        pipeline.build()
        self._pipeline, self._batch_size = pipeline, batch_size

    def abandon(self) -> None:
        """For a forked child, where a pipeline's destructor would wait for threads it lacks."""
        if self._pipeline is not None:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._pipeline))


def _after_fork() -> None:
    for runner in _runners:
        runner.abandon()


_runners: "weakref.WeakSet[Runner]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
