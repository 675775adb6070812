"""`fastload run`, on scripts that know nothing of fastload."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import venv

import pytest

from support.common import shards_of
from support.launching import CHECKOUT
from support.private.cli import main

import fastload

SCRIPTS = CHECKOUT / "tests" / "support" / "scripts"
SPEED = r"\d+ samples in \d pass(es)?, at [\d,]+ images/s\. The loop waited \d+% of the time\."
QUIET = {"CUDA_VISIBLE_DEVICES": "", "NO_ALBUMENTATIONS_UPDATE": "1", "HF_HUB_OFFLINE": "1"}

ABOUT_ITSELF = """
import json, sys
print(json.dumps({
    "argv": sys.argv, "name": __name__, "file": __file__, "spec": __spec__ and __spec__.name,
    "path": sys.path, "has_torch": "torch" in sys.modules, "optimises": sys.flags.optimize,
    "own_start_up": getattr(sys, "own_start_up", None),
}))
def fail():
    raise KeyError("its own")
sys.exit(7) if "--exit" in sys.argv else fail()
"""
READS_PHOTOS = """
import sys, torch
from torchvision import datasets, transforms as T
steps = T.Compose([T.RandomResizedCrop(32), T.ToTensor()])
loader = torch.utils.data.DataLoader(datasets.ImageFolder(sys.argv[1], steps), 4)
print(sum(len(x) for x, _ in loader), sum(len(x) for x in torch.utils.data.DataLoader("words")))
"""


@pytest.fixture
def python(tmp_path):
    def run(*arguments, paths=()):
        path = os.pathsep.join(map(str, [CHECKOUT, *paths]))
        environment = {**os.environ, **QUIET, "PYTHONPATH": path}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, text=True, capture_output=True
        )

    return run


@pytest.mark.parametrize(
    "start", [["code/about.py"], ["-m", "code2.about"]], ids=["file", "module"]
)
@pytest.mark.parametrize(
    "arguments", [["--exit", "--cache", "-m", "--help"], []], ids=["7", "error"]
)
def test_the_script_cannot_tell_it_from_python(python, tmp_path, start, arguments):
    for name in ("code", "code2"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "about.py").write_text(ABOUT_ITSELF)
    (tmp_path / "code" / "sitecustomize.py").write_text("import sys; sys.own_start_up = 'ran'")
    options = {"paths": [tmp_path / "code"]}
    expected = python("-O", *start, *arguments, **options)
    actual = python("-O", "-m", "fastload", "run", "--threads", 2, *start, *arguments, **options)
    assert json.loads(actual.stdout) == json.loads(expected.stdout)
    assert json.loads(actual.stdout)["own_start_up"] == "ran"
    assert (actual.returncode, actual.stderr) == (7 if arguments else 1, expected.stderr)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "give a script"),
        (["trian.py"], "there is no script or command 'trian.py'"),
        (["-m", "trian"], "there is no module 'trian'"),
        (["--cach", "x", "Makefile"], "unrecognized arguments: --cach"),
        (["--engine", "fast", "Makefile"], "--engine: invalid choice"),
        (["--threads", "0", "Makefile"], "'0' is not a number from 1 up"),
        (["--summary", "Makefile", "Makefile"], "'Makefile' is not a .json file"),
        (["--device", "gpu", "Makefile"], "'gpu' is not a device"),
        (["--cache", "Makefile", "Makefile"], "'Makefile' is not a folder"),
    ],
)
def test_a_mistake_gets_one_line(arguments, words, capsys, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(os, "execve", lambda *_: pytest.fail("It ran."))
    with pytest.raises(SystemExit, match="2"):
        main(["run", *arguments])
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


@pytest.mark.slow
def test_under_torchrun_it_verifies_and_sums_up_the_image_loader_alone(python, tree, tmp_path):
    (tmp_path / "train.py").write_text(READS_PHOTOS)
    torchrun = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=1"
    run = ["-m", "fastload", "run", "--pictures", "shown", "train.py", tree]
    result = python(*torchrun.split(), *run)
    assert (result.returncode, result.stdout) == (0, "12 5\n"), result.stderr
    *before, last = result.stderr.split("fastload: ImageFolder of 12, read at train.py:6\n")
    assert "batch[1]: identical." in before[1]
    assert re.match(rf"  {SPEED}\n  Engine: cpu.*\n  The batches are identical", last, re.S), last
    assert result.stderr.count("images/s") == 1
    assert [x.name for x in (tmp_path / "shown").iterdir()] == ["1-ImageFolder.png"]


SAYS_WHETHER_SERVED = "import sys; print('fastload._tools.cli_hook' in sys.modules, *sys.argv[1:])"


@pytest.mark.parametrize(
    ("command", "first_line", "mode"),
    [
        ("./train.sh", "#!/bin/sh", 0o755),
        ("train.sh", "#!/usr/bin/env bash", 0o644),
        ("train.sh", "", 0o755),
        ("sh train.sh", "", 0o644),
        ("env -u PYTHONPATH sh train.sh", "", 0o644),
    ],
)
def test_any_launcher_is_run_and_its_python_is_served(python, tmp_path, command, first_line, mode):
    (tmp_path / "sh").mkdir()  # A folder must not hide the command of its name.
    (tmp_path / "train.py").write_text(SAYS_WHETHER_SERVED)
    script = f'{first_line}\nyes | head -0\nPYTHONPATH=. {sys.executable} train.py "$@"\nexit 3\n'
    (tmp_path / "train.sh").write_text(script)
    (tmp_path / "train.sh").chmod(mode)
    result = python("-m", "fastload", "run", *command.split(), "--cache", "x")
    assert (result.returncode, result.stdout, result.stderr) == (3, "True --cache x\n", "")


def test_an_environment_without_fastload_runs_as_it_is_and_is_named(python, tmp_path):
    venv.create(tmp_path / "other")
    (tmp_path / "train.py").write_text("import sys; sys.modules['torch.utils.data'] = sys")
    other = tmp_path / "other" / "bin" / "python"
    script = f'PYTHONPATH="${{PYTHONPATH%%:*}}" {other} train.py'
    result = python("-m", "fastload", "run", "sh", "-c", script)
    assert result.returncode == 0
    assert result.stderr.startswith(f"fastload: {other} does not have fastload")


def test_it_has_a_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"fastload {fastload.__version__}\n"


HAS_A_SLOW_STEP = """
import sys, time, torch
from torchvision import datasets, transforms as T
import fastload._tools.compare
fastload._tools.compare._SECONDS = 0.3
class Slow:
    calls = 0
    def __call__(self, image):
        self.calls += 1
        sum(range(200_000))
        return image
