"""Keeps DALI's pipelines alive and runs batches through them."""

import atexit
import ctypes
import os
import queue
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastload._device.cuda import size_class, sleeping_event
from fastload._engines.gpu.dali_graph import DecodingGraph
from fastload._runtime.threads import GPU_DECODES, exiting

Shapes = NDArray[np.int32]


class Runner:
    """Two pipelines take turns, so one batch is parsed on the host while the GPU has the last."""

    def __init__(
        self, graph: DecodingGraph, device: torch.device, threads: int, batch_size: int
    ) -> None:
        # The most recent one comes first, so the second is only built once both are needed.
        self._idle: queue.LifoQueue[_Pipeline] = queue.LifoQueue()
        for _ in range(GPU_DECODES):
            self._idle.put(_Pipeline(graph, device, threads, batch_size))

    def run(self, files: list[Any], feeds: dict[str, Any]) -> tuple[torch.Tensor, Shapes]:
        """The images end to end in torch's memory, complete on return, and their shapes.

        DALI's own memory is never handed out: freeing a tensor over it synchronises the whole
        device, which breaks the capture of a CUDA graph.
        """
        pipeline = self._idle.get()
        try:
            return pipeline.run(files, feeds)
        finally:
            self._idle.put(pipeline)


def where_it_decodes(device: torch.device) -> str:
    """For explain(), after a batch. DALI does not report which of its decoders took a file."""
    if device.type != "cuda":
        return "DALI on the CPU"
    if b"/libnvjpeg.so" not in Path("/proc/self/maps").read_bytes():
        return "DALI, which has not loaded nvJPEG and so uses the CPU,"
    return "DALI, with nvJPEG on the GPU,"


class _Pipeline:
    def __init__(
        self, graph: DecodingGraph, device: torch.device, threads: int, batch_size: int
    ) -> None:
        self._graph = graph
        self._device = device
        self._threads = threads
        self._batch_size = batch_size
        self._pipeline: Any = None
        self._lent: Any = None
        self._lock = threading.Lock()  # Against the interpreter's exit.
        _pipelines.add(self)

    def run(self, files: list[Any], feeds: dict[str, Any]) -> tuple[torch.Tensor, Shapes]:
        with self._lock:
            if exiting.is_set():
                raise SystemExit
            if self._pipeline is None or len(files) > self._batch_size:
                self._build(max(len(files), self._batch_size))
            try:
                self._pipeline.feed_input("jpeg", files)
                for name, values in feeds.items():
                    self._pipeline.feed_input(name, np.ascontiguousarray(values))
                (output,) = self._pipeline.run()
            except BaseException:
                self._pipeline = None  # DALI does not promise that it works after an error.
                raise
            self._lent = files  # DALI may look at them until it has run once more.
            shapes = np.array(output.shape(), np.int32)
            length = int(shapes.prod(axis=1, dtype=np.int64).sum())
            # Decoded files differ in size with each batch, and finished images do not.
            room = length if (shapes == shapes[0]).all() else size_class(length)
            memory = torch.empty(room, dtype=self._graph.dtype, device=self._device)
            _copy(output, memory[:length])
            return memory, shapes

    def _build(self, batch_size: int) -> None:
        self._pipeline = None
        gpu = self._device.type == "cuda"
        pipeline = self._graph.pipeline(
            gpu=gpu,
            device_id=self._device.index if gpu else None,
            batch_size=batch_size,
            threads=self._threads,
        )
        # Exit handlers run last first, so this one comes before the one that DALI has just added.
        atexit.unregister(_before_exit)
        atexit.register(_before_exit)
        pipeline.build()
        self._pipeline, self._batch_size = pipeline, batch_size

    def close(self) -> None:
        with self._lock:
            self._pipeline = None

    def abandon(self) -> None:
        """For a forked child, where a pipeline's shutdown would wait for threads that it lacks."""
        self._lock = threading.Lock()
        if self._pipeline is not None:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._pipeline))
            getattr(self._pipeline, "_pipes", set()).discard(weakref.ref(self._pipeline))


def _copy(output: Any, target: torch.Tensor) -> None:
    address = ctypes.c_void_p(target.data_ptr())
    if not target.is_cuda:
        output.copy_to_external(address)
        return
    stream = torch.cuda.current_stream(target.device)
    output.copy_to_external(address, ctypes.c_void_p(stream.cuda_stream), non_blocking=True)
    sleeping_event(stream).synchronize()  # DALI may reuse its memory once `output` is dropped.


def _before_exit() -> None:
    """DALI shuts its pipelines down at exit, even under a thread that is running one."""
    exiting.set()
    for pipeline in list(_pipelines):
        pipeline.close()


def _after_fork() -> None:
    for pipeline in _pipelines:
        pipeline.abandon()


_pipelines: "weakref.WeakSet[_Pipeline]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
