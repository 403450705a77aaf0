"""Arguments that several commands take."""

import argparse
from pathlib import Path


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: CUDA if available)")


def parse_assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form KEY=VALUE")
    return key.strip(), value.strip()


def add_settings(parser: argparse.ArgumentParser, help_text: str) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=parse_assignment,
        metavar="KEY=VALUE",
        help=help_text,
    )


def add_extraction_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, type=Path, metavar="DATA", help="output directory")
    parser.add_argument(
        "--backbone",
        metavar="NAME",
        help="a model on Hugging Face or in a directory (default: facebook/dinov2-small); "
        "google/owlvit-base-patch32 is a detector",
    )
    parser.add_argument(
        "--precision",
        choices=["float32", "bfloat16", "int16"],
        help="the backbone's precision (default: float32); bfloat16 is faster where "
        "supported, and int16 on an x86 CPU",
    )
    parser.add_argument(
        "--replace-stale",
        action="store_true",
        help="rename DATA aside and start again if it is damaged or has other inputs",
    )
    add_device(parser)
