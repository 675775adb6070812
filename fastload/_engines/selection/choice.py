"""Picks the engine for a loader."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from fastload._device.buffers import BufferPool
from fastload._device.resident import DoesNotFit
from fastload._engines.engine import CannotServe, Engine, FieldSpec
from fastload._engines.gpu import launcher
from fastload._engines.selection.candidates import Candidates, EngineConfig
from fastload._engines.selection.trials import Trials
from fastload._engines.selection.verdicts import Verdict
from fastload._ir.request import Request
from fastload._ir.sources import CacheError
from fastload._runtime.threads import ThreadPools

# From the least CPU time to the most. In a near tie the earlier wins: training needs the CPU too.
_PREFERENCE = ("dali", "nvjpeg", "hybrid", "cpu")
_NEAR_TIE = 0.85
_MOST_SAMPLES = 256

Sampler = Callable[[int], Request]  # Gives about so many samples, from all over the dataset.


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
        if config.name == "cpu" and not (config.holdings and config.wants_gpu):
            return EngineSelection(config.cpu_engine(self._buffers), "it was asked for")
        if config.name == "auto" and not config.wants_gpu:
            choice = EngineSelection(
                config.cpu_engine(self._buffers), "the batches are not bound for a GPU"
            )
            return _noting_a_lost_pin(choice, config)
        sample = sampler(min(max(config.batch_size, 16), _MOST_SAMPLES))
        pools = ThreadPools(config.threads)
        try:
            candidates = Candidates(config, self._buffers, sample, pools)
            if config.holdings:
                return _resident(candidates)
            if config.name != "auto":
                return _named(config.name, candidates)
            return _noting_a_lost_pin(_Contest(candidates).run(), config)
        finally:
            pools.close()


def _started(name: str, candidates: Candidates, reason: str) -> EngineSelection:
    """For an engine that was asked for. Raises whatever is wrong with it."""
    candidates.require(name)
    if not candidates.config.output_spec.uploader:
        return EngineSelection(candidates.start(name), reason)
    # Resident data goes through the hybrid engine's kernels, and has nothing else to try.
    tried, trials = "hybrid" if name == "resident" else name, Trials(candidates)
    verdict = trials.verdicts([tried], retries_faults=name != "resident")[tried]
    if verdict.cause and not verdict.may_pass:
        raise RuntimeError(verdict.cause)
    return EngineSelection(candidates.start(name), reason, warnings=trials.warning_log)


def _named(name: str, candidates: Candidates) -> EngineSelection:
    try:
        return _started(name, candidates, "it was asked for")
    except CacheError:
        raise
    except Exception as error:
        raise RuntimeError(
            f"engine={name!r} cannot serve this loader: {Verdict.of(error).cause}. "
            "With engine='auto', another engine takes over."
        ) from error


def _resident(candidates: Candidates) -> EngineSelection:
    try:
        return _started("resident", candidates, "resident=True was asked for")
    except (DoesNotFit, CacheError):
        raise
    except Exception as error:
        cause, uploader = Verdict.of(error).cause, candidates.config.output_spec.uploader
        lacks_triton = uploader and launcher.obstacle(uploader.cuda.device)
        if not uploader or (isinstance(error, CannotServe) and not lacks_triton):
            raise RuntimeError(f"resident=True cannot serve this loader: {cause}.") from error
    warning = f"The data is not resident, and the cpu engine uploads each batch: {cause}."
    return EngineSelection(
        candidates.start("cpu"), f"the kernels cannot be used: {cause}", [], [warning]
    )


def _noting_a_lost_pin(choice: EngineSelection, config: EngineConfig) -> EngineSelection:
    if config.pinned in _PREFERENCE and config.pinned != choice.engine.name:
        choice.warnings.append(
            f"The state was saved with the {config.pinned} engine, which cannot be used here. The "
            f"{choice.engine.name} engine makes the same random choices, and rounds differently."
        )
    return choice


class _Contest:
    """engine="auto", for batches that are bound for a GPU."""

    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._trials = Trials(candidates) if candidates.config.output_spec.uploader else None
        self._left_out: dict[str, Verdict] = {}

    def run(self) -> EngineSelection:
        choice, trials, faults = self._choose(), self._trials, []
        for verdict in dict.fromkeys(self._left_out.values()):
            names = ", ".join(x for x in _PREFERENCE if self._left_out.get(x) == verdict)
            choice.details.append(f"Not used: {names}, because {verdict.cause}.")
            if verdict.is_fault and trials and (verdict.may_pass or trials.is_news(verdict)):
                faults.append(choice.details[-1])
        if trials and any(x.is_fault and not x.may_pass for x in self._left_out.values()):
            choice.details.append(f"Delete {trials.place} to try again.")
            faults += choice.details[-1:] if faults else []
        warning = [*(trials.warning_log if trials else []), *faults]
        if warning:
            choice.warnings.append(" ".join([f"Using the {choice.engine.name} engine.", *warning]))
        return choice

    def _choose(self) -> EngineSelection:
        config, trials = self._candidates.config, self._trials
        names = [name for name in _PREFERENCE if self._is_possible(name)]
        if config.pinned in names and (engine := self._first(self._tried([config.pinned]))):
            return EngineSelection(engine, "the saved state was made with it")
        names = [name for name in names if name not in self._left_out]
        if not trials or names == ["cpu"]:
            return EngineSelection(self._candidates.start("cpu"), "no other can be used")
        is_timed = not config.deterministic and len(self._candidates.sample.rows) > 0
        working = self._tried(names, is_timed)
        rates = {name: x.rate for name, x in working.items() if x.rate and is_timed}
        engine = self._first(_ranked(rates) or working) or self._candidates.start("cpu")
        rates = {name: rate for name, rate in rates.items() if name not in self._left_out}
        if engine.name not in rates:
            why = ", and deterministic algorithms rule out timing" if config.deterministic else ""
            return EngineSelection(engine, f"it is the first that works{why}")
        if len(rates) == 1:
            return EngineSelection(engine, "no other can be used")
        earlier = f" earlier (delete {trials.place} to measure again)"
        return _by_rates(engine, rates, f"Measured{'' if trials.has_run else earlier}")

    def _is_possible(self, name: str) -> bool:
        try:
            self._candidates.require(name)
        except CannotServe as error:
            self._left_out[name] = Verdict.of(error)
        return name not in self._left_out

    def _tried(self, names: Sequence[str], is_timed: bool = False) -> dict[str, Verdict]:
        """Those that passed their trial. The cpu engine needs one only to be timed."""
        verdicts = dict.fromkeys(names, Verdict())
        if self._trials and (wanted := [x for x in names if is_timed or x != "cpu"]):
            verdicts.update(self._trials.verdicts(wanted, is_timed))
        self._left_out.update(
            (name, x) for name, x in verdicts.items() if x.cause and name != "cpu"
        )
        return {name: x for name, x in verdicts.items() if name not in self._left_out}

    def _first(self, names: Iterable[str]) -> Engine | None:
        """The first that starts in this process too."""
        for name in names:
            try:
                return self._candidates.start(name)
            except CacheError:
                raise
            except Exception as error:
                self._left_out[name] = Verdict.of(error)
        return None


def _ranked(rates: dict[str, float]) -> list[str]:
    """The best first."""
    near = [x for x in _PREFERENCE if x in rates and rates[x] >= _NEAR_TIE * max(rates.values())]
    return near + sorted(rates.keys() - near, key=lambda name: -rates[name])


def _by_rates(engine: Engine, rates: dict[str, float], heading: str) -> EngineSelection:
    is_fastest = rates[engine.name] == max(rates.values())
    reason = "it was the fastest" if is_fastest else "it was nearly the fastest, and spares the CPU"
    figures = ", ".join(f"{name} {rate:,.0f}" for name, rate in rates.items())
    return EngineSelection(engine, reason, [f"{heading}, in images/s: {figures}."])
