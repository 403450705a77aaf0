"""Whether a published figure, which is one run, could be another seed of one of our rows."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

lazy from scipy import stats
lazy from tabulate import tabulate

from naaf_spec.errors import NaafError
from naaf_spec.evaluate.metrics import HEADINGS, RECALL_NAMES
from naaf_spec.evaluate.significance import CONFIDENCE_LEVEL
from naaf_spec.evaluate.summary import format_mean_sd
from naaf_spec.pipeline.published import (
    PublishedRow,
    describe_stand_in,
    find_published_row,
    list_setting_differences,
    read_published_rows,
)
from naaf_spec.pipeline.results import Row
from naaf_spec.pipeline.verdicts import Verdict

MIN_SEED_COUNT = 3
"""The interval of two seeds is ± 15.6 standard deviations, which excludes almost nothing."""
MIN_SD = 0.1
"""The resolution of a published recall. Seeds that tie must not give an interval of width 0."""


def compute_prediction_interval(values: Sequence[float]) -> tuple[float, float]:
    """Return the 95% interval for one more draw from the normal distribution of `values`."""
    count, mean = len(values), statistics.fmean(values)
    quantile = float(stats.t.ppf((1 + CONFIDENCE_LEVEL) / 2, count - 1))
    margin = quantile * max(statistics.stdev(values), MIN_SD) * math.sqrt(1 + 1 / count)
    return mean - margin, mean + margin


@dataclass(frozen=True)
class MetricComparison:
    """One metric, in the paper and for each of our seeds."""

    published: float
    values: list[float]
    difference: float | None
    """Our mean minus `published`, or None on stand-in data."""
    interval: tuple[float, float] | None
    """The prediction interval, or None if no verdict is possible."""

    @property
    def verdict(self) -> Verdict:
        """The position of our result relative to the published one."""
        if self.interval is None:
            return "not tested"
        low, high = self.interval
        if low <= self.published <= high:
            return "within the spread"
        return "lower" if high < self.published else "higher"


@dataclass(frozen=True)
class PublishedComparison:
    """One of our rows beside the published row with the same number of models."""

    published: PublishedRow
    seeds: list[int]
    metrics: dict[str, MetricComparison]
    no_verdict_reasons: list[str]

    def as_json(self) -> dict[str, Any]:
        return {
            "verdict": self.metrics["rsum"].verdict,
            "no_verdict_reasons": self.no_verdict_reasons,
            "seeds": self.seeds,
            "metrics": {k: asdict(x) | {"verdict": x.verdict} for k, x in self.metrics.items()},
        }

    def __str__(self) -> str:
        lines = [
            [
                HEADINGS[name],
                f"{metric.published:.1f}",
                format_mean_sd(metric.values),
                "" if metric.difference is None else f"{metric.difference:+z.1f}",
                "{:.1f} to {:.1f}".format(*metric.interval) if metric.interval else "",
                metric.verdict,
            ]
            for name, metric in self.metrics.items()
        ]
        header = ["", "published", "ours", "difference", "95% prediction interval", "verdict"]
        alignments = ["left", *["right"] * 4, "left"]
        table = tabulate(lines, header, colalign=alignments, disable_numparse=True)
        return "\n\n".join([self._describe_sources(), table, self._describe_verdict()])

    def _describe_sources(self) -> str:
        published = self.published
        lines = [
            f"Published: {published.name}, {_describe_model_count(published)} "
            f"({published.source}, {published.table} table).",
            f"Ours: mean ± SD over the seeds {', '.join(map(str, self.seeds))}.",
        ]
        lines += [
            f"Not compared: rSum {row.metrics['rsum']:.1f} ({row.source}, {row.table} table), "
            f"which is {_describe_model_count(row)}."
            for row in read_published_rows()
            if (row.test, row.name) == (published.test, published.name) and row is not published
        ]
        return "\n".join(lines)

    def _describe_verdict(self) -> str:
        rsum = self.metrics["rsum"]
        if rsum.interval is None:
            return "\n".join(f"No verdict: {reason}." for reason in self.no_verdict_reasons)
        low, high = rsum.interval
        conclusions = {
            "within the spread": "the result reproduces, within the spread of seeds",
            "lower": "the result does not reproduce: our rSum is lower",
            "higher": "our rSum is higher than the published one",
        }
        return (
            "The published figure is one run, so it is tested against the interval in which one "
            f"more of our runs would fall.\nThese {len(self.seeds)} seeds cannot detect a "
            f"difference below {(high - low) / 2:.1f} rSum. More seeds narrow the interval.\n"
            f"Verdict: {conclusions[rsum.verdict]}."
        )


def compare_with_published(row: Row, dataset_note: str = "") -> PublishedComparison:
    """Compare rSum and the recalls of `row`. A `dataset_note`, such as "synthetic", bars a test."""
    if not (published := find_published_row(row.test, row.experiment)):
        raise NaafError(f"The row {row.name!r} has no published result for {row.test}.")
    if not row.results:
        raise NaafError(f"The row {row.name!r} has no current result ({row.note}).")
    reasons = []
    if stand_in := dataset_note or describe_stand_in(row):
        reasons.append(f"this is stand-in data ({stand_in})")
    if differences := list_setting_differences(row):
        reasons.append(f"settings differ from the paper's: {', '.join(differences)}")
    if len(row.results) < MIN_SEED_COUNT:
        reasons.append(f"it needs at least {MIN_SEED_COUNT} seeds, not {len(row.results)}")
    metrics = {}
    for name in (*RECALL_NAMES, "rsum"):
        values, published_value = row.get_values(name), published.metrics[name]
        difference = None if stand_in else statistics.fmean(values) - published_value
        interval = None if reasons else compute_prediction_interval(values)
        metrics[name] = MetricComparison(published_value, values, difference, interval)
    return PublishedComparison(published, [x.seed for x in row.results], metrics, reasons)


def _describe_model_count(row: PublishedRow) -> str:
    return "a single model" if row.ensemble_size == 1 else f"an ensemble of {row.ensemble_size}"
