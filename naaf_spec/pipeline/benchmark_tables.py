"""The tables of the outside benchmarks: our rows beside the published ones."""

import csv
import statistics
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from naaf_spec.evaluate.benchmarks import tables
from naaf_spec.evaluate.markup import Table
from naaf_spec.evaluate.summary import compute_sd
from naaf_spec.pipeline.results import NOT_RUN, Row
from naaf_spec.pipeline.tables import describe_training_data, group_notes
from naaf_spec.runtime import files

PUBLISHED_PATH = Path(__file__).with_name("published_benchmarks.csv")


def build_benchmark_tables(benchmark: str, rows: list[Row], label: str) -> Iterator[Table]:
    """Build a table for each group of metrics that a row has, and always for the first group."""
    for index, (group, description) in enumerate(tables.GROUPS[benchmark].items()):
        if group_rows := [row for row in rows if not index or _collect_values(row, group)]:
            title = f"{label}: {description.title}"
            yield _build_table(title, description.note, group, group_rows)


def iter_benchmark_records(rows: list[Row]) -> Iterator[list[str]]:
    """Yield the header of `benchmarks.csv`, and a record for each metric of each row."""
    yield ["benchmark", "row", "group", "line", "metric", "mean", "sd", "seeds", "note"]
    for row in rows:
        if not row.results:
            yield [row.test, row.name, *[""] * 5, "0", row.note]
        for group in tables.GROUPS[row.test]:
            for line, metrics in _collect_values(row, group).items():
                for metric, values in metrics.items():
                    numbers = statistics.fmean(values), compute_sd(values)
                    decimal_count = tables.get_decimal_count(metric) + 1
                    cells = ("" if x is None else f"{x:.{decimal_count}f}" for x in numbers)
                    labels = row.test, row.name, group, line, metric
                    yield [*labels, *cells, str(len(values)), row.note]


def _build_table(title: str, note: str, group: str, rows: list[Row]) -> Table:
    values_by_row = [_collect_values(row, group) for row in rows]
    published_by_row = [_find_published_records(row, group) for row in rows]
    names = [x for lines in values_by_row for values in lines.values() for x in values]
    names += [record["metric"] for records in published_by_row for record in records]
    metrics = list(dict.fromkeys(names)) or ["result"]
    body = []
    for row, values_by_line, records in zip(rows, values_by_row, published_by_row, strict=True):
        lines = []
        published = {record["metric"]: float(record["value"]) for record in records}
        if records:
            cells = [
                tables.format_metric_values([published[x]] if x in published else [], x)
                for x in metrics
            ]
            lines.append([f"published ({records[0]['source']})", *cells, ""])
        for line, values in values_by_line.items():
            cells = [
                tables.format_metric_values(values.get(metric, []), metric) for metric in metrics
            ]
            lines.append([tables.LINE_HEADINGS[line], *cells, str(len(row.results))])
            size = row.results[0].report.get("pairs")
            if records and (line, str(size)) == (records[0]["line"], records[0]["pairs"]):
                differences = {x: statistics.fmean(values[x]) - y for x, y in published.items()}
                cells = [f"{differences[x]:+z.1f}" if x in published else "" for x in metrics]
                lines.append(["difference", *cells, ""])
        if not values_by_line:
            lines.append(["ours", NOT_RUN, *[""] * len(metrics)])
        body += [["" if index else row.name, *line] for index, line in enumerate(lines)]

    measured_rows = [row for row in rows if row.results]
    sizes = {x.name: tables.describe_size(x.results[0].report, group) for x in measured_rows}
    notes = [note, *group_notes("Test set", sizes), *describe_training_data(measured_rows)]
    notes += [f"{row.name}: {row.note}." for row in rows if row.note not in ("", NOT_RUN)]
    header = ["row", "", *map(tables.get_metric_heading, metrics), "seeds"]
    return Table(title, header, body, notes, label_count=2)


def _collect_values(row: Row, group: str) -> dict[str, dict[str, list[float]]]:
    """Return the value for each seed of `row`, by line and metric."""
    values: dict[str, dict[str, list[float]]] = {}
    for result in row.results:
        for line, metrics in result.report["metrics"].get(group, {}).items():
            for metric, value in metrics.items():
                values.setdefault(line, {}).setdefault(metric, []).append(value)
    return values


def _find_published_records(row: Row, group: str) -> list[dict[str, str]]:
    key = row.test, row.experiment.published or row.name, group
    return [x for x in _read_published_records() if (x["benchmark"], x["row"], x["group"]) == key]


@cache
def _read_published_records() -> list[dict[str, str]]:
    return list(csv.DictReader(files.read_text(PUBLISHED_PATH).splitlines()))
