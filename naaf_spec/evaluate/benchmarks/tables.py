"""The titles, headings and notes of the metrics in a benchmark's report."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from naaf_spec.evaluate.metrics import DIRECTIONS
from naaf_spec.evaluate.summary import compute_sd


class MetricGroup(NamedTuple):
    """One key of a report's `metrics`, which is shown as one table."""

    title: str
    note: str


_CONTROL_NOTE = "With an unrelated photo, any excess over chance comes from the text alone."
GROUPS: Mapping[str, Mapping[str, MetricGroup]] = {
    "sugarcrepe": {
        "score": MetricGroup(
            "SugarCrepe, judged by the score",
            "Each value is the percentage of pairs in which the true caption scores strictly "
            f"higher than its hard negative, without the hubness correction. {_CONTROL_NOTE}",
        ),
        "log_odds": MetricGroup(
            "SugarCrepe, judged by the log-odds of a mismatch",
            "Each value is the percentage of pairs in which the true caption has strictly the "
            f"lower log-odds. {_CONTROL_NOTE}",
        ),
        "one_word": MetricGroup(
            "SugarCrepe's replace-object pairs that differ in one word",
            "Located is the percentage of false captions whose replaced word has strictly the "
            "highest log-odds. The AUC separates false from true captions across photos, by their "
            f"log-odds or, for a model without them, by the negated score. {_CONTROL_NOTE}",
        ),
    },
    "eccv-caption": {
        "eccv": MetricGroup("ECCV Caption", "The positives are those of Chun et al. 2022."),
        "cxc": MetricGroup("CxC", "The positives are those of Parekh et al. 2021."),
        "coco": MetricGroup("COCO 5K", "A caption's only positive is its own photo."),
    },
}
LINE_HEADINGS = {"own": "own photo", "unrelated": "unrelated photo", **DIRECTIONS}
_METRIC_HEADINGS = {"map_at_r": "mAP@R", "r_precision": "R-precision", "auc": "AUC"} | {
    f"r{k}": f"R@{k}" for k in (1, 5, 10)
}


def get_metric_heading(metric: str) -> str:
    return _METRIC_HEADINGS.get(metric, metric.replace("_", " "))


def get_decimal_count(metric: str) -> int:
    return 3 if metric.startswith("auc") else 1


def format_metric_values(values: Sequence[float], metric: str) -> str:
    """Format the mean of `values` over seeds, with their SD if there are several."""
    numbers = [statistics.fmean(values), compute_sd(values)] if values else []
    return " ± ".join(f"{x:.{get_decimal_count(metric)}f}" for x in numbers if x is not None)


def describe_size(report: Mapping[str, Any], group: str) -> str:
    """Describe the items behind the metrics of `group`."""
    if group == "one_word":
        return f"{report['one_word_pairs']:,} pairs"
    items = "pairs" if "pairs" in report else "captions"
    return f"{report['images']:,} photos and {report[items]:,} {items}"
