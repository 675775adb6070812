"""The `fastload` command."""

import argparse
import importlib
import importlib.util
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from fastload import __version__, _fallback
from fastload._ir.errors import CacheError
from fastload._tools.diagnose.page import printable

_COMMANDS = ("run", "bench", "cache", "doctor")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}. See {self.prog} --help.\n")


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A file's name may be any bytes.
    parser = _Parser(prog="fastload", description="Tools of the fastload data loader.")
    parser.set_defaults(if_interrupted="")
    parser.add_argument("--version", action="version", version=f"fastload {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    words = sys.argv[1:] if arguments is None else arguments
    # Most commands import torch, which takes seconds.
    names = [x for x in _COMMANDS if x in words[:1]] or [*_COMMANDS] * ("--version" not in words)
    if not importlib.util.find_spec("fastload._core"):
        if len(names) == 1 and names != ["run"]:
            parser.exit(1, f"{names[0]} cannot run, because {_fallback.CAUSE}. {_fallback.FIX}\n")
        names = ["run"]
    for name in names:
        importlib.import_module(f"{__name__}.{name}").add_commands(commands)
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except (CacheError, OSError, ValueError) as error:
        print(printable(f"fastload: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"fastload: interrupted. {options.if_interrupted}".rstrip(), file=sys.stderr)
        return 130
