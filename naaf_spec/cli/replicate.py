"""Test whether the paper's Flickr30K result reproduces.

It prints the expected disk space, memory and time, runs the row NAAF of params.yaml for each seed,
and compares it with the published single model. It resumes, and `dvc repro` reuses its runs.
"""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

from naaf_spec.cli._pipeline import run_command
from naaf_spec.cli._shared import add_device
lazy from naaf_spec.pipeline import clone, replication
lazy from naaf_spec.runtime.device import select_device


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--features",
        type=Path,
        metavar="DIRECTORY",
        help="f30k_precomp, or a directory that contains it (default: copies.flickr30k)",
    )
    parser.add_argument(
        "--glove",
        type=Path,
        metavar="PATH",
        help="glove.840B.300d.zip, its text file, or their directory (default: copies.glove)",
    )
    parser.add_argument(
        "--seeds",
        type=int,
        nargs="+",
        metavar="N",
        help="train one run for each seed (default: the seeds of flickr30k in params.yaml)",
    )
    parser.add_argument(
        "--estimate",
        action="store_true",
        help="print the expected disk space, memory and time, and stop",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    if clone.is_installed_copy():
        return clone.run_in_clone(["replicate", *_format_options(args)])
    device = select_device(args.device)
    plan = replication.read_plan(args.features, args.glove, args.seeds)
    estimate = replication.prepare_replication(plan, device, run_command)
    if args.estimate:
        print(json.dumps(estimate.as_json()) if args.json else estimate)
        return 0
    print(estimate, file=sys.stderr)
    with redirect_stdout(sys.stderr):  # Each seed's metrics are progress here.
        comparison = replication.run_replication(plan, device, run_command)
    print(json.dumps(comparison.as_json()) if args.json else comparison)
    return 0


def _format_options(args: argparse.Namespace) -> list[str]:
    values = {name: getattr(args, name) for name in ("features", "glove", "device")}
    options = [f"--{name}={value}" for name, value in values.items() if value]
    options += [f"--{name}" for name in ("estimate", "json") if getattr(args, name)]
    return [*options, "--seeds", *map(str, args.seeds)] if args.seeds else options
