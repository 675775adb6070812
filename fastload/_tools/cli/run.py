"""`fastload run`, which starts a script with fastload installed."""

import argparse
import importlib.util
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any, NoReturn

from fastload import __version__, _fallback
from fastload._cache.remote import urls
from fastload._runtime.installation import DEFAULTS, ENGINES


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run a training script, unedited, with its image loaders served by fastload",
        usage="%(prog)s [OPTIONS] (SCRIPT | -m MODULE | COMMAND) [ARGS ...]",
        description="Runs a Python script or any command, such as ./train.sh, srun or torchrun. "
        "fastload serves the image DataLoaders of every Python process that it starts.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--cache", type=_folder, metavar="FOLDER", help="keep the images there, as they pass")
    add("--cache-resolution", type=_count, metavar="PIXELS", help="shrink them, which is lossy")
    add("--device", type=_device, help="where whole batches arrive, such as cuda or cpu")
    add("--engine", choices=ENGINES)
    add("--dtype", choices=["float16", "bfloat16", "float32", "float64"], help="of the images")
    add("--on-error", choices=["raise", "skip"], help="what a bad file does")
    add("--threads", type=_count, metavar="N", help="native threads for each loader")
    add("--resident", action="store_true", help="keep the pixels on the GPU")
    add("--channels-last", action="store_true")
    add("--approximate-decode", action="store_true", help="decode large JPEGs at a reduced size")
    add("--verify", action="store_true", help="first compare each loader with the stock one")
    add("--compare", action="store_true", help="verify, time both, and say what limits the gain")
    add("--summary", type=_json_file, metavar="FILE", help="also save the summary, as JSON")
    add("--pictures", type=_folder, metavar="FOLDER", help="verify, and save both side by side")
    add("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(run=lambda arguments: _run(arguments, parser))


def _folder(text: str) -> str:
    path = text if urls.is_url(text) else os.path.abspath(os.path.expanduser(text))
    if not text or os.path.isfile(path):
        raise argparse.ArgumentTypeError(f"{text!r} is not a folder")
    return path


def _json_file(text: str) -> str:
    path = os.path.abspath(os.path.expanduser(text))
    if not text.endswith(".json") or not os.path.isdir(os.path.dirname(path)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a .json file in a folder that exists")
    return path


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|(cpu|cuda|mps|xpu)(:\d+)?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a device. Use cpu, cuda or cuda:1")
    return text


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 up")
    return int(text)


def _run(arguments: argparse.Namespace, parser: argparse.ArgumentParser) -> NoReturn:
    """This process becomes the command, so nothing of ours is on the script's stack."""
    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command:
        parser.error("give a script to run, as in `fastload run train.py`")
    if arguments.resident and arguments.engine == "stock":
        parser.error("--resident does not go with --engine stock")
    if sys.flags.ignore_environment or sys.flags.no_site:
        parser.error("it cannot work under python -E, -I or -S. Call fastload.install() instead")
    python = [sys.executable, *_interpreter_flags()]
    if arguments.is_module:
        _require_module(command[0], parser)
        command = [*python, "-m", *command]
    else:
        command = [*_program(command[0], python, parser), *command[1:]]
    if not importlib.util.find_spec("fastload._core"):
        _fallback.warn_once()
        sys.exit(subprocess.call(command))  # Windows has no exec.
    from fastload._integrations.install import switch

    given = {name: getattr(arguments, name) for name in ("device", *DEFAULTS)}
    settings = {
        "options": {name: value for name, value in given.items() if value},
        "summary": True,
        "json": arguments.summary,
        "verify": arguments.verify or arguments.compare or bool(arguments.pictures),
        "compare": arguments.compare,
        "pictures": arguments.pictures,
    }
    if arguments.summary:
        empty = {"versions": {"fastload": __version__}, "loaders": []}
        Path(arguments.summary).write_text(json.dumps(empty, indent=2), "utf-8")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and a shell must not.
        signal.signal(number, signal.SIG_DFL)
    os.execve(command[0], command, os.environ | switch.environment(settings))


def _program(name: str, python: list[str], parser: argparse.ArgumentParser) -> list[str]:
    """The words that start a script or a command. This environment's commands come first."""
    path = Path(name)
    if path.is_file():
        with path.open("rb") as file:
            first_line = file.readline(1024)
        if path.suffix in (".py", ".pyc", ".pyz"):
            return [*python, name]
        if first_line.startswith((b"#!", b"\x7fELF")) and os.access(path, os.X_OK):
            return [name if os.sep in name else os.path.join(os.curdir, name)]
        if first_line.startswith(b"#!") and b"python" not in first_line:
            return [*shlex.split(os.fsdecode(first_line[2:])), name]
        return (
            [shutil.which("bash") or "/bin/sh", name] if path.suffix == ".sh" else [*python, name]
        )
    if program := shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name):
        return [program]
    if (path / "__main__.py").is_file():
        return [*python, name]
    parser.error(f"there is no script or command {name!r}. For a module, use -m")


def _require_module(name: str, parser: argparse.ArgumentParser) -> None:
    """Only its package, since to find more would import that."""
    sys.path.insert(0, os.getcwd())
    package = name.partition(".")[0]
    if not package or not importlib.util.find_spec(package):
        parser.error(f"there is no module {name!r}")


def _interpreter_flags() -> list[str]:
    """Such as the -u that torchrun gives."""
    flags = sys.orig_argv[1 : -len(sys.argv)]
    if flags and re.fullmatch(r"-[A-Za-z]*m", flags[-1]):
        flags[-1:] = [] if flags[-1] == "-m" else [flags[-1].removesuffix("m")]
    return flags
