"""Times an engine on the user's own data, within bounds on the time and on the pixels."""

import time
from collections import deque

import numpy as np

from fastload._engines.engine import Engine, FieldSpec, Promise
from fastload._ir.rendered import Rendered
from fastload._ir.request import Request
from fastload._runtime.threads import ThreadPools

_SECONDS = 0.3
_DEPTH = 3  # As in an epoch.
# For a batch. A thread decodes that many in a few hundredths of a second.
_PIXELS_FOR_A_THREAD = 1 << 22
_MOST_PIXELS = 1 << 26


def timed_batch_size(batch_size: int, threads: int, area: float) -> int:
    """The loader's own, unless that many images of this area would take long."""
    pixels = min(_PIXELS_FOR_A_THREAD * max(threads, 4), _MOST_PIXELS)
    return max(min(batch_size, int(pixels / max(area, 1))), 1)


def rate(
    engine: Engine, spec: FieldSpec, sample: Request, batch_size: int, pools: ThreadPools
) -> float:
    """Images a second, up to batches that are complete on the GPU. It uses no random generator."""
    batch = sample.select(np.resize(np.arange(len(sample.rows)), batch_size))

    def run(seconds: float, depth: int) -> float:
        start, count = time.perf_counter(), 0
        queue: deque[Promise[list[Rendered]]] = deque()
        while queue or not count:
            while len(queue) < depth and (count < depth or time.perf_counter() < start + seconds):
                queue.append(engine.submit(batch, [spec], pools))
                count += 1
            if (ready := queue.popleft().result()[0].ready) is not None:
                ready.synchronize()
        return count * batch_size / (time.perf_counter() - start)

    # At first, files come into memory and the allocators grow.
    if run(0, depth=1) * _SECONDS < batch_size:
        return run(0, depth=1)
    run(0, _DEPTH)
    return run(_SECONDS, _DEPTH)
