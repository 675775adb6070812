"""The copy of a loader on which torch's own code runs an epoch."""

from typing import Any

import torch
from torch.utils import data

from fastload._pipeline.state.cursor import Cursor
from fastload._runtime.workers import StockLoader


def stock_copy(loader: Any, **attributes: Any) -> Any:
    """A copy of torch's own class, so that none of a subclass's special methods runs for it."""
    copy = object.__new__(StockLoader)
    vars(copy).update(vars(loader), _iterator=None, **attributes)
    vars(copy).pop("_fastload", None)
    return copy


def shadow_of(loader: Any, dataset: Any, cursor: Cursor, is_torchs: bool) -> Any:
    """A stock copy that starts at the cursor's position.

    Args:
        is_torchs: Whether torch's own iterator will make the batches.
    """
    shadow, epoch_state = stock_copy(loader, dataset=dataset), cursor.epoch_state
    if not isinstance(loader.dataset, data.IterableDataset):
        vars(shadow).update(
            sampler=cursor, batch_sampler=cursor if loader._auto_collation else None
        )
    # torch's persistent iterator draws no base seed again, but a DataPipe's seed for each epoch.
    is_reset = is_torchs and loader._iterator is not None and not epoch_state.delivered
    has_base_seed = epoch_state.seed is not None or epoch_state.started
    if has_base_seed and not is_reset:
        seed = (epoch_state.seed or 0) ^ (epoch_state.checksum or 0)
        shadow.generator = torch.Generator().manual_seed(seed)
    return shadow
