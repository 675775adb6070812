"""A page as HTML, with no script and nothing to fetch."""

import os
from collections.abc import Iterator
from pathlib import Path

from fastload._tools.diagnose.page import Breakdown, Page, duration
from fastload._tools.diagnose.timeline import colour_of, escaped, timeline_svg

# It sets its own colours and selects only inside the report, to suit any notebook's theme.
_STYLE = """
.fastload { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
  max-width: 920px; margin: 0 auto; padding: 20px 24px; overflow-wrap: anywhere; }
.fastload h1 { font-size: 26px; margin: 0; color: inherit; }
.fastload h2 { font-size: 17px; margin: 24px 0 6px; color: inherit; }
.fastload p, .fastload ol, .fastload ul { margin: 6px 0; }
.fastload pre { font: 14px ui-monospace, monospace; color: inherit; background: #f0f3f7;
  margin: 6px 0 10px; padding: 8px 12px; border-radius: 4px; white-space: pre-wrap; }
.fastload .parts { display: grid; grid-template-columns: minmax(0, 2fr) 5em 3em minmax(0, 3fr);
  gap: 3px 12px; align-items: center; }
.fastload .number { text-align: right; font-variant-numeric: tabular-nums; }
.fastload .track { background: #f0f3f7; }
.fastload .track div { height: 14px; }
.fastload .note { color: #5b6675; margin-top: 24px; }
.fastload svg { width: 100%; font: 12px system-ui, sans-serif; fill: #1c2430; }
"""
_DOCUMENT = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>fastload: {title}</title>
{body}
</html>
"""


def as_html(page: Page) -> str:
    """A fragment, as for a notebook, whose MathJax must not read a name's `$` as a formula."""
    body = "\n".join(_elements(page))
    classes = "fastload tex2jax_ignore mathjax_ignore"
    return f'<style>{_STYLE}</style>\n<div class="{classes}">\n{body}\n</div>'


def save(page: Page, path: str | os.PathLike[str]) -> Path:
    file = Path(path).expanduser()
    if file.is_dir():
        raise IsADirectoryError(f"{file} is a folder. Give a file, such as {file / 'report.html'}.")
    if not file.parent.is_dir():
        raise FileNotFoundError(f"{file} cannot be written. Make the folder {file.parent} first.")
    file.write_text(_DOCUMENT.format(title=escaped(page.headline), body=as_html(page)), "utf-8")
    return file


def _elements(page: Page) -> Iterator[str]:
    yield f"<h1>{escaped(page.headline)}</h1><p>{escaped(page.summary)}</p>"
    if page.advice:
        yield "<h2>What to change</h2><ol>"
        for text, code in page.advice:
            yield f"<li>{escaped(text)}{f'<pre>{escaped(code)}</pre>' if code else ''}</li>"
        yield "</ol>"
    if page.evidence:
        items = "".join(f"<li>{escaped(line)}</li>" for line in page.evidence)
        yield f"<h2>Evidence</h2><ul>{items}</ul>"
    if page.timeline:
        yield f"<h2>Timeline</h2>{timeline_svg(page.timeline)}"
    for breakdown in page.breakdowns:
        rows = "".join(_rows(breakdown))
        yield f'<h2>{escaped(breakdown.title)}</h2><div class="parts">{rows}</div>'
    if page.note:
        yield f'<p class="note">{escaped(page.note)}</p>'


def _rows(breakdown: Breakdown) -> Iterator[str]:
    total = sum(breakdown.parts.values()) or 1
    for name, value in breakdown.parts.items():
        colour = colour_of(breakdown.groups.get(name, name))
        style = f"width: {value / total:.1%}; background: {colour}"
        yield (
            f"<span>{escaped(name)}</span>"
            f'<span class="number">{duration(value) if breakdown.is_timed else ""}</span>'
            f'<span class="number">{value / total:.0%}</span>'
            f'<div class="track"><div style="{style}"></div></div>'
        )
