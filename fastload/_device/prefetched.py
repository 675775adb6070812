"""Images that are on the GPU already, and that a script may still treat as the host's.

A call that works on a GPU tensor does just that. One that fails there runs again on a copy, on the
device where torch's own loader would have had it run.
"""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, ClassVar

import numpy as np
import torch
from torch._C import DisableTorchFunctionSubclass
from torch.utils._pytree import tree_leaves, tree_map_only

from fastload._device.stream_state import Consumer, StreamState
from fastload._runtime.installation import option

_Tensor = torch.Tensor
_Function = Callable[..., Any]

_HOST = torch.device("cpu")
_COPIED_TO_HOST = (
    "Images that had arrived on the GPU were copied back, for .numpy() or for use with a tensor on "
    "the host. That costs time at each step. Call .cuda() on the other tensor, or use "
    "{} to keep them on the host."
)
_COPIED_ACROSS = (
    "Images arrived on {}, and were copied to {}. To have them arrive there, call "
    "torch.cuda.set_device() before the loop."
)
_GO_BETWEENS = {__name__, "torch.overrides", "torch._tensor", "torch.nn.functional"}
# These look at no pixel, and are called often.
_ONLY_LOOK = {
    *(_Tensor.size, _Tensor.dim, _Tensor.numel, _Tensor.stride, _Tensor.__len__),
    *(_Tensor.is_contiguous, _Tensor.is_floating_point, _Tensor.element_size, _Tensor.__hash__),
    *(_Tensor.storage_offset, _Tensor.is_inference, _Tensor.untyped_storage),
    *(
        getattr(_Tensor, name).__get__
        for name in ("shape", "ndim", "dtype", "device", "is_cuda", "layout", "requires_grad")
    ),
    *(getattr(_Tensor, name).__get__ for name in ("_base", "_version", "grad_fn", "is_leaf")),
}


class PrefetchedTensor(_Tensor):
    """On the GPU, until it meets a device. `.cuda()` and `.to(device)` give a plain tensor."""

    _decided: ClassVar[type[_Tensor]] = _Tensor  # What it is once it has met a device.

    @classmethod
    def __torch_function__(
        cls, func: _Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return _traced(func, args, kwargs)
        with DisableTorchFunctionSubclass():
            if func in _ONLY_LOOK:
                return func(*args, **kwargs)
            call = _Call(cls._decided, func, args, kwargs)
        result = call.run()
        with DisableTorchFunctionSubclass():
            return call.materialize(result)

    def pin_memory(self, device: Any = None) -> _Tensor:
        return self

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self._for_reading())

    def __format__(self, format_spec: str) -> str:
        return format(self._for_reading(), format_spec)

    def __copy__(self) -> _Tensor:
        return self.detach().requires_grad_(self.requires_grad)

    def __deepcopy__(self, memo: Any) -> _Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """As torch's loader would have given it, so that a file needs neither us nor a GPU."""
        return self.cpu().__reduce_ex__(protocol)

    def _for_reading(self) -> _Tensor:
        with DisableTorchFunctionSubclass():
            StreamState.of(self).before_use(self)
            return _decide(self)


def prefetched(tensor: _Tensor, consumer: Consumer, ready: Any = None) -> _Tensor:
    """`tensor` is on a GPU, and the current stream may use it."""
    with DisableTorchFunctionSubclass():
        kind = type(tensor)
        is_ordinary = kind.__torch_dispatch__ is _Tensor.__torch_dispatch__
        if not is_ordinary or tensor.layout != torch.strided or tensor.is_nested:
            return tensor
        if ready:
            StreamState(tensor, consumer, ready)
        else:
            StreamState.of(tensor, consumer)
        return tensor if isinstance(tensor, PrefetchedTensor) else _cast(tensor, _prefetched(kind))


@functools.cache
def _prefetched(kind: type[_Tensor]) -> type[_Tensor]:
    """A tv_tensors.Image, for one, stays an Image."""
    from torch._functorch._aot_autograd import runtime_wrappers

    result: type[_Tensor] = PrefetchedTensor
    if kind is not _Tensor:
        result = type(f"Prefetched{kind.__name__}", (PrefetchedTensor, kind), {"_decided": kind})
    # Recent versions of torch.compile first run a graph under a check of custom operators, which
    # raises TypeError for any type of tensor that is not in this list.
    if "HANDLED_TYPES" in vars(runtime_wrappers):
        vars(runtime_wrappers)["HANDLED_TYPES"] += (result,)
    return result


def _cast(tensor: _Tensor, kind: type[_Tensor]) -> _Tensor:
    alias = _Tensor.as_subclass(tensor, kind)
    vars(alias).update(vars(tensor))
    return alias


def _decide(tensor: _Tensor) -> _Tensor:
    return _cast(tensor, tensor._decided) if isinstance(tensor, PrefetchedTensor) else tensor


