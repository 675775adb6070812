"""Brings a request's records from a remote cache, before an engine reads them."""

import contextlib
import dataclasses
from collections.abc import Callable

import numpy as np

from fastload._cache.format.maps import StagedMaps
from fastload._ir.request import Request
from fastload._ir.sources import Rows, Sources
from fastload._runtime.threads import ThreadPools


def start_fetching(request: Request, pools: ThreadPools | None) -> Callable[[], Request] | None:
    """The result waits, and gives the request to submit. None if there is nothing to wait for."""
    old, rows = request.sources, request.rows
    remote = [x for x in old.memories if isinstance(x, StagedMaps)]
    if not remote or old.records is None:
        return None
    if pools is None:
        ready = dataclasses.replace(request, sources=fetched(old, rows))
        return lambda: ready
    used, places = np.unique(rows, return_inverse=True)
    records = old.records.take(used)
    if not (waits := [*filter(None, (maps.fetch(records, pools) for maps in remote))]):
        return None

    def finish() -> Request:
        memories = *old.memories, *(wait() for wait in waits)
        files = [*map(old.files.__getitem__, used.tolist())]
        homes = used if old.homes is None else old.homes[used]
        sources = Sources(files, old.parts[used], records, memories, homes, old.folder)
        return dataclasses.replace(request, sources=sources, rows=places)

    return finish


def fetched(sources: Sources, rows: Rows) -> Sources:
    """The same table, in which these rows can be read. It waits."""
    remote = [x for x in sources.memories if isinstance(x, StagedMaps)]
    if not remote or sources.records is None:
        return sources
    records, wanted = sources.records.copy(), sources.records[rows]
    with contextlib.closing(ThreadPools(1)) as pools:
        held = [wait() for maps in remote if (wait := maps.fetch(wanted, pools))]
    records[rows] = wanted
    return dataclasses.replace(sources, records=records, memories=(*sources.memories, *held))
