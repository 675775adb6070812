"""Draws loss curves side by side in a terminal."""

from collections.abc import Mapping, Sequence

_HEIGHT, _WIDTH, _GAP = 10, 32, 4


def side_by_side(curves: Mapping[str, Sequence[float]]) -> str:
    """A panel for each curve under its title, all on one scale."""
    points = [_averaged(curve) for curve in curves.values()]
    low, high = min(map(min, points)), max(map(max, points))
    step = (high - low) / (_HEIGHT - 1) or 1
    lines = [" " * 8 + "".join(title.ljust(_WIDTH + _GAP) for title in curves)]
    for row in reversed(range(_HEIGHT)):
        panels = ("".join(" *"[round((x - low) / step) == row] for x in each) for each in points)
        label = f"{low + row * step:6.3f} " if row in (0, _HEIGHT - 1) else " " * 7
        lines.append(label + "".join(f"|{panel}".ljust(_WIDTH + _GAP) for panel in panels))
    lines.append(" " * 7 + ("+" + "-" * _WIDTH).ljust(_WIDTH + _GAP) * len(curves))
    return "\n".join(line.rstrip() for line in lines)


def _averaged(curve: Sequence[float]) -> list[float]:
    """A value for each column."""
    starts = [column * len(curve) // _WIDTH for column in range(_WIDTH + 1)]
    parts = [curve[starts[i] : max(starts[i + 1], starts[i] + 1)] for i in range(_WIDTH)]
    return [sum(part) / len(part) for part in parts]