class _Call:
    """One call of a torch function. Only run() is for when __torch_function__ is turned on."""

    def __init__(self, kind: type[_Tensor], func: _Function, args: Any, kwargs: Any) -> None:
        self._kind, self._func, self._arguments = kind, func, (args, kwargs)
        tensors = {id(x): x for x in tree_leaves((args, kwargs)) if isinstance(x, _Tensor)}
        self._ours = [x for x in tensors.values() if isinstance(x, PrefetchedTensor) and x.is_cuda]
        self._others = [x for x in tensors.values() if not isinstance(x, PrefetchedTensor)]
        self._arrivals = [StreamState.of(x) for x in self._ours]
        self._consumer = self._arrivals[0].consumer if self._ours else Consumer()
        self._virtual_files: dict[int, _Tensor] = {}  # By the id of the tensor of ours.
        for tensor, stream_state in zip(self._ours, self._arrivals, strict=True):
            stream_state.before_use(tensor)

    def run(self) -> Any:
        try:
            return self._as_it_is()
        except (RuntimeError, TypeError) as error:
            if (device := self._device_wanted(error)) is None:
                raise
        return self._on_copies(device)

    def _as_it_is(self) -> Any:
        if all(type(x) in (_Tensor, torch.nn.Parameter, self._kind) for x in self._others):
            return self._kind.__torch_function__(self._func, (self._kind,), *self._arguments)
        self._virtual_files = {id(x): _decide(x) for x in self._ours}  # Another subclass has a say.
        return self._with_virtual_files()

    def _device_wanted(self, error: Exception) -> torch.device | None:
        """Where the call might work instead."""
        if not self._ours or isinstance(error, torch.cuda.OutOfMemoryError):
            return None
        here = self._ours[0].device
        gpus = [x.device for x in self._others if x.is_cuda]
        if gpus:
            return gpus[0] if gpus[0] != here else None
        is_for_the_host = isinstance(error, TypeError | NotImplementedError)
        return (
            _HOST if self._others or is_for_the_host or "generator" in self._arguments[1] else None
        )

    def _on_copies(self, device: torch.device) -> Any:
        is_grad_enabled = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(is_grad_enabled):
            copies = [_decide(x).to(device) for x in self._ours]  # Whose changes are counted.
        self._virtual_files = {id(x): copy for x, copy in zip(self._ours, copies, strict=True)}
        versions = [copy._version for copy in copies]
        result = self._with_virtual_files()
        here = self._ours[0].device
        self._consumer.warning_log.once(
            _COPIED_TO_HOST.format(option("device", "cpu"))
            if device == _HOST
            else _COPIED_ACROSS.format(here, device)
        )
        with DisableTorchFunctionSubclass():
            for tensor, copy, version in zip(self._ours, copies, versions, strict=True):
                if copy._version != version:
                    tensor.copy_(copy)
            if isinstance(result, np.ndarray) and result.ctypes.data == copies[0].data_ptr():
                self._arrivals[0].note_array(self._ours[0], copies[0], result)
        return result

    def _with_virtual_files(self) -> Any:
        args, kwargs = tree_map_only(
            PrefetchedTensor,
            lambda x: self._virtual_files.get(id(x)) if x.is_cuda else _decide(x),
            self._arguments,
        )
        return self._func(*args, **kwargs)

    def materialize(self, result: Any) -> Any:
        """Gives each tensor in the result its type."""
        for tensor, stream_state in zip(self._ours, self._arrivals, strict=True):
            stream_state.after_use(tensor)
        if not self._ours:
            return result
        if self._moves():
            return self._moved(result)
        meets_gpu = any(x.is_cuda for x in self._others) and not _is_torchvisions_call()
        given = {id(x): x for x in (*self._ours, *self._others)}
        given.update((id(self._virtual_files[id(x)]), x) for x in self._ours if self._virtual_files)

        def typed(tensor: _Tensor) -> _Tensor:
            if id(tensor) in given:  # The call worked in place, or had nothing to do.
                return given[id(tensor)]
            if meets_gpu or not tensor.is_cuda:
                return _decide(tensor)
            return prefetched(tensor, self._consumer)

        result = tree_map_only(_Tensor, typed, result)
        if self._func is _Tensor.copy_ and not result.is_cuda:
            self._wait_for_download()
        return result

    def _moves(self) -> bool:
        return _names_a_device(self._func, *self._arguments)

    def _moved(self, result: Any) -> Any:
        if not isinstance(result, _Tensor):
            return result
        tensor = self._ours[0]
        if not result.is_cuda:
            self._wait_for_download()
        elif result.device != tensor.device:
            self._consumer.warning_log.once(_COPIED_ACROSS.format(tensor.device, result.device))
        elif result is tensor or result is self._virtual_files.get(id(tensor)):
            self._arrivals[0].note_alias(tensor)
        return _decide(result)

    def _wait_for_download(self) -> None:
        """From a tensor that is on the host, non_blocking=True would have needed no waiting."""
        torch.cuda.current_stream(self._ours[0].device).synchronize()


def _is_torchvisions_call() -> bool:
    """Normalize and its kin make constants on the image's device. The script has named none."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") in _GO_BETWEENS:
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "") if frame else ""
    return bool(module.startswith(("torchvision.transforms", "torchvision.utils")))


def _names_a_device(func: _Function, args: Any, kwargs: Any) -> bool:
    if func is _Tensor.cuda or func is _Tensor.cpu or kwargs.get("device") is not None:
        return True
    if func is not _Tensor.to and func is not _Tensor.type and func is not _Tensor.type_as:
        return False
    target = args[1] if len(args) > 1 else None
    return not (target is None or isinstance(target, torch.dtype | PrefetchedTensor))


def _traced(func: _Function, args: Any, kwargs: Any) -> Any:
    """What torch.compile sees. It can follow no exception, so the devices are looked at first."""
    with DisableTorchFunctionSubclass():
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, _Tensor)]
        others = [x for x in tensors if not isinstance(x, PrefetchedTensor)]
        # An index or a number on the host goes with a tensor anywhere.
        placed = [x for x in others if x.is_cuda or (x.ndim > 0 and x.is_floating_point())]
        if placed:
            device = placed[0].device
            args, kwargs = tree_map_only(PrefetchedTensor, lambda x: x.to(device), (args, kwargs))
        result = func(*args, **kwargs)
        if placed or not isinstance(result, _Tensor) or _names_a_device(func, args, kwargs):
            return result
        return result.as_subclass(PrefetchedTensor)
