"""Starts the engines that a loader could use, and puts each through its self-check."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from fastload._delivery import cuda
from fastload._delivery.buffers import BufferPool
from fastload._delivery.crew import Crew
from fastload._engines import dali, selfcheck
from fastload._engines.cpu import CpuEngine
from fastload._engines.dali_decoder import DaliDecoder
from fastload._engines.decoding import Decoder, DecodingEngine
from fastload._engines.engine import CannotServe, Engine, Form, Work
from fastload._engines.nvjpeg_decoders import NvjpegDecoder
from fastload._engines.resident import Holdings, ResidentEngine
from fastload._engines.stage import Stage
from fastload._engines.staged import HybridEngine, StagedEngine
from fastload._engines.windows import Windows
from fastload._gpu import launcher
from fastload._gpu.host import Host
from fastload._gpu.passes import Pixels
from fastload._recipe.operations import Size
from fastload._recipe.recipe import Recipe


@dataclass(frozen=True)
class Request:
    name: str  # The `engine` argument.
    recipes: tuple[Recipe, ...]
    form: Form
    wants_gpu: bool  # Whether the batches end on a GPU, even if a collate_fn comes first.
    threads: int
    batch_size: int
    approximate_decode: bool
    size: Size | None  # Of every result, where that is known from the sources.
    holdings: Holdings | None = None  # With resident=True.
    pinned: str | None = None  # The engine of a saved state.
    deterministic: bool = False

    def cpu_engine(self, buffers: BufferPool) -> CpuEngine:
        return CpuEngine(self.recipes, self.form, buffers, self.approximate_decode, self.size)


class Candidates:
    def __init__(self, request: Request, buffers: BufferPool, sample: Work, crew: Crew) -> None:
        """`sample` is from all over the dataset."""
        self._request = request
        self._buffers = buffers
        self._crew = crew
        self._cuda = request.form.uploader.cuda if request.form.uploader else Host()
        step = max(-(-len(sample.rows) // selfcheck.SAMPLES), 1)
        self._few = sample.select(np.arange(0, len(sample.rows), step))
        self._hybrid: HybridEngine | None = None
        self._fault: tuple[type[Exception], str] | None = None  # Why there can be none.

    @functools.cached_property
    def pixels(self) -> Pixels:
        """The sizes of a few samples."""
        windows = Windows([x.operations for x in self._request.recipes], Host())
        return windows.start(self._few, self._crew)().pixels

    def start(self, name: str) -> Engine:
        """Raises CannotServe, or whatever is wrong with the engine."""
        request = self._request
        if name == "cpu":
            return request.cpu_engine(self._buffers)
        if name == "dali" and not dali.is_installed():
            raise CannotServe(f"DALI is not installed (pip install {dali.package_name()})")
        if request.wants_gpu and not request.form.stacked:
            raise CannotServe("a collate_fn, or batch_size=None, needs the samples on the host")
        if name == "hybrid":
            return self._checked_kernels()
        engine = {"dali": self._dali, "nvjpeg": self._nvjpeg, "resident": self._resident}[name]()
        if len(self._few.rows):
            engine.start(self._few, self._crew).result()
        if engine.difference is None and request.name == "auto" and name != "resident":
            raise CannotServe("a sample of the dataset held no JPEG that it could take")
        return engine

    def _dali(self) -> dali.DaliEngine | StagedEngine:
        request = self._request
        arguments = request.threads, request.batch_size
        try:
            if len(set(request.recipes)) > 1:
                raise CannotServe("the datasets of the ConcatDataset have different transforms")
            stacked = dataclasses.replace(request.form, stacked=True)
            cpu = CpuEngine(request.recipes, stacked, self._buffers, approximate_decode=False)
            return dali.DaliEngine(request.recipes[0], request.form, cpu, *arguments)
        except CannotServe as cause:
            if obstacle := launcher.obstacle(self._cuda.device):
                raise CannotServe(f"{cause}, and {obstacle}") from None
        return self._decoding(DaliDecoder(self._cuda.device, *arguments))

    def _nvjpeg(self) -> StagedEngine:
        return self._decoding(NvjpegDecoder(self._cuda.device))

    def _decoding(self, decoder: Decoder) -> StagedEngine:
        self._checked_kernels()
        own = cuda.Cuda(self._cuda.device) if self._request.form.uploader else self._cuda
        return DecodingEngine(decoder, *self._parts(own, approximate_decode=False))

    def _resident(self) -> StagedEngine:
        assert self._request.holdings
        self._checked_kernels()
        parts = self._parts(self._cuda, self._request.approximate_decode)
        return ResidentEngine(self._request.holdings, *parts, self._crew)

    def _checked_kernels(self) -> HybridEngine:
        """The hybrid engine starts from the cpu engine's own pixels, so it checks them alone."""
        if self._fault:
            raise self._fault[0](self._fault[1])
        if self._hybrid is None:
            try:
                self._hybrid = self._check_kernels()
            except Exception as error:
                kind = CannotServe if isinstance(error, CannotServe) else RuntimeError
                self._fault = kind, str(error) or type(error).__name__
                raise
        return self._hybrid

    def _check_kernels(self) -> HybridEngine:
        stage, reference, stacks = self._parts(self._cuda, self._request.approximate_decode)
        engine = HybridEngine(stage, reference, stacks)
        if len(self._few.rows):
            engine.start(selfcheck.covering(stage, self._few, self.pixels), self._crew).result()
        return engine

    def _parts(
        self, gpu: cuda.Cuda, approximate_decode: bool
    ) -> tuple[Stage, selfcheck.Reference, bool]:
        request = self._request
        sizes = {request.size or recipe.size for recipe in request.recipes}
        size = sizes.pop()
        if size is None or sizes:
            raise CannotServe("the size of the images depends on the file")
        if obstacle := launcher.obstacle(gpu.device):
            raise CannotServe(obstacle)
        on_host = Form(request.form.dtype, stacked=True)
        cpu = CpuEngine(request.recipes, on_host, self._buffers, approximate_decode, size)
        stage = Stage(request.recipes, request.form, size, gpu, approximate_decode)
        return stage, selfcheck.Reference(cpu, request.recipes), request.form.stacked