steps = T.Compose([T.RandomResizedCrop(32), slow := Slow(), T.ToTensor()])
torch.manual_seed(0)
loader = torch.utils.data.DataLoader(datasets.ImageFolder(sys.argv[1], steps), 4, shuffle=True)
print(sum(x.sum().item() for x, _ in loader), slow.calls)
"""


@pytest.mark.slow
def test_compare_reports_both_speeds_and_the_limit_and_changes_no_result(python, tree, tmp_path):
    (tmp_path / "train.py").write_text(HAS_A_SLOW_STEP)
    result = python("-m", "fastload", "run", "--compare", "--summary", "s.json", "train.py", tree)
    assert result.stdout == python("train.py", tree).stdout, result.stderr
    assert re.search(r"the stock loader gives [\d,]+ images/s and fastload [\d,]+", result.stderr)
    saved = json.loads((tmp_path / "s.json").read_text())
    assert saved["versions"]["fastload"] == fastload.__version__ and "torch" in saved["versions"]
    (loader,) = saved["loaders"]
    assert (loader["line"], loader["images"], loader["exactness"]) == ("train.py:15", 12, "exact")
    assert loader["verify"]["ok"] and loader["compare"]["limit"].startswith("__call__ (train.py:")
    assert loader["compare"]["stock"] > 0 < loader["compare"]["fastload"]


@pytest.mark.slow
def test_spawned_ranks_are_served_with_the_flags(python, tree, cache):
    flags = ["--cache", cache.name]
    result = python("-m", "fastload", "run", *flags, SCRIPTS / "imagenet.py", tree, "--epochs", 2)
    assert result.returncode == 0, result.stderr
    assert len(result.stdout.splitlines()) == 4
    assert re.findall(r"(\d+) samples in 2 passes", result.stderr) == ["12", "24"]  # The first's.
    assert result.stderr.count(f"Cache: {cache}") >= 2
    assert shards_of(cache)


@pytest.mark.parametrize(
    ("script", "needs"),
    [
        ("with_timm", "timm"),
        ("multicrop", "torchvision"),
        ("with_transformers", "transformers"),
        ("with_fastai", "fastai"),
        ("with_albumentations", "albumentations"),
    ],
)
@pytest.mark.slow
def test_an_unedited_script_takes_the_fast_path(python, tree, script, needs):
    if not importlib.util.find_spec(needs):
        pytest.skip(f"{needs} is not installed")
    result = python("-m", "fastload", "run", SCRIPTS / f"{script}.py", tree)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[-1] == "12"
    assert re.search(rf"read at {script}.py:\d+\n  {SPEED}\n  Engine: cpu", result.stderr), (
        result.stderr
    )
    assert not re.search("Warning: fastload|Engine: stock", result.stderr), result.stderr


@pytest.mark.slow
def test_a_notebook_loads_it_as_an_extension(python, tree, tmp_path):
    pytest.importorskip("IPython")
    cells = ["%load_ext fastload", READS_PHOTOS, "print(loader.explain().engine)"]
    cells += ["%unload_ext fastload", "print(type(iter(loader)).__name__)"]
    (tmp_path / "notebook.ipy").write_text("\n".join(cells))
    options = ["--quick", "--ipython-dir", tmp_path, "--colors=nocolor"]
    result = python("-m", "IPython", *options, "notebook.ipy", tree)
    assert result.stdout.endswith("12 5\ncpu\n_SingleProcessDataLoaderIter\n"), result


def test_importing_fastload_alone_changes_nothing(python):
    state = "(dict(os.environ), [*sys.meta_path], [*sys.path], 'torch' in sys.modules)"
    script = f"import os, sys; a = {state}; import fastload; fastload.install; assert a == {state}"
    result = python("-c", script)
    assert result.returncode == 0, result.stderr
