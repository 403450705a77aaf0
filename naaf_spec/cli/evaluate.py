"""Print the retrieval metrics of a run, an ensemble, or any model's scores or embeddings.

Each run scores with its best epoch and its own variant. An ensemble averages the scores.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

from naaf_spec.cli._protocol import add_protocol_arguments, get_protocol
from naaf_spec.cli._shared import add_device, add_settings
from naaf_spec.errors import NaafError
from naaf_spec.evaluate.metrics import DIRECTION_HEADINGS, DIRECTIONS
lazy from naaf_spec.evaluate import Evaluation, evaluate, evaluate_embeddings, evaluate_scores
lazy from naaf_spec.evaluate.error_report import check_report_paths, write_error_report
lazy from naaf_spec.evaluate.sources import evaluate_source
lazy from naaf_spec.evaluate.task import format_description
lazy from naaf_spec.runs.run import METADATA_FILE
lazy from naaf_spec.runtime.distributed import init_distributed

NEAR_MISS_SECTIONS = {
    "percent": (
        "The true caption beats its near miss (synthetic):",
        "{percent:.1f}% of {pairs:,} ({unrelated:.1f}% with an unrelated image)",
    ),
    "auc": (
        "AUC between near misses and true captions:",
        "{auc:.3f} ({auc_unrelated:.3f} with an unrelated image)",
    ),
    "located": (
        "The replaced word is the most suspect:",
        "{located:.1f}% ({located_unrelated:.1f}% with an unrelated image, "
        "{located_chance:.1f}% by chance)",
    ),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="*", metavar="RUN", help="a run directory; several are an ensemble"
    )
    parser.add_argument(
        "--from-scores",
        type=Path,
        metavar="FILE.npy",
        help="rank this images × captions score matrix instead of a run",
    )
    parser.add_argument(
        "--from-embeddings",
        type=Path,
        nargs=2,
        metavar=("IMAGES.npy", "TEXTS.npy"),
        help="rank these embeddings by cosine similarity instead of a run",
    )
    add_protocol_arguments(parser)
    add_settings(
        parser, "change an inference setting; 2:propagation=false changes the second run alone"
    )
    parser.add_argument(
        "--scores",
        type=_build_path_parser(".npy"),
        metavar="FILE.npy",
        help="save the images × captions scores",
    )
    parser.add_argument(
        "--report",
        type=_build_path_parser(".json"),
        metavar="FILE.json",
        help="save the metrics with the seeds, settings, versions and hardware",
    )
    parser.add_argument(
        "--errors",
        type=Path,
        metavar="DIRECTORY",
        help="save each query's rank and top hits as CSV, and a page of the worst queries",
    )
    parser.add_argument(
        "--photos", type=Path, metavar="DIRECTORY", help="with --errors: photos for the thumbnails"
    )
    parser.add_argument(
        "--baseline",
        metavar="RUN",
        help="with --errors: another run or score file, to show where each model is better",
    )
    parser.add_argument(
        "--near-misses",
        action="store_true",
        help="also report how often a caption outscores itself with one word replaced",
    )
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    add_device(parser)


def run(args: argparse.Namespace) -> None:
    _check_arguments(args)
    protocol = get_protocol(args)
    if args.from_scores:
        result = evaluate_scores(args.from_scores, **protocol)
    elif args.from_embeddings:
        result = evaluate_embeddings(*args.from_embeddings, **protocol)
    else:
        with init_distributed(args.device) as distributed:
            result = evaluate(
                args.runs,
                **protocol,
                settings=_split_settings_by_run(args.set, len(args.runs)),
                all_scores=bool(args.scores or args.errors),
                near_misses=args.near_misses,
                device=args.device,
                distributed=distributed,
            )
        if not distributed.is_main_process:
            return
    if args.scores:
        result.save_scores(args.scores)
    if args.report:
        result.save_report(args.report)
    if args.errors:
        baseline = None
        if args.baseline:
            baseline = evaluate_source(
                args.baseline, **protocol, all_scores=True, device=args.device
            )
        write_error_report(result, args.errors, baseline=baseline, photos=args.photos)
    near_misses = {key: value for key, value in result.about.items() if key == "near_misses"}
    print(json.dumps(result.metrics | near_misses) if args.json else _format_result(result))


def _check_arguments(args: argparse.Namespace) -> None:
    if sum(map(bool, (args.runs, args.from_scores, args.from_embeddings))) != 1:
        raise NaafError("Give exactly one of RUN, --from-scores and --from-embeddings.")
    for path in map(Path, args.runs):
        if path.is_file():
            raise NaafError(f"{path} is a file, not a run. For a score file, use --from-scores.")
        if not (path / METADATA_FILE).exists() and any(path.glob(f"*/{METADATA_FILE}")):
            raise NaafError(
                f"{path} is a directory of runs. Name one of them, or use `naaf compare`."
            )
    if not args.runs and (args.set or args.near_misses):
        raise NaafError("--set and --near-misses need a RUN: they have no effect on saved arrays.")
    if args.errors:
        check_report_paths(args.errors, args.photos)
    elif args.photos or args.baseline:
        raise NaafError("--photos and --baseline need --errors DIRECTORY.")


def _build_path_parser(suffix: str) -> Callable[[str], Path]:
    def parse_path(text: str) -> Path:
        if not text.lower().endswith(suffix):
            raise argparse.ArgumentTypeError(f"{text} does not end in {suffix}")
        return Path(text)

    return parse_path


def _split_settings_by_run(
    assignments: list[tuple[str, str]], run_count: int
) -> list[dict[str, str]]:
    settings: dict[str, dict[str, str]] = {str(index + 1): {} for index in range(run_count)}
    for target, value in assignments:
        run_number, _, key = target.rpartition(":")
        if run_number and run_number not in settings:
            raise NaafError(f"--set {target}: runs are numbered from 1 to {run_count}.")
        for number in [run_number] if run_number else settings:
            settings[number][key] = value
    return list(settings.values())


def _format_result(result: Evaluation) -> str:
    metrics = result.metrics
    lines = [
        format_description(result.about),
        " " * 13 + "".join(f"{heading:>7}" for heading in DIRECTION_HEADINGS.values()),
        *(
            name + "".join(f" {metrics[direction][key]:6.1f}" for key in DIRECTION_HEADINGS)
            for direction, name in DIRECTIONS.items()
        ),
        f"rSum {metrics['rsum']:.1f}, text-to-image mAP {metrics['map']:.1f}",
    ]
    if accuracy_by_kind := result.about.get("near_misses"):
        lines += _format_near_misses(accuracy_by_kind)
    return "\n".join(lines)


def _format_near_misses(accuracy_by_kind: dict[str, dict[str, float | None]]) -> list[str]:
    lines = []
    for key, (heading, template) in NEAR_MISS_SECTIONS.items():
        if key == "percent" or accuracy_by_kind["all"][key] is not None:
            lines.append(heading)
            for kind, accuracy in accuracy_by_kind.items():
                summary = template.format_map(accuracy) if accuracy["pairs"] else "no pairs"
                lines.append(f"  {kind:8}{summary}")
    return lines
