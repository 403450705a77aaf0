"""Encode photos for searching.

The index stores a copy of the run. The same command resumes an interrupted index, and later handles
only the photos that were added, changed or removed.
"""

import argparse
import logging
from pathlib import Path

from naaf_spec.cli._shared import add_device
lazy from naaf_spec.data.names import format_file_name
lazy from naaf_spec.search.build import build_index

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, metavar="PHOTOS", help="a directory of photos, or a feature directory"
    )
    parser.add_argument(
        "--run",
        type=Path,
        help="the model and its extractor (default: SigLIP with word boundaries, with no training)",
    )
    parser.add_argument(
        "--out", required=True, type=Path, metavar="INDEX", help="the index directory"
    )
    parser.add_argument(
        "--split",
        action="append",
        default=[],
        metavar="NAME",
        help="a split of a feature directory; may be repeated (default: test)",
    )
    parser.add_argument(
        "--photos", type=Path, metavar="DIRECTORY", help="a feature directory's photos, for display"
    )
    parser.add_argument(
        "--captions",
        type=Path,
        metavar="FILE",
        help="captions to store for `naaf search --photo` (default: the split's captions)",
    )
    parser.add_argument(
        "--replace-stale",
        action="store_true",
        help="if INDEX is damaged, or is of another run or other photos, rename it to "
        "INDEX.stale-N and build a new one",
    )
    parser.add_argument(
        "--remove-offline",
        action="store_true",
        help="also remove the photos whose file or directory is unmounted or unreadable",
    )
    add_device(parser)


def run(args: argparse.Namespace) -> None:
    changes = build_index(
        args.source,
        args.run,
        args.out,
        splits=args.split,
        photos=args.photos,
        captions=args.captions,
        replace_stale=args.replace_stale,
        remove_offline=args.remove_offline,
        device=args.device,
    )
    offline_names = set(changes.offline)
    for name, message in changes.unreadable.items():
        if name not in offline_names:
            log.warning("Skipped. %s", format_file_name(message))
    if changes.offline:
        log.warning(
            "%d photos, such as %s, are offline or unreadable and stay in the index. "
            "--remove-offline removes them.",
            len(changes.offline),
            format_file_name(changes.offline[0]),
        )
    counts = changes.photos, changes.added, changes.changed, changes.removed, changes.encoded
    log.info("%s has %d photos: %d added, %d changed, %d removed; %d encoded.", args.out, *counts)
