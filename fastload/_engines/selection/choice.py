"""Picks the engine for a loader. Nothing is timed here."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from fastload._device.buffers import BufferPool
from fastload._device.resident import DoesNotFit
from fastload._engines import selfcheck
from fastload._engines.cpu import CpuEngine
from fastload._engines.engine import CannotServe, Engine, FieldSpec, Unusable
from fastload._engines.gpu import dali, launcher
from fastload._engines.selection import child
from fastload._engines.selection.auto import AutoEngine
from fastload._engines.selection.candidates import Candidates, EngineConfig, cause_of
from fastload._ir.errors import CacheError
from fastload._ir.request import Request
from fastload._runtime.installation import option
from fastload._runtime.threads import ThreadPools

Sampler = Callable[[int], Request]  # Gives about so many samples, from all over the dataset.

_ASKED_FOR = "it was asked for"
_dali_has_run_on: set[torch.device] = set()


@dataclass
class EngineSelection:
    engine: Engine
    reason: str
    details: list[str] = field(default_factory=list)  # For explain().
    warnings: list[str] = field(default_factory=list)
    # What it was chosen for. An engine finds its work for this very object fastest.
    spec: FieldSpec = field(init=False)


class EngineSelector:
    """Remembers its last choice, because starting and checking a GPU engine takes a while."""

    def __init__(self, buffers: BufferPool) -> None:
        self._buffers = buffers
        self._last: tuple[EngineConfig, EngineSelection] | None = None

    def choose(self, config: EngineConfig, sampler: Sampler) -> EngineSelection:
        """An engine that was asked for by name raises if it cannot serve."""
        if self._last is None or self._last[0] != config:
            self._last = None  # The old engine's memory is free before the new one is built.
            self._last = config, self._choose(config, sampler)
            self._last[1].spec = config.spec
        return self._last[1]

    def _choose(self, config: EngineConfig, sampler: Sampler) -> EngineSelection:
        cpu = CpuEngine(config.approximate_decode, self._buffers)
        is_resident = bool(
            config.holdings and (config.wants_gpu or config.name not in ("auto", "cpu"))
        )
        if config.name == "cpu" and not is_resident:
            return EngineSelection(cpu, _ASKED_FOR)
        if config.name == "auto" and not is_resident:
            if uploader := config.spec.output_spec.uploader:
                auto = AutoEngine(config, cpu, uploader.consumer)
                return EngineSelection(auto, auto.reason)
            why = "are needed on the host" if config.wants_gpu else "are not bound for a GPU"
            return EngineSelection(cpu, f"the batches {why}")
        with contextlib.closing(ThreadPools(config.threads)) as pools:
            candidates = Candidates(config, self._buffers, sampler(selfcheck.SAMPLES), pools)
            return _resident(candidates, cpu) if is_resident else _named(config.name, candidates)


def _named(name: str, candidates: Candidates) -> EngineSelection:
    try:
        if name == "gpu":
            return _gpu_decoder(candidates)
        return EngineSelection(candidates.start(name), _ASKED_FOR)
    except CacheError:
        raise
    except Exception as error:
        raise RuntimeError(
            f"engine={name!r} cannot serve this loader: {cause_of(error)}. "
            "With engine='auto', the CPU does the work."
        ) from error


def _gpu_decoder(candidates: Candidates) -> EngineSelection:
    """DALI where it is installed and passes its self-check, and otherwise nvJPEG."""
    reason = f"{option('engine', 'gpu')} was asked for"
    try:
        _try_dali_apart(candidates)
        return EngineSelection(candidates.start("dali"), reason)
    except CacheError:
        raise
    except Exception as error:
        cause = cause_of(error)
    try:
        engine = candidates.start("nvjpeg")
    except CannotServe as error:
        own = cause_of(error)
        raise CannotServe(own if own == cause else f"{cause}, and {own}") from error
    warnings = [f"Using nvJPEG in place of DALI: {cause}."] if dali.is_installed() else []
    return EngineSelection(engine, reason, [f"Not used: dali, because {cause}."], warnings)


def _try_dali_apart(candidates: Candidates) -> None:
    """A crash of DALI's in this process would leave no CUDA context for nvJPEG."""
    candidates.require("dali")
    device = candidates.cuda.device
    if device.type == "cuda" and device not in _dali_has_run_on:
        with contextlib.suppress(child.NoChild):
            child.try_engine("dali", candidates)
        _dali_has_run_on.add(device)


def _resident(candidates: Candidates, cpu: CpuEngine) -> EngineSelection:
    try:
        return EngineSelection(candidates.start("resident"), "resident=True was asked for")
    except (DoesNotFit, CacheError):
        raise
    except Exception as error:
        cause, uploader = cause_of(error), candidates.config.spec.output_spec.uploader
        lacks_tools = isinstance(error, Unusable) or launcher.obstacle(candidates.cuda.device)
        if not uploader or (isinstance(error, CannotServe) and not lacks_tools):
            raise RuntimeError(f"resident=True cannot serve this loader: {cause}.") from error
    warning = f"The data is not resident, and the cpu engine uploads each batch: {cause}."
    return EngineSelection(cpu, f"the kernels cannot be used: {cause}", [], [warning])
