"""The table of true captions against their near misses."""

from typing import Any

from naaf_spec.evaluate.benchmarks.tables import format_metric_values
from naaf_spec.evaluate.markup import Table
from naaf_spec.evaluate.near_misses import KINDS, RULE_VERSION
from naaf_spec.pipeline.results import NOT_RUN, Result, Row

ALL_KINDS = ("all", *KINDS)
WORD_HEADINGS = frozendict(
    auc="AUC",
    auc_unrelated="AUC, unrelated",
    located="located",
    located_unrelated="located, unrelated",
)
"""The columns that are shown only if a result has them."""


def build_near_miss_table(title: str, rows: list[Row]) -> Table:
    # The stored key is British.
    headings = {(kind, "percent"): kind.replace("colour", "color") for kind in ALL_KINDS}
    kind_headings = list(headings.values())
    headings["all", "unrelated"] = "unrelated image"
    selections = [_select_reports(row) for row in rows]
    all_reports = [report for _, reports in selections for report in reports]
    headings |= {
        ("all", name): heading
        for name, heading in WORD_HEADINGS.items()
        if _list_values(all_reports, "all", name)
    }
    lines = []
    for label, reports in selections:
        cells = [format_metric_values(_list_values(reports, *key), key[1]) for key in headings]
        lines.append([label, cells[0] or NOT_RUN, *cells[1:], str(len(reports) or "")])
    notes = [
        "Each value is the percentage of pairs in which the image scores higher with its true "
        "caption than with that caption with one word replaced by rule. With an unrelated image, "
        "any excess over 50 comes from the text alone."
    ]
    if ("all", "auc") in headings:
        notes.append("The AUC separates near misses from true captions across images.")
    if chances := _list_values(all_reports, "all", "located_chance"):
        notes.append(
            "Located is the percentage of near misses whose replaced word has the highest log-odds "
            f"of a mismatch. Chance is {chances[0]:.1f}."
        )
    if all_reports:
        pair_counts = (all_reports[-1][kind]["pairs"] for kind in ALL_KINDS)
        counts = ", ".join(map("{} {:,}".format, kind_headings, pair_counts, strict=True))
        notes.append(f"Pairs: {counts}.")
    return Table(title, ["row", *headings.values(), "seeds"], lines, notes)


def _select_reports(row: Row) -> tuple[str, list[dict[str, Any]]]:
    """Return the row's label and reports, which are all with the hubness correction or without."""
    results = [result for result in row.results if result.near_miss_rule == RULE_VERSION]
    uncorrected = [result for result in results if not _has_hubness_correction(result)]
    label = f"{row.name} (with the hubness correction)" if results and not uncorrected else row.name
    return label, [result.report["near_misses"] for result in uncorrected or results]


def _has_hubness_correction(result: Result) -> bool:
    """Version 0.1.0 applied the correction to near misses, and stored no AUC."""
    has_hubs = any(member["settings"].get("hubs") for member in result.report["members"])
    return has_hubs and "auc" not in result.report["near_misses"]["all"]


def _list_values(reports: list[dict[str, Any]], kind: str, name: str) -> list[float]:
    return [value for report in reports if (value := report[kind].get(name)) is not None]
