"""Starts the engines that a loader could use, and puts each through its self-check."""

import functools
from dataclasses import dataclass

import numpy as np
import torch

from fastload._device import cuda
from fastload._device.buffers import BufferPool
from fastload._engines import selfcheck
from fastload._engines.cpu import CpuEngine
from fastload._engines.engine import CannotServe, Engine, FieldSpec, OutputSpec, Unusable
from fastload._engines.gpu import dali, launcher
from fastload._engines.gpu.dali_graph import Graph
from fastload._engines.gpu.decoders import nvjpeg
from fastload._engines.gpu.decoders.cpu import CpuDecoder, window_programs
from fastload._engines.gpu.decoders.dali import DaliLibrary
from fastload._engines.gpu.decoders.decoder import Decoder
from fastload._engines.gpu.decoders.jpeg import JpegDecoder, JpegLibrary
from fastload._engines.gpu.decoders.resident import ResidentDecoder
from fastload._engines.gpu.engine import GpuEngine
from fastload._engines.gpu.host import Host
from fastload._engines.gpu.passes import Pixels
from fastload._engines.gpu.resident import ResidentRows
from fastload._engines.selection import sample as samples
from fastload._engines.selection import timing
from fastload._engines.selection.verdicts import Verdict
from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.operations import Size
from fastload._ir.request import Request
from fastload._runtime.threads import ThreadPools


@dataclass(frozen=True)
class EngineConfig:
    name: str  # The `engine` argument.
    transforms: tuple[CompiledTransform, ...]
    output_spec: OutputSpec
    wants_gpu: bool  # Whether the batches end on a GPU, even if a collate_fn comes first.
    threads: int
    batch_size: int
    approximate_decode: bool
    size: Size | None  # Of every result, if they have one.
    holdings: ResidentRows | None = None  # With resident=True.
    pinned: str | None = None  # The engine of a saved state.
    deterministic: bool = False
    has_steps: bool = (
        False  # Whether each image comes with its operations, and the compiled transform has none.
    )

    @property
    def spec(self) -> FieldSpec:
        return FieldSpec(self.transforms, self.output_spec, self.size)

    def cpu_engine(self, buffers: BufferPool) -> CpuEngine:
        return CpuEngine(self.approximate_decode, buffers)


