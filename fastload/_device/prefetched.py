"""Images that wait on the GPU, and that a script may still treat as torch's pinned tensor.

A move to the GPU, or a call that involves a GPU tensor, converts the bytes that are there. Any
other call runs on the host, where torch's loader would have had it run.
"""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch._C import DisableTorchFunctionSubclass
from torch.utils._pytree import tree_leaves, tree_map_only

from fastload._device import calls
from fastload._device.contents import HOST, Contents, Memory, in_layout, shares_memory
from fastload._device.waiting import Consumer, WaitingBatch

_Tensor = torch.Tensor
_Function = Callable[..., Any]

_COPIED_ACROSS = (
    "Images arrived on {}, and were copied to {}. To have them arrive there, call "
    "torch.cuda.set_device() before the loop."
)
# A smaller part goes by way of the host, or moving each row would convert the batch each time.
_LEAST_SHARE = 1 / 16
_GO_BETWEENS = {__name__, "torch.overrides", "torch._tensor", "torch.nn.functional"}


class PrefetchedTensor(_Tensor):
    """It has no memory of its own. `.cuda()` and `.to(device)` give a new, plain tensor."""

    _fastload: Contents

    @classmethod
    def __torch_function__(
        cls, func: _Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _call(func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: _Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """For native code that calls operators itself, as DataParallel and TorchScript do."""
        return _call(func, args, kwargs or {})

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        """torch.compile takes it as a wrapper around a tensor on the GPU."""
        return ["_on_device"], self._fastload.consumer.cuda.device

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, _Tensor], device: Any, *_: Any) -> _Tensor:
        return _around(inner["_on_device"], Consumer.unknown(device))

    @property
    def _on_device(self) -> _Tensor:
        return self._fastload.settle_on(self._fastload.consumer.cuda.device)

    def as_subclass(self, cls: Any) -> Any:
        old, kind = self._fastload, getattr(cls, "_kind", cls)
        if old.real is not None:
            return _around(old.real.as_subclass(kind), old.consumer)
        return _wrapper(Contents(old.consumer, kind, old.memory, old.layout))

    def pin_memory(self, device: Any = None) -> _Tensor:
        return self

    def record_stream(self, s: Any) -> None:
        """Each conversion belongs to the stream that has made it."""
        if (real := self._fastload.real) is not None and real.is_cuda:
            real.record_stream(s)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self._real())

    def __format__(self, format_spec: str) -> str:
        return format(self._real(), format_spec)

    def __copy__(self) -> _Tensor:
        return self.detach().requires_grad_(self.requires_grad)

    def __deepcopy__(self, memo: Any) -> _Tensor:
        copy = self.detach().clone()
        return copy.requires_grad_() if self.requires_grad else copy

    def __reduce_ex__(self, protocol: Any) -> Any:
        """As torch's loader would have given it, so that a file needs neither us nor a GPU."""
        return self.cpu().__reduce_ex__(protocol)

    def _real(self) -> _Tensor:
        real = self._fastload.real
        return self._fastload.settle_on(HOST) if real is None else real


def prefetched(waiting: WaitingBatch, like: _Tensor) -> PrefetchedTensor:
    """`like` has the batch's shape, strides and class, and fills its storage."""
    dtype = waiting.conversion.dtype
    layout = torch.empty_strided(like.shape, like.stride(), dtype=dtype, device="meta")
    return _wrapper(
        Contents(waiting.consumer, type(like), Memory(waiting), layout, None, vars(like))
    )


def waiting_batch_of(tensor: Any) -> WaitingBatch | None:
    memory = tensor._fastload.memory if isinstance(tensor, PrefetchedTensor) else None
    return memory.waiting if memory else None


def class_of(tensor: _Tensor) -> type[_Tensor]:
    return tensor._fastload.kind if isinstance(tensor, PrefetchedTensor) else type(tensor)


def memory_id(tensor: _Tensor) -> int:
    """Equal for tensors that share their memory."""
    if isinstance(tensor, PrefetchedTensor):
        contents = tensor._fastload
        return id(contents.memory) if contents.real is None else memory_id(contents.real)
    return tensor.untyped_storage().data_ptr()


@functools.cache
def _class_for(kind: type[_Tensor]) -> type[PrefetchedTensor]:
    """A tv_tensors.Image, for one, stays an Image."""
    if kind is _Tensor:
        return PrefetchedTensor
    return type(f"Prefetched{kind.__name__}", (PrefetchedTensor, kind), {"_kind": kind})


