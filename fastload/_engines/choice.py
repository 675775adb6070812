"""Picks the engine for a loader."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fastload._delivery.buffers import BufferPool
from fastload._delivery.crew import Crew
from fastload._delivery.resident import DoesNotFit
from fastload._engines import timing
from fastload._engines.candidates import Candidates, Request
from fastload._engines.engine import CannotServe, Engine, Work
from fastload._gpu import launcher
from fastload._source import CacheError

# From the least CPU time to the most. In a near tie the earlier wins: training needs the CPU too.
_PREFERENCE = ("dali", "nvjpeg", "hybrid", "cpu")
_NEAR_TIE = 0.85
_MOST_SAMPLES = 256

Sampler = Callable[[int], Work]  # Gives about so many samples, from all over the dataset.


@dataclass
class Choice:
    engine: Engine
    reason: str
    details: list[str] = field(default_factory=list)  # For explain().
    warnings: list[str] = field(default_factory=list)


class Chooser:
    """Remembers its last choice, because starting and checking a GPU engine takes a while."""

    def __init__(self, buffers: BufferPool) -> None:
        self._buffers = buffers
        self._last: tuple[Request, Choice] | None = None

    def choose(self, request: Request, sampler: Sampler) -> Choice:
        """An engine that was asked for by name raises if it cannot serve."""
        if self._last is None or self._last[0] != request:
            self._last = None  # The old engine's memory is free before the new one is built.
            self._last = request, self._choose(request, sampler)
        return self._last[1]

    def _choose(self, request: Request, sampler: Sampler) -> Choice:
        if request.name == "cpu" and not (request.holdings and request.wants_gpu):
            return Choice(request.cpu_engine(self._buffers), "it was asked for")
        if request.name == "auto" and not request.wants_gpu:
            choice = Choice(
                request.cpu_engine(self._buffers), "the batches are not bound for a GPU"
            )
            return _noting_a_lost_pin(choice, request)
        sample, crew = (
            sampler(min(max(request.batch_size, 16), _MOST_SAMPLES)),
            Crew(request.threads),
        )
        try:
            candidates = Candidates(request, self._buffers, sample, crew)
            if request.holdings:
                return _resident(request, candidates)
            if request.name != "auto":
                return _named(request.name, candidates)
            return _noting_a_lost_pin(_Contest(request, candidates, sample, crew).run(), request)
        finally:
            crew.close()


def _cause(error: Exception) -> str:
    return str(error).strip().rstrip(".") or type(error).__name__


def _named(name: str, candidates: Candidates) -> Choice:
    try:
        return Choice(candidates.start(name), "it was asked for")
    except CacheError:
        raise
    except Exception as error:
        raise RuntimeError(
            f"engine={name!r} cannot serve this loader: {_cause(error)}. "
            "With engine='auto', another engine takes over."
        ) from error


def _resident(request: Request, candidates: Candidates) -> Choice:
    try:
        return Choice(candidates.start("resident"), "resident=True was asked for")
    except (DoesNotFit, CacheError):
        raise
    except Exception as error:
        cause, uploader = _cause(error), request.form.uploader
        lacks_triton = uploader and launcher.obstacle(uploader.cuda.device)
        if not uploader or (isinstance(error, CannotServe) and not lacks_triton):
            raise RuntimeError(f"resident=True cannot serve this loader: {cause}.") from error
    warning = f"The data is not resident, and the cpu engine uploads each batch: {cause}."
    return Choice(candidates.start("cpu"), f"the kernels cannot be used: {cause}", [], [warning])


def _noting_a_lost_pin(choice: Choice, request: Request) -> Choice:
    if request.pinned in _PREFERENCE and request.pinned != choice.engine.name:
        choice.warnings.append(
            f"The state was saved with the {request.pinned} engine, which cannot be used here. The "
            f"{choice.engine.name} engine makes the same random choices, and rounds differently."
        )
    return choice


class _Contest:
    """engine="auto", for batches that are bound for a GPU."""

    def __init__(self, request: Request, candidates: Candidates, sample: Work, crew: Crew) -> None:
        self._request = request
        self._candidates = candidates
        self._sample = sample
        self._crew = crew
        self._left_out: dict[str, tuple[str, bool]] = {}  # The cause, and whether it is a fault.

    def run(self) -> Choice:
        choice = self._choose()
        for cause, is_fault in dict.fromkeys(self._left_out.values()):
            names = ", ".join(x for x, why in self._left_out.items() if why[0] == cause)
            choice.details.append(f"Not used: {names}, because {cause}.")
            if is_fault:
                choice.warnings.append(
                    f"Using the {choice.engine.name} engine. {choice.details[-1]}"
                )
        return choice

    def _choose(self) -> Choice:
        request, uploader = self._request, self._request.form.uploader
        if request.pinned in _PREFERENCE and (engine := self._try(request.pinned)):
            return Choice(engine, "the saved state was made with it")
        if request.deterministic or not uploader or not len(self._sample.rows):
            engine = next(filter(None, map(self._try, _PREFERENCE)))
            reason = "it is the first that works"
            if request.deterministic:
                reason += ", and deterministic algorithms rule out timing"
            return Choice(engine, reason)
        place = timing.place_for(request, self._sample, self._candidates.pixels, uploader.cuda)
        rates = {name: x for name, x in timing.recall(place).items() if name in _PREFERENCE}
        if rates and (engine := self._try(_best(rates))):
            return _by_rates(engine, rates, f"Measured earlier (delete {place} to measure again)")

        engines = {name: engine for name in _PREFERENCE if (engine := self._try(name))}
        if len(engines) == 1:
            return Choice(engines["cpu"], "no other can be used")
        rates = {}
        for name, engine in engines.items():
            try:
                rates[name] = timing.rate(
                    engine, self._sample, request.batch_size, self._crew, uploader.cuda
                )
            except RuntimeError as error:
                if name == "cpu":
                    raise
                self._left_out[name] = _cause(error), True
        if not any(is_fault for _, is_fault in self._left_out.values()):  # A fault may pass.
            timing.remember(place, rates)
        return _by_rates(engines[_best(rates)], rates, "Measured")

    def _try(self, name: str) -> Engine | None:
        if name in self._left_out:
            return None
        try:
            return self._candidates.start(name)
        except CacheError:
            raise
        except Exception as error:
            self._left_out[name] = _cause(error), not isinstance(error, CannotServe)
            return None


def _best(rates: timing.Rates) -> str:
    return next(
        x for x in _PREFERENCE if x in rates and rates[x] >= _NEAR_TIE * max(rates.values())
    )


def _by_rates(engine: Engine, rates: timing.Rates, heading: str) -> Choice:
    is_fastest = rates[engine.name] == max(rates.values())
    reason = "it was the fastest" if is_fastest else "it was nearly the fastest, and spares the CPU"
    figures = ", ".join(f"{name} {rate:,.0f}" for name, rate in rates.items())
    return Choice(engine, reason, [f"{heading}, in images/s: {figures}."])
