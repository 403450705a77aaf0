"""Write the files of `results/DATASET` that are derived from its results."""

from collections.abc import Iterator
from pathlib import Path

from naaf_spec.evaluate.markup import format_csv, format_latex, format_markdown
from naaf_spec.pipeline.benchmark_tables import build_benchmark_tables, iter_benchmark_records
from naaf_spec.pipeline.plan import ExperimentPlan
from naaf_spec.pipeline.published import describe_stand_in
from naaf_spec.pipeline.results import METRIC_NAMES, Row, read_benchmark_rows, read_rows
from naaf_spec.pipeline.tables import build_tables
from naaf_spec.pipeline.verdicts import compare_rows, list_baseline_pairs
from naaf_spec.runtime import files
lazy from naaf_spec.pipeline.plots import write_plots

SUMMARY_METRICS = ("rsum", "i2t_r1", "t2i_r1")
"""The metrics in `comparisons.csv` and in `dvc metrics show`."""
CURVE_COLUMNS = ("dev_rsum", "loss")


def write_report(plan: ExperimentPlan) -> Path:
    """Write the tables, metrics and plots of `plan`, and return the path of `tables.csv`."""
    rows, directory = read_rows(plan), plan.results_directory
    rows_by_protocol = {
        protocol: [row for row in rows if row.test == protocol]
        for protocol in plan.get_keys_by_protocol()
    }
    tables = [table for item in rows_by_protocol.items() for table in build_tables(plan, *item)]
    label, benchmark_rows = plan.dataset.title or plan.name, []
    label += f" ({plan.dataset.note})" if plan.dataset.note else ""
    for benchmark in plan.dataset.benchmarks:
        benchmark_rows += (new_rows := read_benchmark_rows(plan, benchmark))
        tables += build_benchmark_tables(benchmark, new_rows, label)
    contents = {
        "tables.csv": format_csv(_iter_table_records(plan, rows)),
        "tables.md": "\n".join(map(format_markdown, tables)),
        "tables.tex": "\n".join(map(format_latex, tables)),
        "benchmarks.csv": format_csv(iter_benchmark_records(benchmark_rows)),
        "comparisons.csv": format_csv(_iter_comparison_records(rows_by_protocol)),
        "curves.csv": format_csv(_iter_curve_records(plan, rows)),
    }
    for name, content in contents.items():
        files.write_text(directory / name, content)
    rsums = {
        protocol: {row.key: _round_mean(row, "rsum") for row in protocol_rows if row.results}
        for protocol, protocol_rows in rows_by_protocol.items()
    }
    files.write_json(directory / "rsum.json", rsums)
    _write_metrics(plan, rows)
    write_plots(plan, rows)
    return directory / "tables.csv"


def _iter_table_records(plan: ExperimentPlan, rows: list[Row]) -> Iterator[list[str]]:
    """Yield the header of `published.csv` with two more columns, and a record for each row."""
    label_columns = ["source", "table", "dataset", "row", "ensemble"]
    yield [*label_columns, *METRIC_NAMES, "note", "seeds", "rsum_sd"]
    for row in rows:
        experiment, stand_in = row.experiment, describe_stand_in(row)
        notes = [row.note, plan.dataset.note, stand_in and f"stand-in data ({stand_in})"]
        yield [
            *("ours", experiment.table, row.test, row.name, str(len(experiment.members))),
            *(_format_number(row.get_mean(metric), ".2f") for metric in METRIC_NAMES),
            "; ".join(filter(None, notes)),
            str(len(row.results)),
            _format_number(row.get_sd("rsum"), ".2f"),
        ]


def _iter_comparison_records(rows_by_protocol: dict[str, list[Row]]) -> Iterator[list[str]]:
    label_columns = ["dataset", "row", "baseline", "metric"]
    test_columns = ["estimate", "low", "high", "p_value", "verdict", "evidence"]
    yield [*label_columns, *test_columns, "row_name", "baseline_name"]
    for protocol, rows in rows_by_protocol.items():
        for row, baseline in list_baseline_pairs(rows):
            for metric in SUMMARY_METRICS:
                comparison = compare_rows(row, baseline, metric)
                test = comparison.difference
                yield [
                    *(protocol, row.key, baseline.key, metric, f"{comparison.estimate:z.2f}"),
                    _format_number(test.low if test else None, "z.2f"),
                    _format_number(test.high if test else None, "z.2f"),
                    _format_number(test.p_value if test else None, ".4f"),
                    *(comparison.verdict, comparison.evidence, row.label, baseline.label),
                ]


def _iter_curve_records(plan: ExperimentPlan, rows: list[Row]) -> Iterator[list[str]]:
    """Yield a record for each epoch of each run, which `dvc plots` overlays."""
    yield ["table", "row", "seed", "epoch", *CURVE_COLUMNS]
    for row in {row.key: row for row in rows if row.results}.values():
        title = plan.params.titles.get(row.experiment.table, row.experiment.table)
        title = f"{plan.get_protocol_title(row.test)}: {title}"
        for result in row.results:
            columns = (result.log.get(name, []) for name in CURVE_COLUMNS)
            for epoch, values in enumerate(zip(*columns, strict=True), start=1):
                cells = (_format_number(value, ".5g") for value in values)
                yield [title, row.label, str(result.seed), str(epoch), *cells]


def _write_metrics(plan: ExperimentPlan, rows: list[Row]) -> None:
    """Write one file for each row, because `dvc metrics show` prints one line for each file."""
    directory = plan.results_directory / "metrics"
    directory.mkdir(exist_ok=True)
    obsolete_paths = set(directory.glob("*.json"))
    for row in rows:
        if row.results:
            stem = f"{row.key}.{row.test}" if len(plan.get_protocols(row.key)) > 1 else row.key
            path = directory / f"{stem}.json"
            files.write_json(path, {name: _round_mean(row, name) for name in SUMMARY_METRICS})
            obsolete_paths.discard(path)
    for path in obsolete_paths:
        path.unlink()


def _round_mean(row: Row, metric: str) -> float | None:
    return None if (mean := row.get_mean(metric)) is None else round(mean, 2)


def _format_number(value: float | None, format_spec: str) -> str:
    return "" if value is None else format(value, format_spec)
