"""Starts the hybrid engine on a thread of its own, after a trial in a child process."""

import atexit
import threading

import numpy as np
import torch

from fastload._device.buffers import BufferPool
from fastload._engines import selfcheck
from fastload._engines.engine import CannotServe, Engine
from fastload._engines.selection import child
from fastload._engines.selection.candidates import Candidates, EngineConfig, cause_of
from fastload._engines.selection.sample import PortableRequest
from fastload._ir.request import Request
from fastload._runtime.threads import ThreadPools

# The child needs a CUDA context, and the kernels their windows. The model must miss neither.
LEAST_FREE_BYTES = 3 << 30
_PATIENCE_AT_EXIT = 30.0  # In seconds. A thread that is cut off inside torch aborts the process.


class BackgroundStart:
    """Ends with either an `engine` or the `cause` of having none."""

    def __init__(self, config: EngineConfig, batch: Request) -> None:
        self.engine: Engine | None = None
        self.cause: str | None = None
        sample = PortableRequest(batch.select(np.arange(min(len(batch.rows), selfcheck.SAMPLES))))
        self._cancelled = threading.Event()
        self.thread = threading.Thread(
            target=self._run, args=(config, sample), name="fastload", daemon=True
        )
        atexit.register(self._cancel)
        self.thread.start()

    def _run(self, config: EngineConfig, sample: PortableRequest) -> None:
        pools = ThreadPools(1)
        try:
            candidates = Candidates(config, BufferPool(), sample.open(), pools)
            with torch.cuda.device(candidates.cuda.device):
                if torch.cuda.mem_get_info()[0] < LEAST_FREE_BYTES:
                    raise CannotServe("the GPU has too little free memory")
                candidates.require("hybrid")
                child.try_engine("hybrid", candidates, self._cancelled)
                self.engine = candidates.start("hybrid")
        except Exception as error:
            self.cause = cause_of(error)
        finally:
            pools.close()
            atexit.unregister(self._cancel)

    def _cancel(self) -> None:
        self._cancelled.set()
        self.thread.join(_PATIENCE_AT_EXIT)
