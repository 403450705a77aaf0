"""Convert photos and their captions to a feature directory.

Running the same command again resumes an interrupted extraction, and retries unreadable photos.
"""

import argparse
from pathlib import Path

from naaf_spec.cli._shared import add_extraction_options, parse_assignment
lazy from naaf_spec.extract.extraction import extract_features


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "photos",
        nargs="+",
        type=Path,
        metavar="PHOTOS",
        help="a photo directory, Parquet files with photos, or bottom-up attention TSV files",
    )
    parser.add_argument(
        "--captions",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="a token file, or a CSV, JSON or Parquet file; may be repeated, and files named "
        "train, val and test are splits "
        "(default: metadata files or sidecars among the photos)",
    )
    parser.add_argument(
        "--split",
        action="append",
        default=[],
        type=parse_assignment,
        metavar="NAME=LIST",
        help="a file that lists the photos of train, dev or test; may be repeated "
        "(default: the caption file's splits, or else seeded ones)",
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="seed of the splits that no input assigns"
    )
    add_extraction_options(parser)


def run(args: argparse.Namespace) -> None:
    extract_features(
        args.photos,
        args.out,
        captions=args.captions,
        splits=[(name, Path(path).expanduser()) for name, path in args.split],
        backbone=args.backbone,
        precision=args.precision,
        device=args.device,
        seed=args.seed,
        replace_stale=args.replace_stale,
    )
