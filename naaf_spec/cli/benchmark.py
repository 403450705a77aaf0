"""Evaluate a run on SugarCrepe, or on ECCV Caption and CxC, from the benchmark's own files.

Set NAAF_CACHE to a directory to keep the features of the photos for the next run.
"""

import argparse
import json
from pathlib import Path
from typing import Any

lazy from tabulate import tabulate

from naaf_spec.cli._shared import add_device, add_settings
from naaf_spec.evaluate.benchmarks import BENCHMARK_NAMES, run_benchmark
lazy from naaf_spec.evaluate.benchmarks import tables
lazy from naaf_spec.runtime import files


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=BENCHMARK_NAMES, help="the benchmark")
    parser.add_argument("run", metavar="RUN", help="a run directory")
    parser.add_argument(
        "--annotations",
        required=True,
        type=Path,
        metavar="PATH",
        help="the directory of the benchmark's JSON files, or one part of SugarCrepe",
    )
    parser.add_argument(
        "--photos",
        required=True,
        type=Path,
        metavar="DIRECTORY",
        help="COCO's photos, at any depth, or a feature directory with a split that has them all",
    )
    parser.add_argument(
        "--captions",
        type=Path,
        metavar="PATH",
        help="for eccv-caption: dataset_coco.json, a caption file of COCO, or a directory with "
        "them (default: --photos)",
    )
    add_settings(parser, "change an inference setting")
    parser.add_argument(
        "--report",
        type=Path,
        metavar="FILE.json",
        help="save the metrics with the settings, versions and hardware",
    )
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    add_device(parser)


def run(args: argparse.Namespace) -> None:
    report = run_benchmark(
        args.name,
        args.run,
        args.annotations,
        args.photos,
        captions=args.captions,
        settings=dict(args.set),
        device=args.device,
    )
    print(json.dumps(report["metrics"]) if args.json else _format_report(report))
    if args.report:
        files.write_json(args.report, report)


def _format_report(report: dict[str, Any]) -> str:
    sections = []
    for group, lines in report["metrics"].items():
        title = tables.GROUPS[report["benchmark"]][group].title
        rows = [
            [
                tables.get_metric_heading(metric),
                *(tables.format_metric_values([x[metric]], metric) for x in lines.values()),
            ]
            for metric in next(iter(lines.values()))
        ]
        header = ["", *(tables.LINE_HEADINGS[line] for line in lines)]
        alignments = ["left", *["right"] * len(lines)]
        table = tabulate(rows, header, "plain", colalign=alignments, disable_numparse=True)
        sections.append(f"{title}: {tables.describe_size(report, group)}\n{table}")
    return "\n\n".join(sections)
