"""The timeline as SVG: panels side by side, with a row for the loop and one for each reading."""

import html
from collections.abc import Iterator, Sequence

from fastload._tools.diagnose.page import WAITING, Curve, Panel, duration, printable

_WIDTH, _LABELS, _GAP = 872, 76, 14
_TOP, _ROW, _PITCH = 22, 36, 44
_COLOURS = {WAITING: "#e07b1a", "batch transforms": "#3a9d8f", "callbacks": "#8c5bb8"}


def escaped(text: str) -> str:
    return html.escape(printable(text))


def colour_of(name: str) -> str:
    return _COLOURS.get(name, "#2f6fb5")


def timeline_svg(panels: Sequence[Panel]) -> str:
    scales = _scales(panels)
    labels = [
        ("Loop", ""),
        *((name, f"0-{top:,.0f} {unit}") for name, (top, unit) in scales.items()),
    ]
    bottom = _TOP + len(labels) * _PITCH
    width = (_WIDTH - _LABELS + _GAP) / len(panels) - _GAP
    parts = []
    for row, (name, scale) in enumerate(labels):
        y = _TOP + row * _PITCH + (16 if scale else 22)
        parts += [_text(0, y, name), _text(0, y + 14, scale, 'fill="#5b6675" font-size="10"')]
    for place, panel in enumerate(panels):
        left = _LABELS + place * (width + _GAP)
        inside = "".join(_panel(panel, width, scales))
        parts.append(f'<g transform="translate({left:.1f})">{inside}</g>')
    names = dict.fromkeys(span.name for panel in panels for span in panel.spans)
    for place, name in enumerate(names):
        x = _LABELS + place * 150
        parts.append(_rectangle(x, bottom + 18, 12, 12, colour_of(name)))
        parts.append(_text(x + 17, bottom + 28, name))
    box = f'viewBox="0 0 {_WIDTH} {bottom + 34}" role="img" aria-label="Timeline"'
    return f"<svg {box}>{''.join(parts)}</svg>"


def _scales(panels: Sequence[Panel]) -> dict[str, tuple[float, str]]:
    """The top of each reading's row, which all panels share, and its unit."""
    scales: dict[str, tuple[float, str]] = {}
    for name, curve in (item for panel in panels for item in panel.curves.items()):
        least = scales[name][0] if name in scales else 100 if curve.unit == "%" else 1
        scales[name] = max([least, *(value for _, value in curve.points)]), curve.unit
    return scales


def _panel(panel: Panel, width: float, scales: dict[str, tuple[float, str]]) -> Iterator[str]:
    seconds = max(span.end for span in panel.spans) or 1
    yield _text(0, _TOP - 8, panel.title, 'font-weight="600"')
    for row in range(len(scales) + 1):
        yield _rectangle(0, _TOP + row * _PITCH, width, _ROW, "#f0f3f7")
    for name in dict.fromkeys(span.name for span in panel.spans):
        edges = ((x.start / seconds, x.end / seconds) for x in panel.spans if x.name == name)
        path = "".join(
            f"M{a * width:.2f} {_TOP}H{b * width:.2f}v{_ROW}H{a * width:.2f}z" for a, b in edges
        )
        yield f'<path d="{path}" fill="{colour_of(name)}"/>'
    for row, (name, (top, _)) in enumerate(scales.items(), start=1):
        if name in panel.curves:
            yield _area(panel.curves[name], seconds, width, top, _TOP + row * _PITCH + _ROW)
    axis = _TOP + (len(scales) + 1) * _PITCH + 6
    yield _text(0, axis, "0") + _text(width, axis, duration(seconds), 'text-anchor="end"')


def _area(curve: Curve, seconds: float, width: float, top: float, floor: float) -> str:
    steps = "".join(
        f"V{floor - value / top * _ROW:.1f}H{min(time / seconds, 1) * width:.1f}"
        for time, value in curve.points
    )
    return f'<path d="M0 {floor}{steps}H{width:.1f}V{floor}z" fill="#8795a8"/>'


def _rectangle(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escaped(text)}</text>'
