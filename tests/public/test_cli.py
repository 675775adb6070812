"""The `fastload` command."""

import json
import os
import subprocess
import sys
import tempfile

import pytest
from PIL import Image

from support.common import StockLoader, files_of, shards_of
from support.private.cli import contest, main


@pytest.fixture
def fastload(capsys):
    def run(*arguments):
        try:
            status = main([*map(str, arguments)])
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


WITHOUT_TORCH = """
import sys
from fastload._tools.cli import main
tree, cache = sys.argv[1:]
assert not main(["cache", "build", tree, cache, "--size", "64"])
assert not any(main(["cache", action, cache]) for action in ("info", "verify", "show", "compact"))
assert "torch" not in sys.modules
"""


def test_cache_needs_no_torch_and_a_build_reports_what_it_did(tree, cache):
    (tree / "a" / "bad.jpg").write_text("")
    command = [sys.executable, "-c", WITHOUT_TORCH, tree, cache]
    result = subprocess.run(command, text=True, capture_output=True, cwd=cache.parent)
    assert result.returncode == 0, result.stderr
    for words in ("13/13", "12 images in 3 classes", "Added 12", "kB an image", "bad.jpg"):
        assert words in result.stdout + result.stderr


def test_info_verify_and_show(tree, cache, tmp_path, fastload):
    assert fastload("cache", "build", tree, cache, "--codec", "raw", "--size", 50)[0] == 0
    status, text = fastload("cache", "info", cache)
    assert status == 0
    assert all(
        x in text for x in ("version 3", "in 3 classes: a (4), b (4), c (4)", "raw, short side 50")
    )
    assert fastload("cache", "verify", cache)[0] == 0
    assert fastload("cache", "show", cache, "--out", tmp_path / "sheet.png")[0] == 0
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert (sheet.format, sheet.size) == ("PNG", (8 * 160, 2 * 176))
        assert sheet.getpixel((80, 80)) != (255, 255, 255)

    os.truncate(shards_of(cache)[0], 100)
    status, text = fastload("cache", "verify", cache)
    assert status == 1
    assert shards_of(cache)[0].name in text
    assert "9 records are sound" in text


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "cache build nowhere out",
        "cache build {tree} {tree}",
        "cache build {tree} out --size 0",
        "cache build {tree} out --codec png",
        "cache info nowhere",
        "cache verify {tree}",
        "cache show nowhere",
        "cache compact nowhere",
        "cache build empty out",
        "bench nowhere",
        "bench empty",
        "bench broken",
        "bench broken/bad.jpg",
        "bench --images 0",
        "bench --workers -1",
        "bench --size big",
        "bench --device cuda",
        "bench --fast",
        "benchmark",
    ],
)
def test_a_mistake_gets_one_line_and_a_failing_status(
    tree, tmp_path, monkeypatch, fastload, arguments
):
    monkeypatch.chdir(tmp_path)
    for name in ("empty", "broken"):
        os.mkdir(name)
    (tmp_path / "broken" / "bad.jpg").write_text("")
    status, text = fastload(*arguments.format(tree=tree).split())
    assert status in (1, 2)
    assert text.startswith("fastload")
    assert text.count("\n") == 1


def test_compact_says_what_it_will_remove_and_asks_first(tree, cache, fastload, monkeypatch):
    fastload("cache", "build", tree, cache, "--size", 32)
    (tree / "a" / "00.jpg").unlink()
    assert (
        "fastload: This build lacks 1" in fastload("cache", "build", tree, cache, "--size", 32)[1]
    )
    before = files_of(cache)
    assert (
        "would remove:\n  the earlier build" in fastload("cache", "compact", cache, "--dry-run")[1]
    )
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda _: "n")
    assert "1 records (jpeg" in fastload("cache", "compact", cache)[1]
    assert files_of(cache) == before
    assert "Freed" in fastload("cache", "compact", cache, "--yes")[1]
    assert fastload("cache", "compact", cache) == (0, "There is nothing to remove.\n")


def test_strict_fails_on_a_broken_image(tree, cache, fastload):
    (tree / "a" / "bad.jpg").write_text("")
    status, text = fastload("cache", "build", tree, cache, "--strict")
    assert status == 1
    assert "bad.jpg cannot be read" in text


def test_a_name_with_a_line_break_still_gets_one_line(fastload):
    status, text = fastload("bench", "no\nwhere")
    assert (status, text.count("\n")) == (1, 1)
    assert text.startswith(r"fastload: no\nwhere is not a folder.")


TINY = ["--images", 16, "--batch-size", 8, "--size", 32, "--epochs", 1]


@pytest.mark.filterwarnings("ignore:fastload. This build")
def test_bench_compares_three_loaders_on_a_folder_and_leaves_nothing(tree, monkeypatch, fastload):
    (tree / "stray.jpg").write_text("")
    monkeypatch.setattr(tempfile, "tempdir", str(tree.parent))
    before = files_of(tree.parent)
    status, text = fastload("bench", tree, *TINY, "--workers", 0, "--json")
    results = json.loads(text)
    assert (status, results["files"], [*results["skipped"]]) == (0, 12, [str(tree / "stray.jpg")])
    stock, *ours = results["entries"]
    assert [entry["engine"] for entry in results["entries"]] == ["stock", "cpu", "cpu"]
    for entry in ours:
        speed = entry["images_per_second"]
        assert entry["speedup"] == pytest.approx(speed / stock["images_per_second"])
    assert files_of(tree.parent) == before


@pytest.mark.filterwarnings("ignore:fastload. This build")
def test_bench_draws_a_chart_and_reports_a_loader_that_fails(monkeypatch, fastload):
    def speed(loader, device):
        if type(loader) is StockLoader:
            raise RuntimeError("Caught in a worker.\nNo space left on device")
        list(loader)
        return 3000 if loader.stats().cache_hits == 3 else 1000

    monkeypatch.setattr(contest, "_images_per_second", speed)
    status, text = fastload("bench", *TINY, "--images", 3)
    assert status == 1
    assert "3 generated photo-like JPEGs" in text
    assert "torch's loader failed with RuntimeError: No space left on device" in text
    assert [line.count("#") for line in text.splitlines() if line.startswith("fastload")] == [
        10,
        30,
    ]
