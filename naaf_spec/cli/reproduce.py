"""Run selected rows of params.yaml, and rebuild the tables.

It makes only the features and runs that those rows need. A later `dvc repro` reuses them.
"""

import argparse

from naaf_spec.cli._pipeline import add_only_option, run_command
lazy from naaf_spec.pipeline import clone
lazy from naaf_spec.pipeline.plan import ExperimentPlan
lazy from naaf_spec.pipeline.report import write_report
lazy from naaf_spec.pipeline.stages import reproduce_rows


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("keys", nargs="+", metavar="ROW", help="a key of `experiments`")
    parser.add_argument(
        "--dataset", help="a key of `datasets` (default: the one that params.yaml selects)"
    )
    add_only_option(parser)


def run(args: argparse.Namespace) -> int:
    if clone.is_installed_copy():
        options = ["--dataset", args.dataset] if args.dataset else []
        options += [f"--only={name}" for name in args.only]
        return clone.run_in_clone(["reproduce", *args.keys, *options])
    plan = ExperimentPlan.read(args.dataset)
    reproduce_rows(plan, args.keys, run_command, args.only)
    print(write_report(plan).with_suffix(".md"))
    return 0
