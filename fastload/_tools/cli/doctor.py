"""`fastload doctor`"""

import argparse
import dataclasses
import json
import platform
from typing import Any

import torch
import torchvision

import fastload
from fastload._tools.cli import checks


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("doctor", help="check what this machine offers, and what it lacks")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.set_defaults(run=_doctor)


def _doctor(options: argparse.Namespace) -> int:
    """fastload works with any of these gaps, so none of them is a failure."""
    results = [check() for check in checks.ALL]
    versions = {
        "fastload": fastload.__version__,
        "Python": platform.python_version(),
        "torch": str(torch.__version__),
        "torchvision": torchvision.__version__,
    }
    if options.json:
        listed = [dataclasses.asdict(check) for check in results]
        print(json.dumps({"versions": versions, "checks": listed}, indent=2))
        return 0
    print(", ".join(f"{name} {version}" for name, version in versions.items()), end="\n\n")
    for check in results:
        print(f"{check.name:<15}{check.status:<10}{check.found}")
        if check.fix:
            print(f"{'':<25}Fix: {check.fix}")
    return 0
