"""benchmarks/gpu_report.py, without a GPU. No speed is asserted."""

import json
import sys
import time

import pytest
import torch

from support.common import needs_interpreter, needs_nvjpeg
from support.launching import run
from support.private.gpu import dali

from benchmarks.gpu import contenders, processes, speeds, testing
from benchmarks.gpu import tables as gpu_tables
from benchmarks.gpu.measure import ALONE, LOADS, RESNET_18, RESNET_50, Order, Row
from benchmarks.gpu.report import Report


@needs_interpreter
@needs_nvjpeg
@pytest.mark.slow
def test_every_row_is_measured_in_the_cpu_mode(folder, tmp_path):
    result = run("benchmarks.gpu_report", folder, "--cpu", "--out", tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads((tmp_path / "gpu_report.json").read_text())
    for row in report["rows"]:
        lacks_dali = row["name"] == "fastload, dali" and not dali.is_installed()
        assert bool(row["rates"]) != lacks_dali, row
    stock = next(row for row in report["rows"] if row["name"] == "stock")
    assert tuple(stock["rates"]) == LOADS
    assert all(target["measured"] for target in report["targets"])
    assert "| cache | fastload, nvjpeg |" in (tmp_path / "gpu_report.md").read_text("utf-8")


@needs_nvjpeg
def test_the_baseline_without_dali_delivers_normalised_batches(folder):
    batches = list(contenders.batched_nvjpeg(str(folder), "cpu", workers=1, batch_size=12)())
    assert [(x.shape, x.dtype) for x in batches] == [((12, 3, 224, 224), torch.float32)] * 2
    assert -2.2 < batches[0].min() < 0 < batches[0].max() < 2.7


def test_a_crash_loses_one_row_and_a_deadline_the_rest(tmp_path, monkeypatch):
    endings = [(1, "Traceback\nRuntimeError: illegal memory access"), (-11, ""), (None, "")]

    def one_row(arguments, deadline, cores):
        order = Order(**json.loads(arguments[-1]))
        row = {"cores": 4, "source": "cache", "name": order.rows[0][1], "rates": {ALONE: 1}}
        (tmp_path / "results").write_text(json.dumps(row))
        return endings.pop(0)

    monkeypatch.setattr(speeds, "python", one_row)
    names = [["cache", name] for name in "abcdefg"]
    rows = speeds.run_rows(Order("", "cpu", 4, names, 0, str(tmp_path / "results")), False)
    assert [row.name for row in rows] == [*"abcdefg"]
    assert [row.failed or row.skipped for row in rows] == [
        *(None, "RuntimeError: illegal memory access", None, "status -11", None),
        *("out of time", "out of time"),
    ]


def test_a_child_is_confined_to_its_cores_and_stopped_at_the_deadline():
    script = "import os; print(len(os.sched_getaffinity(0)))"
    assert processes.python(["-c", script], time.time() + 60, cores=1) == (0, "1")
    assert processes.python(["-c", "while True: pass"], time.time() + 0.2)[0] is None


def test_streams_are_tested_first_and_each_file_is_in_the_report_as_it_ends(tmp_path, monkeypatch):
    endings = {"test_auto.py": (-6, "Fatal"), "test_engines.py": (None, "E  wrong\n1 failed")}
    monkeypatch.setattr(
        testing, "python", lambda x, _: endings.get(x[-1].rpartition("/")[2], (0, "3 passed"))
    )
    report, written = Report(tmp_path, "cpu", 2, toy=True), []
    for result in testing.run_tests(0, at_once=2):
        report.add(tests=[result])
        written.append(json.loads((tmp_path / "gpu_report.json").read_text())["tests"])
    assert written[0] == {"test_streams.py": "3 passed"}
    assert written[-1]["test_auto.py"] == "crashed with signal 6: Fatal"
    assert written[-1]["test_engines.py"] == "out of time: 1 failed"
    assert written[-1]["test_training.py"] == "3 passed"
    assert "E  wrong" in (tmp_path / "gpu_report.md").read_text()
    assert report.has_failures()


def test_without_lmdb_the_rows_of_the_cache_are_skipped(monkeypatch):
    monkeypatch.setitem(sys.modules, "lmdb", None)
    rows = contenders.rows("cpu", 2, contenders.scale_for(toy=True))
    assert rows["cache", "fastload, cpu"].missing == "lmdb is not installed"
    assert rows["originals", "fastload, cpu"].missing is None


def test_targets_are_met_missed_or_not_measured():
    auto = contenders.ours_named("auto")
    rows = [
        Row(4, "originals", contenders.CEILING, rates={RESNET_18: 1000, RESNET_50: 200}),
        Row(4, "originals", auto, rates={ALONE: 900, RESNET_50: 197}),
        Row(4, "cache", auto, rates={ALONE: 3000, RESNET_18: 970}),
        Row(4, "cache", contenders.DALI, rates={ALONE: 1200}),
        Row(4, "originals", contenders.DALI, failed="status -11"),
    ]
    found = gpu_tables.targets(rows)
    assert [x.measured for x in found] == pytest.approx([0.985, 0.97, 2.5, None, None])
    assert [x.result for x in found] == ["met", "missed", "met", "not measured", "not measured"]
