"""Starts the engines that a loader could use, and puts each through its self-check."""

import functools
from dataclasses import dataclass

import torch

from fastload._device import cuda
from fastload._device.buffers import BufferPool
from fastload._engines import selfcheck
from fastload._engines.cpu import CpuEngine
from fastload._engines.engine import CannotServe, Engine, FieldSpec, Unusable
from fastload._engines.gpu import dali, launcher
from fastload._engines.gpu.dali_graph import Graph
from fastload._engines.gpu.decoders import nvjpeg
from fastload._engines.gpu.decoders.cpu import CpuDecoder, window_programs
from fastload._engines.gpu.decoders.dali import DaliLibrary
from fastload._engines.gpu.decoders.decoder import Decoder
from fastload._engines.gpu.decoders.jpeg import JpegDecoder, JpegLibrary
from fastload._engines.gpu.decoders.resident import ResidentDecoder
from fastload._engines.gpu.engine import GpuEngine
from fastload._engines.gpu.fields import before_conversion
from fastload._engines.gpu.host import Host
from fastload._engines.gpu.passes import Pixels
from fastload._engines.gpu.resident import ResidentRows
from fastload._engines.selection import sample as samples
from fastload._ir.request import Request
from fastload._runtime.threads import ThreadPools


@dataclass(frozen=True)
class EngineConfig:
    name: str  # The `engine` argument.
    spec: FieldSpec
    wants_gpu: bool  # Whether the batches end on a GPU, even if a collate_fn comes first.
    threads: int
    batch_size: int
    approximate_decode: bool
    holdings: ResidentRows | None = None  # With resident=True.
    has_steps: bool = False  # Whether each image comes with operations of its own.


def cause_of(error: Exception) -> str:
    """Why an engine cannot be used, on one line."""
    # After its first line, CUDA's message is advice for debugging.
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return (lines[0] if "CUDA" in lines[0] else " ".join(lines)).rstrip(". ")[:600]


class Candidates:
    def __init__(
        self, config: EngineConfig, buffers: BufferPool, sample: Request, pools: ThreadPools
    ) -> None:
        """`sample` is from all over the dataset."""
        self.config = config
        self.sample = sample
        self.cuda = (
            config.spec.output_spec.uploader.cuda if config.spec.output_spec.uploader else Host()
        )
        self._buffers = buffers
        self._pools = pools
        self._hybrid: GpuEngine | None = None

    @functools.cached_property
    def few(self) -> tuple[Request, Pixels]:
        """The samples of the self-check, and their sizes."""
        programs = window_programs([x.operations for x in self.config.spec.transforms])
        return samples.few_of(self.sample, programs, self._pools)

    def require(self, name: str) -> None:
        """Raises CannotServe for what can be told without running the engine."""
        if name in ("dali", "nvjpeg") and torch.version.hip and self.config.wants_gpu:
            raise Unusable("they decode on NVIDIA's GPUs, and this torch is built for AMD's (ROCm)")
        if name == "dali" and not dali.is_installed():
            raise CannotServe(f"DALI is not installed (pip install {dali.package_name()})")
        if name == "nvjpeg" and not nvjpeg.installed():
            raise CannotServe("TorchCodec is not installed (pip install 'torchcodec>=0.16')")
        if self.config.wants_gpu and not self.config.spec.output_spec.stacked:
            raise CannotServe("its collate_fn, or batch_size=None, needs the samples on the host")
        if name != "dali" or self._beyond_dali:
            obstacle = launcher.obstacle(self.cuda.device)
            if name == "dali" and obstacle:
                raise CannotServe(f"{self._beyond_dali}, and {obstacle}")
            if self.config.spec.size is None or obstacle:
                raise CannotServe(obstacle or "the size of the images depends on the file")

    def start(self, name: str) -> Engine:
        """Raises CannotServe, or whatever is wrong with the engine."""
        self.require(name)
        if name == "hybrid":
            return self._checked_kernels()
        engine = {"dali": self._dali, "nvjpeg": self._nvjpeg, "resident": self._resident}[name]()
        if len(self.sample.rows):
            self._run(engine, self.few[0])
        return engine

    @functools.cached_property
    def _beyond_dali(self) -> str | None:
        """Why DALI's own operators cannot do the whole transform."""
        transforms = self.config.spec.transforms
        if self.config.has_steps:
            return "the dataset's own code draws the random choices"
        if len(set(transforms)) > 1:
            return "the datasets of the ConcatDataset have different transforms"
        try:
            Graph(before_conversion(self.config.spec)[0])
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
            cuda.decoders_of(self.cuda.device)
            if self.config.spec.output_spec.uploader
            else self.cuda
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
            and not self.config.has_steps
            and len(few.rows)
            and all(compiled.size for compiled in self.config.spec.transforms)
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
        self.cuda.drain()

    def _engine(self, name: str, first: list[Decoder], approximate_decode: bool) -> GpuEngine:
        """The CPU decodes what the `first` decoders leave."""
        return GpuEngine(name, [*first, CpuDecoder(self.cuda)], self.cuda, approximate_decode)
