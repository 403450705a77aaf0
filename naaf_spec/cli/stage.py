"""Run one step of dvc.yaml, as params.yaml defines it.

`dvc repro` calls this. The step prints each naaf command before it runs it.
"""

import argparse

from naaf_spec.cli._pipeline import add_only_option, run_command
lazy from naaf_spec.pipeline import clone, stages
lazy from naaf_spec.pipeline.commands import build_vocabulary_command
lazy from naaf_spec.pipeline.fetch import fetch_inputs
lazy from naaf_spec.pipeline.plan import ExperimentPlan
lazy from naaf_spec.pipeline.report import write_report

KEY_SECTIONS = {
    "fetch": None,
    "features": "features",
    "vocabulary": None,
    "train": "experiments",
    "evaluate": "experiments",
    "tables": None,
}
"""For each step, the section of params.yaml whose keys it takes as arguments."""


def configure(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(dest="stage", required=True, help="the step to run")
    for name, section in KEY_SECTIONS.items():
        subparser = subparsers.add_parser(name)
        subparser.add_argument("dataset", metavar="DATASET", help="a key of `datasets`")
        subparser.set_defaults(keys=[], only=[])
        if section:
            description = f"keys of `{section}` (default: all that the dataset can run)"
            subparser.add_argument("keys", nargs="*", metavar="KEY", help=description)
        if name == "evaluate":
            add_only_option(subparser)


def run(args: argparse.Namespace) -> int:
    if clone.is_installed_copy():
        options = [f"--only={name}" for name in args.only]
        return clone.run_in_clone(["stage", args.stage, args.dataset, *args.keys, *options])
    plan = ExperimentPlan.read(args.dataset)
    match args.stage:
        case "fetch":
            fetch_inputs(plan)
        case "features":
            stages.make_features(plan, args.keys, run_command)
        case "vocabulary":
            run_command(build_vocabulary_command(plan))
        case "train":
            stages.train_rows(plan, args.keys, run_command)
        case "evaluate":
            stages.evaluate_rows(plan, args.keys, run_command, args.only)
        case "tables":
            write_report(plan)
    return 0
