"""What the prefetched tensors over one storage share: their order in streams, and their arrays."""

import weakref
from dataclasses import dataclass, field
from typing import Any

import torch
from numpy.typing import NDArray

from fastload._runtime.warning_log import WarningLog

_ATTRIBUTE = "_fastload_arrival"
_CHANGED_THROUGH_ALIAS = (
    "A batch was changed in place after .cuda() or .to(), and then used again. It was on the GPU "
    "already, so those made no copy, and both tensors have changed. Use .clone() to keep one."
)


@dataclass
class Consumer:
    """The script that takes a loader's batches."""

    warning_log: WarningLog = field(default_factory=WarningLog)
    streams: set[torch.cuda.Stream] = field(default_factory=set)  # That it has lately used them on.


class _Array:
    """The result of .numpy(). torch's shares the tensor's memory, so changes go both ways."""

    def __init__(self, tensor: torch.Tensor, host: torch.Tensor, array: NDArray[Any]) -> None:
        # Not the tensor itself, which would keep its own storage alive.
        self._geometry = tensor.storage_offset(), tensor.shape, tensor.stride()
        self._host = host
        self._seen = array.tobytes()
        self.is_alive = weakref.ref(array)

    def send(self, tensor: torch.Tensor) -> bool:
        """Uploads it if it has been changed, and says whether it had been."""
        now = self._host.numpy().tobytes()
        if now == self._seen:
            return False
        self._seen = now
        self._within(tensor).copy_(self._host)
        return True

    def fetch(self, tensor: torch.Tensor) -> None:
        self._seen = self._host.copy_(self._within(tensor)).numpy().tobytes()

    def _within(self, tensor: torch.Tensor) -> torch.Tensor:
        view = torch.empty(0, dtype=self._host.dtype, device=tensor.device)
        return view.set_(tensor.untyped_storage(), *self._geometry)


class StreamState:
    """Call its methods with __torch_function__ turned off."""

    def __init__(self, tensor: torch.Tensor, consumer: Consumer, ready: Any = None) -> None:
        """The current stream has filled `tensor`, or has been made to wait for the event."""
        self.consumer = consumer
        self._stream = torch.cuda.current_stream(tensor.device)
        self._ready = ready
        self._arrays: list[_Array] = []
        self._version = _version(tensor)
        self._aliased_at: int | None = None  # The version when a move gave a plain alias.
        setattr(tensor.untyped_storage(), _ATTRIBUTE, self)

    @classmethod
    def of(cls, tensor: torch.Tensor, consumer: Consumer | None = None) -> "StreamState":
        found = getattr(tensor.untyped_storage(), _ATTRIBUTE, None)
        return found or cls(tensor, consumer or Consumer())

    def before_use(self, tensor: torch.Tensor) -> None:
        stream = torch.cuda.current_stream(tensor.device)
        # A capture begins by waiting for the whole device, and may wait for nothing after that.
        if stream != self._stream and not torch.cuda.is_current_stream_capturing():
            if self._ready:  # Far sooner than all that is queued on the stream that took the batch.
                stream.wait_event(self._ready)
            else:
                stream.wait_stream(self._stream)
            tensor.record_stream(stream)
            self.consumer.streams.add(stream)
            self._stream = stream
        self._ready = None
        if self._arrays:
            changed = [array.send(tensor) for array in self._arrays]
            self._arrays = [array for array in self._arrays if array.is_alive() is not None]
            if any(changed):
                self._fetch_arrays(tensor)

    def after_use(self, tensor: torch.Tensor) -> None:
        version = _version(tensor)
        if version is None or version != self._version:
            self._version = version
            self._fetch_arrays(tensor)
        if self._aliased_at not in (None, version):
            self.consumer.warning_log.once(_CHANGED_THROUGH_ALIAS)

    def note_alias(self, tensor: torch.Tensor) -> None:
        self._aliased_at = _version(tensor)

    def note_array(self, tensor: torch.Tensor, host: torch.Tensor, array: NDArray[Any]) -> None:
        self._arrays.append(_Array(tensor, host.detach(), array))

    def _fetch_arrays(self, tensor: torch.Tensor) -> None:
        for array in self._arrays:
            array.fetch(tensor)


def _version(tensor: torch.Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version
