"""Run the commands that the pipeline builds, in this process."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from naaf_spec.cli import build_parser
from naaf_spec.errors import NaafError
lazy from naaf_spec.pipeline.commands import format_command
lazy from naaf_spec.runtime.cache import CACHE_VARIABLE

DEFAULT_CACHE_DIRECTORY = Path("data", ".cache")


def add_only_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="NAME",
        help="evaluate only this protocol or benchmark; may be repeated (default: all)",
    )


def run_command(command: list[str]) -> None:
    """Run `command` as if it had `--replace-stale`, so that a changed input is no error."""
    print(f"> {format_command(command)}", file=sys.stderr)
    args = build_parser().parse_args(command)
    args.replace_stale = True
    with _use_default_cache():
        if args.command(args):
            raise NaafError(f"`{format_command(command)}` failed.")


@contextmanager
def _use_default_cache() -> Iterator[None]:
    """Let all rows share the outputs of frozen networks, unless the user has set the variable."""
    is_unset = CACHE_VARIABLE not in os.environ
    os.environ.setdefault(CACHE_VARIABLE, str(DEFAULT_CACHE_DIRECTORY))
    try:
        yield
    finally:
        if is_unset:
            del os.environ[CACHE_VARIABLE]
