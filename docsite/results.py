"""Tables generated from the committed result files, so that no page contains a typed result."""

import csv
import re
from pathlib import Path

from mkdocs.exceptions import PluginError

from docsite import ROOT
from docsite.markdown import format_table, join_paragraphs

type Record = dict[str, str]

PUBLISHED_FILE = "naaf_spec/pipeline/published.csv"
METRIC_HEADINGS = {
    f"{direction}_r{k}": f"{direction} R@{k}" for direction in ("i2t", "t2i") for k in (1, 5, 10)
} | {"rsum": "rSum", "map": "mAP"}


def render_rows(dataset: str, *names: str) -> str:
    """Tabulate the rows of `results/DATASET/tables.csv` that have the given `names`."""
    path = Path("results", dataset, "tables.csv")
    rows, notes = [], []
    for name in names:
        for record in read_records(path, row=name):
            is_run = bool(record["rsum"])
            metrics = [_format_decimal(record[key]) for key in ("i2t_r1", "t2i_r1", "rsum")]
            if record["rsum_sd"]:
                metrics[-1] += f" ± {_format_decimal(record['rsum_sd'])}"
            cells = [*metrics, record["seeds"]] if is_run else ["not run", "", "", ""]
            rows.append([name, record["dataset"], *cells])
            if is_run and record["note"]:
                notes.append(f"- {name}: {record['note']}.")
    header = ["row", "test set", "i2t R@1", "t2i R@1", "rSum ± SD", "seeds"]
    return join_paragraphs([format_table(header, rows), "\n".join(notes)])


def render_table(dataset: str, title: str) -> str:
    """Return the table of `results/DATASET/tables.md` whose heading is or ends in `title`."""
    _, *parts = re.split(
        r"(?m)^### (.*)$", (ROOT / "results" / dataset / "tables.md").read_text("utf-8")
    )
    for heading, body in zip(parts[::2], parts[1::2], strict=True):
        if f": {heading}".endswith(f": {title}"):
            return body.strip()
    raise PluginError(f"results/{dataset}/tables.md has no table {title!r}. It has: {parts[::2]}.")


def render_published(dataset: str, *tables: str) -> str:
    """Tabulate the published results on `dataset`: those of the given `tables`, or all."""
    records = [
        record
        for record in read_records(Path(PUBLISHED_FILE), dataset=dataset)
        if not tables or record["table"] in tables
    ]
    headings = {"row": "method", "source": "source", "ensemble": "models"} | METRIC_HEADINGS
    columns = [column for column in headings if any(record[column] for record in records)]
    rows = ([record[column] for column in columns] for record in records)
    notes = (f"- {r['row']} ({r['source']}): {r['note']}." for r in records if r["note"])
    table = format_table([headings[column] for column in columns], rows)
    return join_paragraphs([table, "\n".join(notes)])


def read_records(path: Path, **values: str) -> list[Record]:
    """Return the records of the CSV file `path`, relative to the root, with the given `values`."""
    with (ROOT / path).open(encoding="utf-8", newline="") as file:
        records = [record for record in csv.DictReader(file) if values.items() <= record.items()]
    if not records:
        raise PluginError(f"{path} has no record with {values}.")
    return records


def _format_decimal(value: str) -> str:
    return f"{float(value):.1f}" if value else ""
