"""Opens a loader's cache for each epoch."""

import os
from typing import Any, TypeVar

from fastload._cache.read import storage_policy
from fastload._cache.read.lookup import CacheLookup
from fastload._compile.datasets.tree import innermost
from fastload._pipeline.config import Options

Lookup = TypeVar("Lookup", bound=CacheLookup)


def lookup_for(kind: type[Lookup], last: Lookup | None, options: Options, dataset: Any) -> Lookup:
    """`last` is that of the loader's last epoch. Raises CacheError."""
    assert options.cache
    policy = storage_policy.of_options(
        options.cache_resolution, options.spares_fixed, options.resident
    )
    named = [getattr(x, "__dict__", {}).get("root") for x in innermost(dataset)]
    roots = sorted(
        {os.path.abspath(x) for x in named if isinstance(x, str | os.PathLike) and os.path.isdir(x)}
    )
    if last and (last.path, last.policy, last.roots) == (options.cache, policy, roots):
        return last.for_next_epoch()  # type: ignore[return-value]
    if last:
        last.flush()
    return kind(options.cache, policy, roots)
