"""The tables of one protocol: our rows beside the published ones, and their differences."""

from collections.abc import Iterator
from typing import NamedTuple

from naaf_spec.evaluate.markup import Table
from naaf_spec.evaluate.metrics import HEADINGS, RECALL_NAMES
from naaf_spec.evaluate.summary import find_best_rows, format_mean_sd
from naaf_spec.pipeline.near_miss_table import build_near_miss_table
from naaf_spec.pipeline.params import DEFAULT_BASELINE, DatasetConfig
from naaf_spec.pipeline.plan import ExperimentPlan
from naaf_spec.pipeline.published import (
    PublishedRow,
    describe_stand_in,
    find_published_row,
    list_setting_differences,
    read_published_rows,
)
from naaf_spec.pipeline.results import NOT_RUN, Row, find_row
from naaf_spec.pipeline.verdicts import compare_rows, list_baseline_pairs

ABLATION_TABLE = "ablation"
ABLATION_PROTOCOL = "flickr30k"
"""The protocol on which the paper measured its ablations."""
ABLATION_METRICS = ("i2t_r1", "rsum")


class Entry(NamedTuple):
    """One named row of a table, with measured values, published values or both."""

    name: str
    row: Row | None
    published: PublishedRow | None


def build_tables(plan: ExperimentPlan, protocol: str, rows: list[Row]) -> Iterator[Table]:
    """Build every table of `protocol` from its `rows`."""
    label = plan.get_protocol_title(protocol)
    if any(map(describe_stand_in, rows)):
        label += " (stand-in data)"
    entries: dict[str, list[Entry]] = {}
    for row in rows:
        entry = Entry(row.name, row, find_published_row(protocol, row.experiment))
        entries.setdefault(row.experiment.table, []).append(entry)
    for published in read_published_rows():
        if published.test == protocol and not any(published.matches(x.experiment) for x in rows):
            entries.setdefault(published.table, []).append(Entry(published.name, None, published))
    for key, table_entries in entries.items():
        title = f"{label}: {plan.params.titles.get(key, key)}"
        yield _build_recall_table(title, table_entries, plan.dataset)

    ablations = [row for row in rows if row.experiment.table == ABLATION_TABLE]
    if (baseline := find_row(rows, DEFAULT_BASELINE)) and ablations:
        title = f"{label}: Effect of each ablation, here and in the paper"
        is_published_data = protocol == ABLATION_PROTOCOL and not plan.dataset.note
        yield _build_effect_table(
            title, baseline, ablations, rows, is_published_data=is_published_data
        )
    if pairs := list_baseline_pairs(rows):
        yield _build_significance_table(f"{label}: Significance of differences in rSum", pairs)
    if near_miss_rows := [row for row in rows if plan.has_near_misses(row.key)]:
        title = f"{label}: True captions against synthetic near misses"
        yield build_near_miss_table(title, near_miss_rows)


def _build_recall_table(title: str, entries: list[Entry], dataset: DatasetConfig) -> Table:
    """Give each entry a line for the published values, the measured ones, and their difference."""
    published_rows = [entry.published for entry in entries if entry.published]
    metrics = [*RECALL_NAMES, "rsum", *["map"] * any("map" in x.metrics for x in published_rows)]
    label_count = 2 if published_rows else 1
    lines: list[list[str]] = []
    rows_by_line: dict[int, Row] = {}
    notes = []
    for name, row, published in entries:
        group = []
        if published:
            cells = [_format_number(published.metrics.get(metric)) for metric in metrics]
            group.append([f"published ({published.source})", *cells, ""])
            if remarks := _describe_published(published):
                notes.append(f"{name}, published: {remarks}.")
        if row and row.results:
            rows_by_line[len(lines) + len(group)] = row
            cells = [format_mean_sd(row.get_values(metric)) for metric in metrics]
            group.append(["ours", *cells, str(len(row.results))])
            if published and not dataset.note and not describe_stand_in(row):
                differences = (
                    _subtract(row.get_mean(x), published.metrics.get(x)) for x in metrics
                )
                group.append(["difference", *map(_format_signed, differences), ""])
        else:
            group.append(["ours", NOT_RUN, *[""] * len(metrics)])
        if row and row.note not in ("", NOT_RUN):
            notes.append(f"{name}: {row.note}.")
        for index, (source, *cells) in enumerate(group):
            lines.append(["" if index else name, source][:label_count] + cells)

    rows = list(rows_by_line.values())
    bold_cells = frozenset(
        (list(rows_by_line)[index], column)
        for column, metric in enumerate(metrics, start=label_count)
        for index in find_best_rows([row.get_mean(metric) for row in rows], metric)
    )
    if any("rsum" in published.metrics for published in published_rows):
        notes.append("Where a source gives six recalls and no rSum, the rSum is their sum.")
    header = [*["row", "source"][:label_count], *(HEADINGS[metric] for metric in metrics), "seeds"]
    notes = [*_describe_test_data(rows), *describe_training_data(rows), *notes]
    notes += [
        *_describe_settings(rows),
        *(_describe_resources(rows) if dataset.show_resources else ()),
    ]
    return Table(title, header, lines, notes, label_count, bold_cells)


