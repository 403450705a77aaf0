"""Draw what each word adds to a photo's score, and which words count against it.

Each word has three terms, and the score is the mean of their sums, plus any terms of the pair as a
whole.
"""

import argparse
import json
from pathlib import Path

from naaf_spec.cli._query import add_inference_settings, add_query_arguments, read_query
from naaf_spec.errors import NaafError
lazy from naaf_spec.data.names import format_file_name
lazy from naaf_spec.search.evidence import Explanation
lazy from naaf_spec.search.figure import check_format, draw
lazy from naaf_spec.search.index import Index, open_run_or_index


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run, or an index")
    parser.add_argument("photo", type=Path, metavar="PHOTO", help="a file, or a name in the index")
    add_query_arguments(parser)
    parser.add_argument("--out", type=Path, metavar="FILE.png", help="the figure: PNG, PDF or SVG")
    add_inference_settings(parser)
    parser.add_argument("--json", action="store_true", help="print the terms and attention as JSON")


def run(args: argparse.Namespace) -> None:
    if args.out:
        check_format(args.out)
    matcher = open_run_or_index(args.run, dict(args.set))
    if args.out and args.out.exists():
        path = args.photo
        if isinstance(matcher, Index) and (name := matcher.find_name(args.photo)):
            path = matcher.get_path(name)
        if path and path.exists() and args.out.samefile(path):
            raise NaafError(f"{args.out} is the photo itself. Choose another --out.")
    explanation = matcher.explain(
        args.photo, read_query(args, matcher.model), picture=bool(args.out)
    )
    if args.out:
        draw(explanation, args.out)
    print(json.dumps(explanation.as_json()) if args.json else _format_table(explanation))


def _format_table(explanation: Explanation) -> str:
    names = [format_file_name(word.text) for word in explanation.words]
    name_width = max(map(len, names))
    headings = "best", "negative", "feature", "relevance", "sum"
    lines = [" " * name_width + "".join(f"{heading:>10}" for heading in headings)]
    for name, word in zip(names, explanation.words, strict=True):
        values = word.similarity, word.negative, word.feature, word.relevance, word.total
        notes = "  against" * word.against + "  not in the vocabulary" * (not word.known)
        notes += "  neutral" * (word.status == "neutral")
        lines.append(name.ljust(name_width) + "".join(f"{x:10.3f}" for x in values) + notes)
    lines += [f"{x:+.3f} for the {name}" for name, x in explanation.others.items()]
    return "\n".join(
        [*lines, f"score {explanation.score:.3f}, boundary {explanation.boundary:.3f}"]
    )
