"""`fastload cache ...`"""

import argparse
import sys
import warnings
from pathlib import Path
from typing import Any

from fastload._cache.build import compaction, originals
from fastload._cache.build.api import build_listed
from fastload._cache.format import folder
from fastload._cache.format.location import location_of
from fastload._cache.format.settings import Settings
from fastload._cache.read import inspection


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("cache", help="build and inspect pre-resized caches")
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    build = actions.add_parser("build", help="add a folder's new and changed images to a cache")
    build.add_argument("source", metavar="SRC", help="a folder of images")
    build.add_argument("cache", metavar="DST", help="a cache, or a new or empty folder")
    build.add_argument("--size", type=int, default=256, help="the short side (default: 256)")
    build.add_argument("--codec", choices=["jpeg", "raw"], default="jpeg", help="(default: jpeg)")
    build.add_argument("--quality", type=int, default=90, help="of the JPEGs (default: 90)")
    build.add_argument("--strict", action="store_true", help="stop at a broken image")
    build.set_defaults(run=_build, if_interrupted="The same command carries on from here.")

    def add(name: str, run: Any, text: str) -> Any:
        action = actions.add_parser(name, help=text)
        action.add_argument("cache", metavar="DST", help="the cache")
        action.set_defaults(run=run)
        return action

    info = add("info", _info, "list what a cache holds")
    info.add_argument("--classes", action="store_true", help="list every class")
    add("verify", _verify, "check every checksum")

    show = add("show", _show, "write a contact sheet")
    show.add_argument(
        "--out", type=Path, default="contact-sheet.png", help="(default: %(default)s)"
    )
    show.add_argument("--count", type=int, default=48, help="images (default: 48)")
    show.add_argument("--source", help="show only this source folder's images, or this split's")

    compact = add("compact", _compact, "free the space of records that nothing needs")
    compact.add_argument("--dry-run", action="store_true", help="only say what would be removed")
    compact.add_argument("--yes", action="store_true", help="do not ask first, at a terminal")
    compact.add_argument(
        "--forget",
        action="append",
        default=[],
        metavar="SOURCE",
        help=f"also remove this folder's images, or those that were {compaction.IN_MEMORY}",
    )
    compact.add_argument(
        "--forget-missing", action="store_true", help="give up the cache's files that are missing"
    )


def _build(options: argparse.Namespace) -> int:
    settings = Settings.chosen(options.size, options.codec, options.quality)
    path = location_of(options.cache)
    folder.exists(path)  # A wrong destination should not have to wait for a long scan.
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lambda message, *_, **__: print(message, file=sys.stderr)
        build_listed(originals.scan(options.source), path, settings, options.strict, True)
    return 0


def _info(options: argparse.Namespace) -> int:
    print(inspection.describe(location_of(options.cache), options.classes))
    return 0


def _compact(options: argparse.Namespace) -> int:
    def agrees(lines: list[str]) -> bool:
        if not lines:
            print("There is nothing to remove.")
            return False
        print(f"This {'would' if options.dry_run else 'will'} remove:", *lines, sep="\n  ")
        if options.dry_run or options.yes or not sys.stdin.isatty():
            return not options.dry_run
        return input("Go on? [y/N] ").strip().lower() in ("y", "yes")

    path = location_of(options.cache)
    if freed := compaction.compact(path, options.forget, options.forget_missing, agrees):
        print(f"Freed {freed / 1e6:,.1f} MB.")
    return 0


def _verify(options: argparse.Namespace) -> int:
    sound, errors = inspection.verify(location_of(options.cache))
    for error in errors:
        print(f"fastload: {error}", file=sys.stderr)
    print(f"{sound:,} records are sound, and {len(errors):,} files are damaged.")
    return 1 if errors else 0


def _show(options: argparse.Namespace) -> int:
    if not 0 < options.count <= 2000:
        raise ValueError(f"--count {options.count} is not valid. Use a number from 1 to 2000.")
    sheet = inspection.contact_sheet(location_of(options.cache), options.count, options.source)
    sheet.save(options.out, "PNG")
    print(f"Wrote {options.out}")
    return 0
