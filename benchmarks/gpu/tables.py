"""Sets the GPU report's rows against the targets, and lays both out in Markdown."""

from dataclasses import dataclass

from benchmarks.gpu.contenders import CACHE, CEILING, DALI, NVJPEG, ORIGINALS, RESIDENT, ours_named
from benchmarks.gpu.measure import ALONE, LOADS, RESNET_18, RESNET_50, Row


@dataclass(frozen=True)
class Target:
    name: str
    wanted: float
    measured: float | None
    style: str

    @property
    def result(self) -> str:
        if self.measured is None:
            return "not measured"
        return "met" if self.measured >= self.wanted else "missed"


def targets(rows: list[Row]) -> list[Target]:
    """Training is with engine="auto". Alone from the originals, it is "gpu"."""
    rates = {(x.cores, x.source, x.name, load): y for x in rows for load, y in x.rates.items()}
    counts = sorted({row.cores for row in rows})
    peer = DALI if any(row.name == DALI for row in rows) else NVJPEG

    def ratio(cores: int, source: str, load: str, other: tuple[str, str]) -> float | None:
        name = ours_named("gpu" if (source, load) == (ORIGINALS, ALONE) else "auto")
        ours, theirs = rates.get((cores, source, name, load)), rates.get((cores, *other, load))
        return ours / theirs if ours and theirs else None

    result = []
    for load, source in [(RESNET_50, ORIGINALS), (RESNET_18, CACHE)]:
        name = f"{load} from the {source} against the ceiling, {counts[0]} cores"
        result.append(
            Target(name, 0.98, ratio(counts[0], source, load, (ORIGINALS, CEILING)), ".1%")
        )
    for cores in counts:
        for source, wanted in [(CACHE, 2), (ORIGINALS, 1)]:
            name = f"Alone from the {source} against {peer}, {cores} cores"
            result.append(Target(name, wanted, ratio(cores, source, ALONE, (source, peer)), ".2f"))
    measured = rates.get((counts[-1], RESIDENT, "fastload", ALONE))
    return [*result, Target("Resident 64x64 images a second", 1e6, measured, ",.0f")]


def _table(heading: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(x)} |" for x in [heading, ["---"] * len(heading), *lines])


def target_table(found: list[Target]) -> str:
    lines = []
    for x in found:
        measured = "-" if x.measured is None else format(x.measured, x.style)
        lines.append([x.name, format(x.wanted, x.style), measured, x.result])
    return _table(["Target", "Wanted", "Measured", "Result"], lines)


def speed_table(rows: list[Row]) -> str:
    """Of one number of cores."""
    ceiling = next((row.rates for row in rows if row.name == CEILING), {})

    def cell(row: Row, load: str) -> str:
        if load not in row.rates:
            return "-"
        share = f" ({row.rates[load] / ceiling[load]:.0%})" if load in ceiling else ""
        return f"{row.rates[load]:,.0f}{share}"

    lines = []
    for row in sorted(rows, key=lambda x: ([ORIGINALS, CACHE, RESIDENT].index(x.source), x.name)):
        setting = ", ".join(f"{key}={value}" for key, value in row.setting.items())
        note = f"failed: {row.failed}" if row.failed else row.skipped or setting
        lines.append([row.source, row.name, note.replace("|", "/"), *(cell(row, x) for x in LOADS)])
    return _table(["Source", "Loader", "Setting", *LOADS], lines)