class Candidates:
    def __init__(
        self, config: EngineConfig, buffers: BufferPool, sample: Request, pools: ThreadPools
    ) -> None:
        """`sample` is from all over the dataset."""
        self.config = config
        self.sample = sample
        self.cuda = config.output_spec.uploader.cuda if config.output_spec.uploader else Host()
        self._buffers = buffers
        self._pools = pools
        self._hybrid: GpuEngine | None = None

    @functools.cached_property
    def few(self) -> tuple[Request, Pixels]:
        """The samples of the self-check, and their sizes."""
        programs = window_programs([x.operations for x in self.config.transforms])
        return samples.few_of(self.sample, programs, self._pools)

    def require(self, name: str) -> None:
        """Raises CannotServe for what can be told without running the engine."""
        if name == "cpu":
            return
        if name in ("dali", "nvjpeg") and torch.version.hip and self.config.wants_gpu:
            raise Unusable("they decode on NVIDIA's GPUs, and this torch is built for AMD's (ROCm)")
        if name == "dali" and not dali.is_installed():
            raise CannotServe(f"DALI is not installed (pip install {dali.package_name()})")
        if name == "nvjpeg" and not nvjpeg.installed():
            raise CannotServe("TorchCodec is not installed (pip install 'torchcodec>=0.16')")
        if self.config.wants_gpu and not self.config.output_spec.stacked:
            raise CannotServe("its collate_fn, or batch_size=None, needs the samples on the host")
        if self.needs_kernels(name):
            obstacle = launcher.obstacle(self.cuda.device)
            if name == "dali" and obstacle:
                raise CannotServe(f"{self._beyond_dali}, and {obstacle}")
            if self.config.size is None or obstacle:
                raise CannotServe(obstacle or "the size of the images depends on the file")

    def needs_kernels(self, name: str) -> bool:
        return bool(self._beyond_dali) if name == "dali" else name != "cpu"

    def start(self, name: str) -> Engine:
        """Raises CannotServe, or whatever is wrong with the engine."""
        self.require(name)
        if name == "cpu":
            return self.config.cpu_engine(self._buffers)
        if name == "hybrid":
            return self._checked_kernels()
        engine = {"dali": self._dali, "nvjpeg": self._nvjpeg, "resident": self._resident}[name]()
        if len(self.sample.rows):
            self._run(engine, self.few[0])
        if engine.difference is None and self.config.name == "auto" and name != "resident":
            raise CannotServe("a sample of the dataset held no JPEG that it could take")
        return engine

    def try_engine(self, name: str, is_timed: bool) -> Verdict:
        """Starts an engine, and drops it again."""
        try:
            engine = self.start(name)
            if not (is_timed and len(self.sample.rows)):
                return Verdict()
            spec, count = self.config.spec, self._timed_size()
            return Verdict(timing.rate(engine, spec, self.sample, count, self._pools))
        except Exception as error:
            return Verdict.of(error)

    def portable_sample(self) -> samples.PortableRequest:
        """As much of the sample as a trial uses, for another process."""
        count = min(max(len(self.few[1]), self._timed_size()), len(self.sample.rows))
        spread = np.linspace(0, len(self.sample.rows), count, endpoint=False).astype(np.intp)
        return samples.PortableRequest(self.sample.select(spread))

    def _timed_size(self) -> int:
        area = samples.areas(self.few[1]).sum() / max(len(self.few[1]), 1)
        return timing.timed_batch_size(self.config.batch_size, self.config.threads, area)

    @functools.cached_property
    def _beyond_dali(self) -> str | None:
        """Why DALI's own operators cannot do the whole transform."""
        transforms, output_spec = self.config.transforms, self.config.output_spec
        if self.config.has_steps:
            return "the dataset's own code draws the random choices"
        if len(set(transforms)) > 1:
            return "the datasets of the ConcatDataset have different transforms"
        try:
            Graph(transforms[0], output_spec.dtype, output_spec.channels_last)
        except CannotServe as cause:
            return str(cause)
        return None

    def _dali(self) -> dali.DaliEngine | GpuEngine:
        dali.require_recent()
        config = self.config
        arguments = config.threads, config.batch_size
        if self._beyond_dali:
            return self._decoding(DaliLibrary(self.cuda.device, *arguments))
        return dali.DaliEngine(config.spec, CpuEngine(False, self._buffers), *arguments)

    def _nvjpeg(self) -> GpuEngine:
        return self._decoding(nvjpeg.NvjpegLibrary(self.cuda.device))

    def _decoding(self, library: JpegLibrary) -> GpuEngine:
        self._checked_kernels()
        stream = (
            cuda.decoders_of(self.cuda.device) if self.config.output_spec.uploader else self.cuda
        )
        return self._engine(library.name, [JpegDecoder(library, stream)], False)

    def _resident(self) -> GpuEngine:
        assert self.config.holdings
        self._checked_kernels()
        decoder = ResidentDecoder(self.config.holdings, self.cuda, self._pools)
        return self._engine("resident", [decoder], self.config.approximate_decode)

    def _checked_kernels(self) -> GpuEngine:
        """The hybrid engine starts from the cpu engine's own pixels, so it checks them alone."""
        if self._hybrid:
            return self._hybrid
        engine = self._engine("hybrid", [], self.config.approximate_decode)
        renderer = engine.field(self.config.spec, self.config.has_steps).renderer
        is_compiled = self.cuda.device.type == "cuda"
        if is_compiled:
            renderer.compile()
        few, pixels = self.few
        if (
            is_compiled
            and len(few.rows)
            and all(compiled.size for compiled in self.config.transforms)
        ):
            large = samples.shrunk_on_the_cpu(few, renderer.programs, self._pools)
            if len(large.rows):
                self._run(engine, large)
                engine.difference = None  # So that the next batch is checked too.
        if len(few.rows):
            self._run(engine, selfcheck.covering(renderer, few, pixels))
        self._hybrid = engine
        return engine

    def _run(self, engine: Engine, request: Request) -> None:
        engine.submit(request, [self.config.spec], self._pools).result()

    def _engine(self, name: str, first: list[Decoder], approximate_decode: bool) -> GpuEngine:
        """The CPU decodes what the `first` decoders leave."""
        return GpuEngine(name, [*first, CpuDecoder(self.cuda)], self.cuda, approximate_decode)