def _wrapper(contents: Contents) -> PrefetchedTensor:
    like = contents.layout if contents.own is None else contents.own
    wrapper: PrefetchedTensor = _Tensor._make_wrapper_subclass(
        _class_for(contents.kind),
        like.shape,
        like.stride(),
        like.storage_offset(),
        dtype=like.dtype,
        device=contents.consumer.cuda.device,
    )
    vars(wrapper).update(contents.attributes, _fastload=contents)
    return wrapper


def _around(real: _Tensor, consumer: Consumer) -> _Tensor:
    if real.layout != torch.strided or real.is_nested or isinstance(real, PrefetchedTensor):
        return real
    kind = type(real) if type(real).__torch_dispatch__ is _Tensor.__torch_dispatch__ else _Tensor
    attributes = {} if kind is _Tensor else vars(real)
    return _wrapper(Contents(consumer, kind, own=real, attributes=attributes))


def _call(func: _Function, args: Any, kwargs: dict[str, Any]) -> Any:
    first = args[0] if args else None
    if isinstance(first, PrefetchedTensor):
        contents, name = first._fastload, calls.name_of(func)
        if name in calls.OF_PLACE or (name == "type" and len(args) + len(kwargs) == 1):
            return _place(func, first)
        if calls.only_describes(func, name):
            if (real := contents.real) is not None:
                return func(real, *args[1:], **kwargs)
            with DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if name in calls.OF_ADDRESSES:
            return func(first._on_device, *args[1:], **kwargs)
        if destination := calls.destination(name, args[1:], kwargs, PrefetchedTensor):
            return _moved(contents, destination, func, args[1:], kwargs)
        is_waiting = contents.real is None and contents.kind is _Tensor
        if is_waiting and calls.can_be_deferred(name, args[1:], kwargs):
            result = _deferred(first, lambda x: func(x, *args[1:], **kwargs))
            if result is not NotImplemented:
                return result
    return _Call(func, args, kwargs).run()


def _place(func: _Function, tensor: PrefetchedTensor) -> Any:
    """The GPU, except to torchvision, which would then move the work there."""
    contents = tensor._fastload
    is_for_gpu = contents.consumer.never_moves if contents.real is None else contents.real.is_cuda
    if not is_for_gpu and _is_torchvisions_call():
        return func(torch.empty(0, dtype=tensor.dtype, device=HOST))
    with DisableTorchFunctionSubclass():
        return func(tensor)


def _moved(contents: Contents, to: str, func: _Function, rest: Any, kwargs: Any) -> Any:
    real, device = contents.real, contents.consumer.cuda.device
    if to != "cuda" or (real is None and contents.share_of_batch() < _LEAST_SHARE):
        real = contents.settle_on(HOST) if real is None else real
    is_own = False
    if real is None:
        assert contents.memory
        real, is_own = (
            contents.view_of(contents.memory.made_on(device)),
            contents.share_of_batch() == 1,
        )
        contents.memory.waiting.release(may_download=False)
    rest, kwargs = tree_map_only(PrefetchedTensor, PrefetchedTensor._real, (rest, kwargs))
    result = func(real, *rest, **kwargs)
    if not (isinstance(result, _Tensor) and real.is_cuda):
        return result
    if not result.is_cuda:  # From the host, non_blocking=True would have needed no waiting.
        torch.cuda.current_stream(real.device).synchronize()
    elif result.device != real.device:
        contents.consumer.warning_log.once(_COPIED_ACROSS.format(real.device, result.device))
    return result.clone() if not is_own and shares_memory(result, real) else result


def _deferred(tensor: PrefetchedTensor, apply: Callable[[_Tensor], Any]) -> Any:
    """Views, and changes of type or layout. NotImplemented if it is neither."""
    contents = tensor._fastload
    layout, memory = contents.layout, contents.memory
    assert memory
    result = apply(layout)
    if result is layout:
        return tensor
    if isinstance(result, _Tensor) and not shares_memory(result, layout):
        memory.waiting.is_shared = True
        memory = Memory(memory.waiting, (*memory.casts, lambda x: apply(in_layout(layout, x))))
    elif any(x.dtype != layout.dtype for x in tree_leaves(result)):
        return NotImplemented
    return tree_map_only(
        _Tensor, lambda x: _wrapper(Contents(contents.consumer, _Tensor, memory, x)), result
    )


