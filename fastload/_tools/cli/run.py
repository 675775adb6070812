"""`fastload run`, which starts a script with fastload installed."""

import argparse
import importlib.util
import os
import re
import shutil
import sys
import sysconfig
from typing import Any, NoReturn

from fastload._cache.remote import urls
from fastload._integrations.install import switch
from fastload._runtime.installation import DEFAULTS, ENGINES


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run a training script, unedited, with its image loaders served by fastload",
        usage="%(prog)s [OPTIONS] (SCRIPT | -m MODULE | COMMAND) [ARGS ...]",
        description="Runs a script as python would, with every image DataLoader served by "
        "fastload. COMMAND is one of this environment, such as torchrun.",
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
    add("--pictures", type=_folder, metavar="FOLDER", help="verify, and save both side by side")
    add("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(run=lambda arguments: _run(arguments, parser))


def _folder(text: str) -> str:
    path = text if urls.is_url(text) else os.path.abspath(os.path.expanduser(text))
    if not text or os.path.isfile(path):
        raise argparse.ArgumentTypeError(f"{text!r} is not a folder")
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
    """This process becomes a new interpreter, so nothing of ours is on the script's stack."""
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
    elif os.path.exists(command[0]):
        command = [*python, *command]
    elif program := shutil.which(command[0], path=sysconfig.get_path("scripts")):
        command = [program, *command[1:]]
    else:
        parser.error(f"there is no script {command[0]!r}. For a module, use -m")

    given = {name: getattr(arguments, name) for name in ("device", *DEFAULTS)}
    settings = {
        "options": {name: value for name, value in given.items() if value},
        "summary": True,
        "verify": arguments.verify or bool(arguments.pictures),
        "pictures": arguments.pictures,
    }
    os.execve(command[0], command, os.environ | switch.environment(settings))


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
