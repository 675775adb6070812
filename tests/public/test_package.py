"""What importing the package does, and that the README and the API page tell the truth."""

import importlib
import multiprocessing
import os
import re
import runpy
import shlex
import sys
from concurrent.futures import ProcessPoolExecutor

import psutil
import pytest
import torch

from support.launching import CHECKOUT
from support.private.cli import main

import fastload

README = (CHECKOUT / "README.md").read_text("utf-8")
HEAVY = ("fastai", "torchcodec", "psutil")


def import_afresh(bytecode):
    """In a forked process, which has torch already. Each name is imported as the first, since a
    cycle of imports shows in only one order."""
    sys.pycache_prefix, sys.dont_write_bytecode = bytecode, False
    torch.cuda._lazy_init = lambda: pytest.fail("CUDA was started")
    process = psutil.Process()
    threads, generator, loaded = process.num_threads(), torch.get_rng_state(), {}
    for name in ["__version__", *fastload.__all__]:
        for module in [x for x in sys.modules if x.startswith(("fastload", *HEAVY))]:
            if module != "fastload._core":
                del sys.modules[module]
        before = {*sys.modules}
        assert getattr(importlib.import_module("fastload"), name)
        loaded[name] = {*sys.modules} - before
    assert process.num_threads() == threads
    assert torch.equal(torch.get_rng_state(), generator)
    return loaded


def test_importing_starts_no_thread_or_cuda_and_loads_nothing_heavy(tmp_path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        loaded = pool.submit(import_afresh, str(tmp_path)).result()
    assert loaded["__version__"] == {"fastload"}
    assert "fastload._pipeline" in loaded["DataLoader"]
    assert not loaded["DataLoader"] & {*HEAVY, "fastload._tools.diagnose.api"}


def test_a_name_that_is_not_there_is_an_attribute_error():
    assert not hasattr(fastload, "Loader")
    assert {*fastload.__all__} <= {*dir(fastload)}


def test_the_api_page_has_every_public_name():
    page = (CHECKOUT / "docs" / "api.md").read_text("utf-8")
    listed = re.search(r"__all__ = \[(.*?)\]", (CHECKOUT / "fastload/fastai.py").read_text(), re.S)
    for name in [*fastload.__all__, *re.findall(r"\w+", listed[1])]:
        assert re.search(rf"^\| `{name}\b", page, re.M), name


def test_every_link_in_the_docs_leads_somewhere():
    for page in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")]:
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


@pytest.mark.filterwarnings("ignore:.*pin_memory", "ignore:fastload. This build")
def test_the_readmes_code_runs(tree, monkeypatch, capsys):
    monkeypatch.chdir(tree.parent)
    monkeypatch.setitem(fastload.diagnose.__kwdefaults__, "seconds", 0.02)
    os.rename(tree, "photos")
    steps = []
    scope = {"step": steps.append}
    for block in re.findall(r"```python\n(.*?)```", README, re.S):
        exec(block, scope)
    assert isinstance(scope["loader"], fastload.DataLoader)
    assert steps[0][0].shape == (12, 3, 224, 224)
    assert re.search("Engine: cpu.*Bottleneck: ", capsys.readouterr().out, re.S)
    assert os.path.exists("report.html")

    commands = re.findall(
        r"^fastload ((?!run).*)", "".join(re.findall(r"```sh\n(.*?)```", README, re.S)), re.M
    )
    assert len(commands) == 2
    for command in commands:
        small = ["--images", "4", "--epochs", "1", "--workers", "0"] if "bench" in command else []
        assert main([*shlex.split(command, comments=True), *small]) == 0
    for target in re.findall(r"^make (\w+)", README, re.M):
        assert f"\n{target}:" in (CHECKOUT / "Makefile").read_text()