class _Call:
    """Runs a function on real tensors, all on one side."""

    def __init__(self, func: _Function, args: Any, kwargs: dict[str, Any]) -> None:
        self._func, self._name, self._arguments = func, calls.name_of(func), (args, kwargs)
        tensors = {id(x): x for x in tree_leaves((args, kwargs)) if isinstance(x, _Tensor)}.values()
        self._ours = [x for x in tensors if isinstance(x, PrefetchedTensor)]
        self._others = [x for x in tensors if not isinstance(x, PrefetchedTensor)]

    def run(self) -> Any:
        # A script's weights are not among its arguments, so each of its operators is taken alone.
        if not self._ours or isinstance(self._func, torch.ScriptMethod | torch.ScriptFunction):
            with DisableTorchFunctionSubclass():
                return self._func(*self._arguments[0], **self._arguments[1])
        device, is_placed = self._side()
        uses = {id(x): _Use(x._fastload, device, self._name in calls.OF_ARRAYS) for x in self._ours}
        args, kwargs = tree_map_only(PrefetchedTensor, lambda x: uses[id(x)].given, self._arguments)
        result = self._func(*args, **kwargs)
        results = [x for x in tree_leaves(result) if isinstance(x, _Tensor)]
        for use in uses.values():
            use.finish(results)
        if not results:
            return result
        known = {id(x): x for x in self._others} | {id(uses[id(x)].given): x for x in self._ours}
        consumer = self._ours[0]._fastload.consumer

        def typed(tensor: _Tensor) -> _Tensor:
            if id(tensor) in known:  # The call worked in place, or had nothing to do.
                return known[id(tensor)]
            return tensor if is_placed else _around(tensor, consumer)

        return tree_map_only(_Tensor, typed, result)

    def _side(self) -> tuple[torch.device, bool]:
        """Where it runs, and whether another tensor of the script's has decided that."""
        each = [x._fastload for x in self._ours]
        consumer, reals = each[0].consumer, [x.real for x in each if x.real is not None]
        if gpus := [x.device for x in self._others if x.is_cuda]:
            has_left_gpu = any(x.ndim and not x.is_cuda for x in reals)
            if has_left_gpu and not consumer.never_moves and self._name not in calls.COPIES:
                consumer.never_moves = not _is_moved_by_torch()
            if gpus[0] != consumer.cuda.device and len(reals) < len(each):
                consumer.warning_log.once(_COPIED_ACROSS.format(consumer.cuda.device, gpus[0]))
            return gpus[0], not _is_torchvisions_call()
        operands = [x for x in self._others if x.ndim and self._name != "__getitem__"]
        generator = self._arguments[1].get("generator")
        if operands or self._name in calls.OF_ARRAYS or (generator and generator.device == HOST):
            is_placed = any(x.is_floating_point() for x in operands)
            return HOST, is_placed and self._name not in ("to", "type_as")
        if reals:
            return max(reals, key=lambda x: x.numel()).device, False
        return consumer.cuda.device if consumer.never_moves else HOST, False


class _Use:
    """The real tensor that a call gets for one of ours. It may be a copy, for this call alone."""

    def __init__(self, contents: Contents, device: torch.device, must_last: bool) -> None:
        self._contents = contents
        self._whole: _Tensor | None = None
        real, is_grad_enabled = contents.real, torch.is_grad_enabled()
        if must_last or (real is None and device == HOST):
            real = contents.settle_on(device)
        if real is not None and real.device == device:
            self.given, self._version = real, None
            return
        with torch.inference_mode(False), torch.set_grad_enabled(is_grad_enabled):
            if real is None:
                assert contents.memory
                self._whole = contents.memory.made_on(device)
                self.given = contents.view_of(self._whole.detach())
            else:
                self.given = real.to(device)
        self._version = self.given._version

    def finish(self, results: list[_Tensor]) -> None:
        """Keeps what the call has done to a copy."""
        if self._version is None:
            return
        contents, given = self._contents, self.given
        has_changed = given._version != self._version
        if self._whole is None:
            if has_changed and contents.own is not None:
                contents.own.copy_(given)
        elif has_changed or given.requires_grad or any(shares_memory(x, given) for x in results):
            assert contents.memory
            contents.memory.real, contents.own = self._whole, given


def _is_torchvisions_call() -> bool:
    """Normalize and its kin make constants on the image's device. The script has named none."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") in _GO_BETWEENS:
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "") if frame else ""
    return bool(module.startswith(("torchvision.transforms", "torchvision.utils")))


def _is_moved_by_torch() -> bool:
    """DataParallel and DDP move their inputs, but pass over one that says it is there already."""
    frame: FrameType | None = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("torch.nn.parallel."):
        frame = frame.f_back
    return frame is not None
