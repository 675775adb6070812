"""The `fastload` command."""

import os
import subprocess
import sys

import pytest
from PIL import Image

from fastload._cli import main
from support import shards_of


@pytest.fixture
def fastload(capsys):
    def run(*arguments):
        try:
            status = main([*map(str, arguments)])
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


def test_build_shows_progress_and_ends_with_counts_sizes_and_skipped_files(tree, cache):
    (tree / "a" / "bad.jpg").write_text("")
    command = [sys.executable, "-m", "fastload", "cache", "build", tree, cache, "--size", "64"]
    result = subprocess.run(command, text=True, capture_output=True)
    assert result.returncode == 0
    for words in ("13/13", "12 images in 3 classes", "Added 12", "kB an image", "bad.jpg"):
        assert words in result.stdout + result.stderr


def test_info_verify_and_show(tree, cache, tmp_path, fastload):
    assert fastload("cache", "build", tree, cache, "--codec", "raw", "--size", 50)[0] == 0
    status, text = fastload("cache", "info", cache)
    assert status == 0
    assert all(x in text for x in ("version 1", "12 images in 3 classes", "raw, short side 50"))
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
    ],
)
def test_a_mistake_gets_one_line_and_a_failing_status(
    tree, tmp_path, monkeypatch, fastload, arguments
):
    monkeypatch.chdir(tmp_path)
    status, text = fastload(*arguments.format(tree=tree).split())
    assert status in (1, 2)
    assert text.startswith("fastload")
    assert text.count("\n") == 1


def test_strict_fails_on_a_broken_image(tree, cache, fastload):
    (tree / "a" / "bad.jpg").write_text("")
    status, text = fastload("cache", "build", tree, cache, "--strict")
    assert status == 1
    assert "bad.jpg cannot be read" in text
