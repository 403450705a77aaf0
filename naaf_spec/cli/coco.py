"""Convert a copy of COCO to a feature directory with Karpathy's splits.

The test split must be whole. Train and dev are those of their photos that the copy has.
"""

import argparse
from pathlib import Path

from naaf_spec.cli._shared import add_extraction_options
lazy from naaf_spec.extract.coco import extract_coco


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("copy", type=Path, metavar="COCO", help="a directory with COCO's photos")
    parser.add_argument(
        "--karpathy", required=True, type=Path, metavar="FILE", help="dataset_coco.json"
    )
    parser.add_argument(
        "--exclude",
        action="append",
        default=[],
        type=Path,
        metavar="PATH",
        help="a benchmark's JSON files, whose photos are left out of train and dev",
    )
    add_extraction_options(parser)


def run(args: argparse.Namespace) -> None:
    extract_coco(
        args.copy,
        args.karpathy,
        args.out,
        excluded_paths=args.exclude,
        backbone=args.backbone,
        precision=args.precision,
        device=args.device,
        replace_stale=args.replace_stale,
    )
