"""The answer to DataLoader.explain()."""

from collections.abc import Iterator

from fastload._compile.transforms.compose import CompiledSteps
from fastload._ir import exactness
from fastload._ir.exactness import Exactness
from fastload._pipeline.compiled.fetcher import CompiledFetcher
from fastload._pipeline.compiled.tensors import TensorFetcher
from fastload._pipeline.data_summary import data_of, gains_from_a_cache, hints
from fastload._pipeline.pipeline import Pipeline
from fastload._pipeline.traced.decisions import Tracing
from fastload._tracing.profile import TraceProfile

_LISTED = 10
_IN_BRIEF = "Engine:", "Storage:", "Cache:", "Work:", "Threads:", "Pixels are", "Faster:"


class Explanation:
    """`engine` is the name of the engine in use. `str()` says what runs where, and why."""

    def __init__(
        self,
        engine: str,
        lines: list[str],
        exactness: Exactness | None = None,
        profile: TraceProfile | None = None,
        gains_from_a_cache: bool = False,
    ) -> None:
        """`profile` is the one to which the epoch's traced batches will add."""
        self.engine = engine
        self._exactness, self._profile = exactness or Exactness(), profile
        self._gains_from_a_cache = gains_from_a_cache
        self._text = "\n".join(lines)
        self._steps = "\n".join(x for x in lines if x.startswith("Transform:"))
        self._brief = "\n".join(x for x in lines if x.startswith(_IN_BRIEF))

    def __repr__(self) -> str:
        return self._text


def explain(pipeline: Pipeline, skipped: dict[str, str]) -> Explanation:
    pipeline = pipeline.as_learned()
    fetcher, tracing = pipeline.fetcher, pipeline.tracing
    lines = [f"Engine: {pipeline.engine_name}, because {pipeline.reason}.", *pipeline.details]
    data = data_of(pipeline)
    lines += [f"Data: {data}."] if data else []
    lines += [f"Storage: {text}."] if (text := pipeline.storage.describe()) else []
    lines += [f"Cache: {text}." for text in dict.fromkeys(pipeline.caches)]
    if pipeline.engine and pipeline.spec:
        lines.append(f"Work: {pipeline.engine.describe(pipeline.spec)}")
    if isinstance(fetcher, CompiledFetcher):
        lines.append(f"Threads: {pipeline.threads}, and no worker processes.")
        lines += dict.fromkeys(_steps(part.transform) for part in fetcher.table.parts)
    elif isinstance(fetcher, TensorFetcher):
        where = "the GPU" if fetcher.resident else "a background thread"
        lines.append(f"Work: each batch is one gather from each tensor, on {where}.")
    elif tracing and pipeline.engine_name != "stock":
        lines += _tracing(pipeline, tracing)
    else:
        lines.append("Work: torch's own loader runs the dataset as it is written.")
    if not pipeline.config.stacks and pipeline.engine_name != "stock":
        lines.append(f"Collation: {_collation(pipeline)}.")
    lines.append(f"Delivery: {_delivery(pipeline)}.")
    profile = tracing.profile if tracing else pipeline.collation
    found = _exactness(pipeline, profile)
    is_provisional = tracing and pipeline.engine_name != "stock" and not found.lossy
    lines.append(f"Exactness: {found}{', by the samples so far' if is_provisional else ''}.")
    lines += [f"Faster: {hint}" for hint in hints(pipeline, data)] if data else []
    if skipped:
        lines.append(f"Skipped: {len(skipped)} so far.")
        lines += [f"  {name}: {error}" for name, error in list(skipped.items())[:_LISTED]]
    gains = data is not None and gains_from_a_cache(pipeline, data)
    return Explanation(pipeline.engine_name, lines, found, profile, gains)


def _exactness(pipeline: Pipeline, profile: TraceProfile | None) -> Exactness:
    fetcher, engine = pipeline.fetcher, pipeline.engine_name
    rounded = set(profile.rounded if profile else ())
    if engine == "stock" or isinstance(fetcher, TensorFetcher):
        return Exactness(frozenset(rounded))
    for part in fetcher.table.parts if isinstance(fetcher, CompiledFetcher) else ():
        rounded.update(exactness.rounded_operations(part.transform.compiled.operations))
    has_lossy_cache = any("; lossy)" in text for text in pipeline.caches)
    approximates = pipeline.config.options.approximate_decode
    lossy = exactness.lossy_options(engine, approximates, has_lossy_cache)
    return Exactness(frozenset(rounded), lossy)


def _tracing(pipeline: Pipeline, tracing: Tracing) -> Iterator[str]:
    workers, profile = pipeline.config.workers.num_workers, tracing.profile
    yield f"Threads: {pipeline.threads}. Your code runs in {_place(pipeline)}, without its pixels."
    if not workers:
        yield "Each batch is made inside next(). With num_workers, it is made ahead of time."
    yield "Transform: your own code draws its random choices, and the engine follows its steps."
    if not profile.samples:
        yield "No sample has run yet. After the first batch, this also says what was deferred."
    for cause, count in profile.early.most_common(_LISTED):
        yield f"Pixels are needed at once, one image at a time, by {cause} ({count:,} so far)."


def _place(pipeline: Pipeline) -> str:
    workers = pipeline.config.workers.num_workers if pipeline.tracing else 0
    return f"{workers} worker process{'es' * (workers > 1)}" if workers else "your thread"


def _collation(pipeline: Pipeline) -> str:
    is_lazy = pipeline.collation and not pipeline.collation.collate_needs_pixels
    given = "proxies for the images" if is_lazy else "real samples"
    return f"collate_fn runs in {_place(pipeline)}, on {given}"


def _steps(transform: CompiledSteps) -> str:
    return f"Transform: {', '.join(transform.names)}."


def _delivery(pipeline: Pipeline) -> str:
    placement = pipeline.placement
    text = f"images on {placement.device}"
    if placement.dtype:
        text += f", as {placement.dtype}"
    if placement.channels_last:
        text += ", channels last"
    if placement.moves_all or placement.device.type == "cpu":
        return text + ", and the other fields with them"
    return text + "; the other fields on the host" + ", pinned" * placement.pins
