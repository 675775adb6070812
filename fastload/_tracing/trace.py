"""What the tracer knows while one batch's samples are being made."""

import contextlib
import gc
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any

from fastload import _core
from fastload._compile.naming import described
from fastload._ir.rendered import Rendered
from fastload._runtime import patches
from fastload._tracing import guard
from fastload._tracing.guard import Kind
from fastload._tracing.outputs import Output
from fastload._tracing.profile import TraceStats
from fastload._tracing.source import ImageSource, Reader, path_of

active: ContextVar["Trace | None"] = ContextVar("trace", default=None)

# Renders one image, from a trace's cache and with its approximate_decode.
Render = Callable[[Output, Any, bool], tuple[Any, Rendered]]
render_alone: Render

KEPT = "code that keeps an image after its batch"
_LIBRARIES = ("fastload", "PIL", "torch", "torchvision", "numpy", "contextlib", "albucore")


class RetrySample(BaseException):
    """An image that seemed sound has failed to decode, so its sample must run again, eagerly.

    It is no Exception, so that it passes the user's handlers, which expect the error elsewhere.
    """


class Trace:
    can_retry = True  # Whether a sample can run again.

    def __init__(
        self,
        cache: Any = None,
        approximate_decode: bool = False,
        defers: bool = True,
    ) -> None:
        """Without `defers`, it only guards the proxies that it is given."""
        self.cache = cache
        self.approximate_decode = approximate_decode
        self.patch = patches.in_functions() if defers else None
        self.stats = TraceStats()
        self.plans: dict[Any, Any] = {}  # For the transforms that were met, by their id.
        self.proxies: list[weakref.ref[Any]] = []
        self.suspect: str | None = None  # The sample's last file that may not decode.
        self.must_retry = False
        self.files: list[str] = []  # The images that the sample has opened.
        self.held_bytes = 0  # Of the files that have been opened.
        self._defers = defers
        self._sources: list[ImageSource] = []  # For the cache.
        self._early_at_start = 0
        # Made on first use. Some code asks for one kind at each call, while many of another wait.
        self._by_kind: dict[Kind, list[weakref.ref[Any]]] | None = None
        self._outermost: FrameType | None = None
        self._is_watching = False

    @property
    def defers(self) -> bool:
        return self._defers and guard.can_watch()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Makes it the active trace. The caller's frame is the last one that may be watched."""
        self._outermost, token = sys._getframe(2), active.set(self)
        try:
            with guard.prepared():
                try:
                    self.begin_sample()
                    yield
                finally:
                    self._stop_watching()
        finally:
            active.reset(token)
            self._outermost = None

    def begin_sample(self) -> None:
        """Code is watched only while there are proxies, so not as far as a sample's first image."""
        self.suspect, self.must_retry, self.files = None, False, []
        if self.cache:
            self._sources, self._early_at_start = [], self.stats.early.total()
        while self.proxies and not guard.kind_of(self.proxies[-1]()):
            self.proxies.pop()
        if self.proxies:
            self._start_watching()
        else:
            self._stop_watching()

    def register(self, proxy: Any) -> None:
        self.proxies.append(weakref.ref(proxy))
        if self._by_kind is not None:
            self._by_kind[proxy._proxy_kind].append(self.proxies[-1])
        if not self._is_watching:
            self._start_watching()

    def source_of(self, stream: Any, reader: Reader) -> ImageSource | None:
        """None if the image is not to be deferred."""
        source = ImageSource.of_stream(stream, reader, self.cache is not None)
        if not (source and source.is_sure):
            self.suspect = path_of(stream)
        if path := source.path if source else self.suspect:
            self.files.append(path)
        return source

    def opened(self, source: ImageSource, is_for_pillow: bool) -> None:
        self.stats.add_file(source.format, source.area, is_for_pillow)
        self.held_bytes += source.nbytes
        if self.cache:
            known, is_late = source.known, self.stats.early.total() > self._early_at_start
            is_own = is_late and not (
                known and known.fingerprint and not known.fingerprint.unsettled
            )
            source.role = -1 if is_own else len(self._sources)
            source.may_lose = source.is_jpeg and source.mode == "RGB"
            self._sources.append(source)

    def end_samples(self, count: int | None) -> None:
        """Beside other images, one in grey or without loss may be a mask or a target.

        `count` samples have opened the images since the last call, if that is known.
        """
        sources, self._sources = self._sources, []
        if not sources:
            return
        self._early_at_start, each = (
            self.stats.early.total(),
            max(len(sources) // (count or len(sources)), 1),
        )
        for start in range(0, len(sources), each):
            first, *others = sample = sources[start : start + each]
            kinds = {(x.is_jpeg, x.mode) for x in others}
            first.may_lose |= count is not None and (first.is_jpeg, first.mode) not in kinds
            for role, source in enumerate(sample):
                source.role = -1 if source.role < 0 else role if count else int(not source.may_lose)

    def materialize_live(self, kinds: Kind = Kind.ALL) -> None:
        if self._by_kind is None:
            self._by_kind = {Kind.IMAGE: [], Kind.TENSOR: [], Kind.ARRAY: []}
            for reference in self.proxies:
                if kind := guard.kind_of(reference()):
                    self._by_kind[kind].append(reference)
        for kind, references in self._by_kind.items():
            while references and kind in kinds:
                guard.materialize(references.pop()())

    def materialize_kept(self) -> None:
        """Materializes the proxies that the user's code has stored, or put in its own objects."""
        if any(guard.kind_of(reference()) for reference in self.proxies):
            gc.collect(1)  # torchvision's v2 leaves cycles.
        while self.proxies:
            # After a failure it stays a proxy, and raises when it is used.
            with contextlib.suppress(RetrySample):
                guard.materialize(self.proxies.pop()())

    def _start_watching(self) -> None:
        self._is_watching = self._is_watching or _core.start_watching(self._outermost)

    def _stop_watching(self) -> None:
        if self._is_watching:
            self._is_watching = False
            _core.stop_watching()


def set_renderer(render: Render) -> None:
    """The pipeline provides it, so that the tracer knows neither engines nor caches."""
    global render_alone
    render_alone = render


def deferring() -> Trace | None:
    """The active trace, if it hands out proxies. The hooks act only then."""
    trace = active.get()
    return trace if trace and trace.defers else None


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    token = active.set(None)
    try:
        yield
    finally:
        active.reset(token)


def register(proxy: Any) -> None:
    if trace := active.get():
        trace.register(proxy)


def forget_materialized() -> None:
    if trace := active.get():
        trace.proxies[:] = [x for x in trace.proxies if guard.kind_of(x())]


def _materialize_live(kinds: Kind) -> None:
    if trace := active.get():
        trace.materialize_live(kinds)


guard.configure(_materialize_live)


@guard.unwatched
def render_now(output: Output) -> Any:
    """Renders one image on this thread, for code that needs its pixels."""
    trace = active.get()
    with suspended():
        pixels, result = render_alone(
            output, trace.cache if trace else None, bool(trace and trace.approximate_decode)
        )
    if trace:
        trace.stats.add_early(_users_line(trace._outermost), output)
        trace.stats.report.warning_log.update(result.warning_log)
        trace.stats.report.cache_hits += result.cache_hits
    if result.failures:
        fail(result.failures.pop(0))
    return pixels


def fail(error: Exception) -> None:
    """Reports that a deferred image has failed to decode."""
    if (trace := active.get()) and trace.can_retry:
        trace.must_retry = True
        raise RetrySample
    raise error


def _users_line(outermost: FrameType | None) -> str:
    frame: FrameType | None = sys._getframe(2)
    while frame and frame is not outermost:
        module = str(frame.f_globals.get("__name__"))
        if frame.f_code is Trace.materialize_kept.__code__:
            return KEPT
        if module == "albumentations.core.transforms_interface" and "self" in frame.f_locals:
            return described(frame.f_locals["self"])
        if module.partition(".")[0] not in _LIBRARIES:
            code = frame.f_code
            return f"{code.co_name} at {os.path.basename(code.co_filename)}:{frame.f_lineno}"
        frame = frame.f_back
    return "a step of the transform"
