"""The manual's examples run, its links lead somewhere, and its chart is up to date."""

import contextlib
import io
import os
import re
import runpy
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch

from support.launching import CHECKOUT
from support.private.cli import main

import fastload
from benchmarks.storage import s3_server

README = (CHECKOUT / "README.md").read_text("utf-8")
MANUAL = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
TRAINING_SCRIPT = """
import torch
from torchvision import datasets, transforms as T

dataset = datasets.ImageFolder("photos", T.Compose([T.RandomResizedCrop(32), T.ToTensor()]))
for batch in torch.utils.data.DataLoader(dataset, 4):
    pass
"""
# What each page's examples print, in order.
PRINTS = {
    "README.md": "Engine: cpu",
    "getting-started.md": r"Engine: cpu.*\{\}",
    "reproducibility.md": "identical",
    "cache.md": r"^[1-9]\d*$",
    "fastai.md": "Engine: cpu",
    "bottlenecks.md": "Bottleneck: ",
}


def examples_of(page):
    return re.findall(r"```(python|sh)\n(.*?)```", page.read_text("utf-8"), re.S)


@pytest.fixture
def project(tree, monkeypatch):
    """The current folder has the files that the examples name."""
    monkeypatch.chdir(tree.parent)
    tree.rename("photos")
    Path("train.py").write_text(TRAINING_SCRIPT)
    Path("train.sh").write_text("#!/bin/sh\npython train.py\n")
    Path("train.sh").chmod(0o755)
    with tarfile.open("shard.tar", "w") as shard:
        for number, file in enumerate(Path("photos").rglob("*.jpg")):
            shard.add(file, f"{number}.jpg")
            label = tarfile.TarInfo(f"{number}.cls")
            label.size = 1
            shard.addfile(label, io.BytesIO(b"1"))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.setitem(fastload.diagnose.__kwdefaults__, "seconds", 0.02)


@contextlib.contextmanager
def bucket_of_the_photos(folder, monkeypatch):
    folder.mkdir()
    with s3_server.running(folder) as port, contextlib.closing(s3_server.client(port)) as client:
        for name, value in s3_server.environment(port).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("FASTLOAD_STAGING_DIR", str(folder / "staging"))
        for file in Path("photos").rglob("*.jpg"):
            key = f"train/{file.relative_to('photos')}"
            client.put_object(Bucket=s3_server.BUCKET, Key=key, Body=file.read_bytes())
        yield


def run_command(program, *arguments):
    if program == "make":
        assert f"\n{arguments[0]}:" in (CHECKOUT / "Makefile").read_text()
    elif program == "python":  # A benchmark, which takes minutes at the size shown.
        module = CHECKOUT / arguments[1].replace(".", "/")
        assert module.is_dir() or module.with_suffix(".py").exists()
    elif program == "pip":  # `make packaging` does this in a new environment.
        assert arguments == ("install", ".")
    elif arguments[0] == "run":
        result = subprocess.run([program, *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert "Engine: cpu" in result.stderr
    else:
        small = ["--images", "4", "--epochs", "1", "--workers", "0"] * (arguments[0] == "bench")
        assert (program, main([*arguments, *small])) == ("fastload", 0)


@pytest.mark.slow
@pytest.mark.filterwarnings(
    "ignore:.*pin_memory",
    "ignore:fastload. ",
    "ignore:.*(torch.jit.script|mode.chained_assignment)",  # From importing fastai.
    "ignore::ResourceWarning",  # WebDataset leaves its shard open.
)
@pytest.mark.parametrize("page", [*filter(examples_of, MANUAL)], ids=lambda page: page.name)
def test_a_pages_examples_run(page, project, tmp_path, monkeypatch, capsys):
    scope = {"fastload": fastload, "torch": torch, "__name__": __name__}
    if page.name != "README.md":
        exec(examples_of(CHECKOUT / "docs" / "getting-started.md")[0][1], scope)
    if page.name != "getting-started.md":
        capsys.readouterr()
    with contextlib.ExitStack() as stack:
        if any("s3://" in code for _, code in examples_of(page)):
            stack.enter_context(bucket_of_the_photos(tmp_path / "s3", monkeypatch))
        for language, code in examples_of(page):
            if language == "python":
                exec(code, scope)
                for saved in re.findall(r'\.save\("(.*?)"\)', code):
                    assert Path(saved).stat().st_size > 0
            else:
                for line in code.splitlines():
                    run_command(*shlex.split(line, comments=True))
    assert isinstance(scope["loader"], fastload.DataLoader)
    if page.name == "README.md":
        assert next(iter(scope["loader"]))[0].shape == (12, 3, 224, 224)
    if page.name in PRINTS:
        assert re.search(PRINTS[page.name], capsys.readouterr().out, re.S | re.M)


def test_the_manual_is_short():
    assert sum(len(page.read_text("utf-8").split()) for page in MANUAL) <= 12_000


def test_the_api_page_has_every_public_name():
    page = (CHECKOUT / "docs" / "api.md").read_text("utf-8")
    listed = re.search(r"__all__ = \[(.*?)\]", (CHECKOUT / "fastload/fastai.py").read_text(), re.S)
    for name in [*fastload.__all__, *re.findall(r"\w+", listed[1])]:
        assert re.search(rf"^\| `{name}\b", page, re.M), name


def test_every_link_in_the_docs_leads_somewhere():
    for page in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                anchors = [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]
                assert anchor in anchors, (page.name, file, anchor)


def test_the_readmes_chart_is_that_of_the_benchmarks():
    chart = runpy.run_path(str(CHECKOUT / "scripts" / "draw_chart.py"))["chart"]
    expected = chart((CHECKOUT / "docs" / "benchmarks.md").read_text("utf-8"))
    assert (CHECKOUT / "docs" / "speed.svg").read_text("utf-8") == expected, "Run draw_chart.py."
    for speed in re.findall(r"#2f6fb5\"/>\n<text[^>]*>(.*?)<", expected):
        assert f"**{speed}**" in README