def _describe_test_data(rows: list[Row]) -> list[str]:
    """Give the size of the test split, naming the rows if they differ in it."""
    notes = {}
    for row in rows:
        report = row.results[0].report
        note = f"{report['images']:,} images and {report['captions']:,} captions"
        if report["folds"] > 1:
            note += f", in {report['folds']} folds"
        if stand_in := describe_stand_in(row):
            note += f". This is stand-in data ({stand_in}), so it is not compared with the paper"
        notes[row.name] = note
    return group_notes("Test set", notes)


def describe_training_data(rows: list[Row]) -> list[str]:
    """Give the origin of COCO training photos, and the narrated images that lack features."""
    photo_notes, missing_notes = {}, {}
    for row in rows:
        result = row.results[0]
        photo_notes[row.name] = result.coco_photos.describe() if result.coco_photos else ""
        counts = result.images_without_features.items()
        missing_notes[row.name] = ", ".join(f"{count:,} in {split}" for split, count in counts)
    return [
        *group_notes("Training photos", photo_notes),
        *group_notes("Narrated images without features, left out", missing_notes),
    ]


def group_notes(heading: str, notes: dict[str, str]) -> list[str]:
    """Give each distinct note of `notes` once, with the names of its rows if the rows differ."""
    names_by_note: dict[str, list[str]] = {}
    for name, note in notes.items():
        names_by_note.setdefault(note, []).append(name)
    return [
        f"{heading}{f' of {"; ".join(names)}' if len(names_by_note) > 1 else ''}: {note}."
        for note, names in names_by_note.items()
        if note
    ]


def _describe_resources(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        if usage := row.results[0].resources:
            hardware = row.results[0].report["evaluated"]["hardware"]
            yield f"Evaluation of {row.name}: {usage.describe()}, on {hardware}."


def _describe_settings(rows: list[Row]) -> list[str]:
    """List the settings that differ from the paper's: those of all `rows`, then each row's."""
    differences = {row.name: list_setting_differences(row) for row in rows}
    first = next(iter(differences.values()), [])
    shared = [item for item in first if all(item in items for items in differences.values())]
    heading = "Settings that differ from those of the paper's runs"
    notes = [f"{heading}: {', '.join(shared) or 'by row'}."] if any(differences.values()) else []
    for name, items in differences.items():
        if extra := [item for item in items if item not in shared]:
            notes.append(f"{name}{', also' if shared else ''}: {', '.join(extra)}.")
    return notes


def _describe_published(published: PublishedRow) -> str:
    descriptions = {None: "the number of models is not stated", 1: ""}
    size = descriptions.get(published.ensemble_size, f"an ensemble of {published.ensemble_size}")
    return "; ".join(filter(None, [size, published.note]))


def _build_effect_table(
    title: str, baseline: Row, ablations: list[Row], rows: list[Row], *, is_published_data: bool
) -> Table:
    """Subtract `baseline` from each ablation, here and in the paper. `rows` has their inverses."""

    def get_published_value(row: Row, metric: str) -> float | None:
        published = find_published_row(ABLATION_PROTOCOL, row.experiment)
        return published.metrics.get(metric) if published else None

    is_comparable = is_published_data and not any(map(describe_stand_in, [baseline, *ablations]))
    sides = ["published", "ours", *["difference"] * is_comparable]
    lines = []
    notes = [f"Each value is the row minus {baseline.name}. Published values are on Flickr30K."]
    for row in ablations:
        line, ablated, complete = [row.name], row, baseline
        if not row.results and (inverse := find_row(rows, row.experiment.inverse)):
            ablated, complete = baseline, inverse
            notes.append(f"{row.name}: ours is {baseline.name} minus {inverse.name}.")
        for metric in ABLATION_METRICS:
            published_effect = _subtract(*(get_published_value(x, metric) for x in (row, baseline)))
            effect = _subtract(ablated.get_mean(metric), complete.get_mean(metric))
            line += [_format_signed(published_effect), _format_signed(effect) or NOT_RUN]
            line += [_format_signed(_subtract(effect, published_effect))] * is_comparable
        lines.append(line)
    header = [f"{HEADINGS[metric]}, {side}" for metric in ABLATION_METRICS for side in sides]
    return Table(title, ["row", *header], lines, [*_describe_test_data([baseline]), *notes])


def _build_significance_table(title: str, pairs: list[tuple[Row, Row]]) -> Table:
    lines = []
    for row, baseline in pairs:
        comparison = compare_rows(row, baseline)
        difference = comparison.difference
        cells = [difference.format_interval(), difference.format_p_value()] if difference else []
        labels = [row.label, baseline.label, comparison.verdict, comparison.evidence]
        lines.append([*labels, _format_signed(comparison.estimate), *(cells or ["", ""])])
    header = ["row", "baseline", "verdict", "evidence", "difference", "95% interval", "p"]
    note = (
        "The evidence is the variation that the interval covers: on images alone, another seed "
        "may reverse the verdict. A verdict of higher or lower means p < 0.05, with no correction "
        "for the number of rows."
    )
    return Table(title, header, lines, [*_describe_test_data([pairs[0][1]]), note], label_count=4)


def _subtract(minuend: float | None, subtrahend: float | None) -> float | None:
    return None if minuend is None or subtrahend is None else minuend - subtrahend


def _format_signed(value: float | None) -> str:
    return "" if value is None else f"{value:+z.1f}"


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"
