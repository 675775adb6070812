"""The GPU report's two files, which are written again after each part."""

import contextlib
import dataclasses
import importlib.metadata
import json
import platform
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from benchmarks.gpu import contenders, tables
from benchmarks.gpu.measure import Row
from benchmarks.gpu.testing import FileResult
from fastload import _core

_LIBRARIES = "torch torchvision triton torchcodec nvidia-dali-cuda120 nvidia-dali-cuda130"


class Report:
    def __init__(self, folder: Path, device: str, cores: int, toy: bool) -> None:
        self._folder = folder
        self._machine = _describe(device, cores)
        if toy:
            self._machine += ". **This only checks the script: models and figures are toys.**"
        self._batch_size = contenders.scale_for(toy).batch_size
        self._tests: list[FileResult] = []
        self._rows: list[Row] = []
        self.origin = ""  # Of the photos.
        self.auto_equals_torch: bool | None = None  # Until it has been checked.

    def add(self, tests: Sequence[FileResult] = (), rows: Sequence[Row] = ()) -> None:
        self._tests += tests
        self._rows += rows
        summary = {
            "machine": self._machine,
            "auto_equals_torch": self.auto_equals_torch,
            "tests": {result.file: result.summary for result in self._tests},
            "targets": [
                {"name": x.name, "wanted": x.wanted, "measured": x.measured, "result": x.result}
                for x in (tables.targets(self._rows) if self._rows else [])
            ],
            "rows": [dataclasses.asdict(row) for row in self._rows],
        }
        (self._folder / "gpu_report.json").write_text(json.dumps(summary, indent=2))
        (self._folder / "gpu_report.md").write_text(self.as_markdown(), encoding="utf-8")

    def has_failures(self) -> bool:
        results: list[FileResult | Row] = [*self._tests, *self._rows]
        return self.auto_equals_torch is False or any(x.failed for x in results)

    def as_markdown(self) -> str:
        parts = ["# GPU report", self._machine, *self._speed_parts(), *self._test_parts()]
        return "\n\n".join(parts) + "\n"

    def _speed_parts(self) -> Iterator[str]:
        if self.auto_equals_torch is not None:
            verdict = "equal" if self.auto_equals_torch else "**differ from**"
            yield f'The batches of engine="auto" {verdict} those of torch\'s loader, on the device.'
        if not self._rows:
            return
        yield from ("## Targets", tables.target_table(tables.targets(self._rows)), "## Speed")
        yield (
            f"Images a second, and the share of the ceiling, in batches of {self._batch_size} "
            f"over {self.origin}."
        )
        for cores in sorted({row.cores for row in self._rows}):
            yield f"### {cores} cores"
            yield tables.speed_table([row for row in self._rows if row.cores == cores])

    def _test_parts(self) -> Iterator[str]:
        if self._tests:
            yield from ("## Tests", "\n".join(f"- {x.file}: {x.summary}" for x in self._tests))
        for result in self._tests:
            if result.failed:
                yield from (f"### {result.file}", f"```\n{result.output}\n```")


def _describe(device: str, cores: int) -> str:
    parts = ["no GPU" if device == "cpu" else torch.cuda.get_device_name(), f"{cores} cores"]
    parts.append(f"Python {platform.python_version()}")
    for name in _LIBRARIES.split():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            parts.append(f"{name} {importlib.metadata.version(name)}")
    return ", ".join([*parts, f"libjpeg-turbo {_core.libjpeg_version() or 'missing'}"])
