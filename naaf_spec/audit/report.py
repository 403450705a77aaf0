"""The files of an audit: every caption as JSON and CSV, and a static page of the most suspect."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

lazy import jinja2

from naaf_spec.audit.results import Audit, AuditedCaption, AuditedWord
from naaf_spec.data.layout import SKIPPED_ITEMS_FILE
from naaf_spec.data.names import format_file_name
from naaf_spec.evaluate.markup import format_csv
from naaf_spec.evaluate.thumbnails import encode_thumbnail
from naaf_spec.extract.skipped import write_skipped_items
from naaf_spec.runtime import files

JSON_FILE, CSV_FILE, PAGE_FILE = REPORT_FILES = "audit.json", "audit.csv", "index.html"
TEMPLATE_PATH = Path(__file__).with_name("report.html")
MAX_PAGE_CAPTIONS = 300
MAX_PAGE_SKIPPED_ITEMS = 20
"""The number of skipped items that the page lists for each reason."""
THUMBNAIL_SIZE = 400


class Segment(NamedTuple):
    """A word of a caption, or the characters between two words."""

    text: str
    word: AuditedWord | None


def write_report(audit: Audit, directory: Path, photo_directory: Path) -> None:
    """Replace the report in `directory`, which the caller has locked."""
    files.write_json(directory / JSON_FILE, audit.as_json())
    files.write_text(directory / CSV_FILE, format_csv(_iter_csv_rows(audit)))
    write_skipped_items(directory, audit.skipped)
    template = jinja2.Template(
        files.read_text(TEMPLATE_PATH),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = template.render(
        audit=audit,
        captions=audit.captions[:MAX_PAGE_CAPTIONS],
        max_skipped_items=MAX_PAGE_SKIPPED_ITEMS,
        csv_file=CSV_FILE,
        json_file=JSON_FILE,
        skipped_file=SKIPPED_ITEMS_FILE,
        get_thumbnail=functools.cache(
            lambda name: encode_thumbnail(photo_directory / name, THUMBNAIL_SIZE)
        ),
        format_file_name=format_file_name,
        iter_segments=iter_segments,
    )
    files.write_text(directory / PAGE_FILE, page)


def iter_segments(caption: AuditedCaption) -> Iterator[Segment]:
    """Yield the parts of the caption's text in order."""
    position = 0
    for word in caption.words:
        yield Segment(caption.caption[position : word.start], None)
        yield Segment(word.text, word)
        position = word.start + len(word.text)
    yield Segment(caption.caption[position:], None)


def _iter_csv_rows(audit: Audit) -> Iterator[list[str]]:
    yield [
        *("file", "caption", "probability", "flagged"),
        *("suspect_word", "suspect_word_probability", "word_probabilities", "source"),
    ]
    for caption in audit.captions:
        suspect = caption.suspect_word or AuditedWord("", None, 0)
        yield [
            format_file_name(caption.file),
            caption.caption,
            _format_probability(caption.probability),
            str(int(caption.probability >= audit.threshold)),
            suspect.text,
            _format_probability(suspect.probability),
            " ".join(f"{x.text}:{_format_probability(x.probability)}" for x in caption.words),
            format_file_name(caption.location),
        ]


def _format_probability(probability: float | None) -> str:
    return "" if probability is None else f"{probability:.4f}"
