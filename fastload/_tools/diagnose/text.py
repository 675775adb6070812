"""A page as plain text."""

import textwrap
from collections.abc import Iterator

from fastload._tools.diagnose.page import Breakdown, Page, duration, printable

_WIDTH, _BAR = 100, 30


def as_text(page: Page) -> str:
    blocks = [[_wrapped(f"{page.headline}. {page.summary}")]]
    if page.advice:
        blocks.append(["What to change"])
        for number, advice in enumerate(page.advice, start=1):
            blocks[-1].append(_wrapped(advice.text, f"  {number}. "))
            blocks[-1] += [f"         {printable(advice.code)}"] if advice.code else []
    if page.evidence:
        blocks.append(["Evidence", *(_wrapped(line, "  - ") for line in page.evidence)])
    blocks += [[x.title, *_rows(x)] for x in page.breakdowns]
    blocks += [[_wrapped(page.note)]] if page.note else []
    return "\n\n".join("\n".join(block) for block in blocks)


def bar(share: float) -> str:
    """In ASCII, which every terminal and log can take."""
    return "#" * round(share * _BAR)


def _wrapped(text: str, lead: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _rows(breakdown: Breakdown) -> Iterator[str]:
    total = sum(breakdown.parts.values()) or 1
    width = max(len(printable(name)) for name in breakdown.parts)
    for name, value in breakdown.parts.items():
        time = f"{duration(value):>10}" if breakdown.is_timed else ""
        row = f"  {printable(name):<{width}}{time}{value / total:>6.0%}  {bar(value / total)}"
        yield row.rstrip()
