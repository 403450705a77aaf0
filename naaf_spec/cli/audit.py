"""Rank captions by the probability that they mismatch their photos, and name the suspect words.

With --out, the same command resumes an interrupted audit, and later handles only the photos and
captions that have changed.
"""

import argparse
import json
import logging
from pathlib import Path

from naaf_spec.audit.results import DEFAULT_THRESHOLD, Audit
from naaf_spec.cli._shared import add_device
lazy from naaf_spec.audit.auditing import audit_captions
lazy from naaf_spec.data.names import format_file_name

PRINTED_CAPTION_COUNT = 10

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "photos",
        nargs="+",
        type=Path,
        metavar="PHOTOS",
        help="a photo directory, or Parquet files with photos",
    )
    parser.add_argument(
        "--captions",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="a token file, or a CSV, JSON or Parquet file; may be repeated "
        "(default: metadata files or sidecars among the photos)",
    )
    parser.add_argument(
        "--run", help="a run or an index (default: SigLIP with word boundaries, with no training)"
    )
    parser.add_argument(
        "--index", type=Path, help="an index of PHOTOS to use with its model; it is not changed"
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIRECTORY",
        help="where to write a page, CSV and JSON, and the work that the next audit reuses",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        default=DEFAULT_THRESHOLD,
        metavar="P",
        help="the probability from which a caption is flagged (default: %(default)s)",
    )
    parser.add_argument(
        "--mismatch-rate",
        type=float,
        metavar="P",
        help="the fraction of captions that you expect to be false (default: the model's, 0.5)",
    )
    parser.add_argument(
        "--json", action="store_true", help="print every caption as JSON, most suspect first"
    )
    parser.add_argument(
        "--replace-stale",
        action="store_true",
        help="if the index in DIRECTORY is damaged, or is of another run or other photos, rename "
        "it aside and build a new one",
    )
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    if not args.out:
        log.info(
            "Nothing is stored. With --out DIRECTORY, an audit writes a report and can resume."
        )
    try:
        audit = audit_captions(
            args.photos,
            args.captions,
            run=args.run,
            index=args.index,
            out=args.out,
            threshold=args.threshold,
            mismatch_rate=args.mismatch_rate,
            replace_stale=args.replace_stale,
            device=args.device,
        )
    except KeyboardInterrupt:
        if args.out:
            raise
        log.error("naaf: interrupted.")  # The usual message says that finished work is saved.
        return 130
    print(json.dumps(audit.as_json()) if args.json else _format_summary(audit))
    return 0


def _format_summary(audit: Audit) -> str:
    lines, flagged = [audit.summary], audit.flagged
    for caption in flagged[:PRINTED_CAPTION_COUNT]:
        text = caption.caption
        if word := caption.suspect_word:
            text = f"{text[: word.start]}[{word.text}]{text[word.start + len(word.text) :]}"
        lines.append(format_file_name(f"{caption.probability:5.2f}  {caption.file}  {text}"))
    if (omitted_count := len(flagged) - PRINTED_CAPTION_COUNT) > 0:
        lines.append(f"... and {omitted_count:,} more. --json and --out list every caption.")
    return "\n".join(lines)
