"""A report's contents, before they are written as text or as HTML. All strings are plain text."""

from dataclasses import dataclass, field
from typing import NamedTuple

WAITING = "waiting for data"  # The one part that is always drawn in the colour of an alarm.


class Advice(NamedTuple):
    text: str
    code: str | None = None

    def __str__(self) -> str:
        return f"{self.text}\n{self.code}" if self.code else self.text


class Span(NamedTuple):
    start: float
    end: float
    name: str


@dataclass(frozen=True)
class Breakdown:
    title: str
    parts: dict[str, float]
    is_timed: bool = True  # Whether the parts are seconds, or only shares.
    groups: dict[str, str] = field(default_factory=dict)  # The span whose colour a part takes.


@dataclass(frozen=True)
class Curve:
    points: list[tuple[float, float]]  # Each value holds up to its time.
    unit: str  # "%" is drawn from 0 to 100, and any other up to its peak.


@dataclass(frozen=True)
class Panel:
    """A stretch of the timeline. Its times start at 0."""

    title: str
    spans: list[Span]
    curves: dict[str, Curve] = field(default_factory=dict)


@dataclass(frozen=True)
class Page:
    headline: str
    summary: str
    evidence: tuple[str, ...] = ()
    advice: tuple[Advice, ...] = ()
    breakdowns: tuple[Breakdown, ...] = ()
    timeline: tuple[Panel, ...] = ()
    note: str = ""


def printable(text: str) -> str:
    """A file's name may hold a terminal's escape codes, or bytes that are no text at all."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:,.2f} s"
    return f"{seconds * 1e3:.{0 if seconds >= 0.1 else 1 if seconds >= 0.001 else 2}f} ms"
