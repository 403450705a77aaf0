"""Results that are quoted in a sentence, recomputed from the result files.

A quote is a number followed by a comment that names its source:

    435<!-- result: flickr8k best rsum -->          the mean over seeds
    1<!-- result: flickr8k best rsum sd -->         the standard deviation over seeds
    42<!-- result: flickr8k best - naaf rsum -->    the difference of two means
    80<!-- result: coco-photos/sugarcrepe siglip score.own.mean -->    a protocol or benchmark

The number remains readable where the Markdown is shown without a build. It also sets the count of
decimals. `python -m docsite.quotes` rewrites the numbers in the README and in `docs/`.
"""

import json
import operator
import re
import statistics
from functools import reduce
from pathlib import Path

from mkdocs.exceptions import PluginError

from docsite import ROOT

_QUOTE = re.compile(r"(?:(?<!\w)[-−])?(\d+(?:\.(\d+))?)?(<!--\s+result:\s+(.*?)\s+-->)", re.DOTALL)


def list_pages() -> list[Path]:
    """Return the paths of the README and of every page in `docs/`."""
    return [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def update_quotes(markdown: str) -> str:
    """Return `markdown` with each quoted number recomputed."""

    def format_quote(match: re.Match[str]) -> str:
        number, decimals, comment, expression = match.groups()
        if number is None:
            raise PluginError(f"{comment} must directly follow a number.")
        return f"{_evaluate(expression):z.{len(decimals or '')}f}".replace("-", "−") + comment

    return _QUOTE.sub(format_quote, markdown)


def _evaluate(expression: str) -> float:
    match expression.split():
        case [dataset, row, metric]:
            return statistics.fmean(_read_metric(dataset, row, metric))
        case [dataset, row, metric, "sd"]:
            return statistics.stdev(_read_metric(dataset, row, metric))
        case [dataset, row, "-", baseline, metric]:
            return _evaluate(f"{dataset} {row} {metric}") - _evaluate(
                f"{dataset} {baseline} {metric}"
            )
    raise PluginError(f"Expected 'DATASET ROW [- ROW] METRIC [sd]', not {expression!r}.")


def _read_metric(dataset: str, row: str, metric: str) -> list[float]:
    """Return the value for each seed of `metric`, a dotted path into an evaluation report."""
    dataset, _, protocol = dataset.partition("/")
    pattern = f"{protocol or dataset}.seed-*.json"
    if not (paths := sorted((ROOT / "results" / dataset / "rows" / row).glob(pattern))):
        raise PluginError(f"results/{dataset}/rows/{row} has no result file {pattern}.")
    reports = [json.loads(path.read_bytes())["report"] for path in paths]
    try:
        return [reduce(operator.getitem, metric.split("."), r | r["metrics"]) for r in reports]
    except KeyError:
        raise PluginError(f"results/{dataset}/rows/{row} has no metric {metric!r}.") from None


if __name__ == "__main__":
    for page in list_pages():
        page.write_text(update_quotes(page.read_text("utf-8")), "utf-8")
