"""The papers' results, and whether the data and settings of one of our rows are the papers'."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from naaf_spec.evaluate.metrics import RECALL_NAMES
from naaf_spec.pipeline.params import Experiment
from naaf_spec.pipeline.results import METRIC_NAMES, Row
from naaf_spec.runtime import files
lazy from naaf_spec.models import get_model_type

PUBLISHED_PATH = Path(__file__).with_name("published.csv")


class DataSize(NamedTuple):
    """The size of the data behind a protocol. None is a size that is not known."""

    test_images: int | None = None
    test_captions: int | None = None
    folds: int | None = None
    training_captions: int | None = None
    feature_dimension: int | None = None


PUBLISHED_SIZES = {
    "flickr30k": DataSize(1000, 5000, 1, 145_000, 2048),
    "coco-1k": DataSize(5000, 25_000, 5, 566_435, 2048),
    "coco-5k": DataSize(5000, 25_000, 1, 566_435, 2048),
    "coco-photos-5k": DataSize(5000, 25_000, 1),
    "flickr30k-narratives": DataSize(1000, folds=1),
    "ade20k-narratives": DataSize(2000, folds=1),
    "coco-narratives": DataSize(5000, folds=5),
}
COCO_BATCH_SIZE = 256
POSITION_EPOCH_COUNT = 30
GLOVE_PLACEHOLDER = "GloVe"
"""The placeholder for any path in the setting `glove`."""
SETTINGS_OUTSIDE_RECIPES = {"glove", "batch_size", "epochs"}
"""The published values of these depend on the dataset or the model, so they are always listed."""
UNCOMPARED_SETTINGS = {
    *("model", "recipe", "seed", "vocabulary"),
    *("traces", "query", "pointing_beta", "time_padding", "space_padding"),
}
UNPUBLISHED_POINTING_SETTINGS = {
    *("width", "heads", "expansion", "dropout", "epochs", "batch_size", "lr", "clip"),
    "dev_captions",
}


@dataclass(frozen=True)
class PublishedRow:
    source: str
    table: str
    test: str
    """The key of the protocol."""
    name: str
    ensemble_size: int | None
    metrics: dict[str, float]
    note: str

    def matches(self, experiment: Experiment) -> bool:
        """Compare the name and the number of models. An unstated number matches any."""
        has_same_size = self.ensemble_size in (None, len(experiment.members))
        return has_same_size and self.name == (experiment.published or experiment.row)


@cache
def read_published_rows() -> list[PublishedRow]:
    rows = []
    for record in csv.DictReader(files.read_text(PUBLISHED_PATH).splitlines()):
        metrics = {name: float(record[name]) for name in METRIC_NAMES if record[name]}
        if metrics.keys() >= set(RECALL_NAMES):
            metrics.setdefault("rsum", round(sum(metrics[name] for name in RECALL_NAMES), 1))
        ensemble_size = int(record["ensemble"]) if record["ensemble"] else None
        labels = record["source"], record["table"], record["dataset"], record["row"]
        rows.append(PublishedRow(*labels, ensemble_size, metrics, record["note"]))
    return rows


def find_published_row(protocol: str, experiment: Experiment) -> PublishedRow | None:
    candidates = (row for row in read_published_rows() if row.test == protocol)
    return next((row for row in candidates if row.matches(experiment)), None)


def describe_stand_in(row: Row) -> str:
    """Describe how the data of `row` differs from that of its published protocol, or return ""."""
    differences = {}
    for result in row.results:
        size = DataSize(
            result.report["images"],
            result.report["captions"],
            result.report["folds"],
            result.train_caption_count,
            result.feature_dimension,
        )
        published_size = PUBLISHED_SIZES.get(row.test, DataSize())
        for name, actual, expected in zip(DataSize._fields, size, published_size, strict=True):
            if actual and expected and actual != expected:
                differences[name] = f"{name.replace('_', ' ')} {actual:,}, not {expected:,}"
    return "; ".join(differences.values())


def list_setting_differences(row: Row) -> list[str]:
    """List the settings of the first model of `row` that differ from the published runs'.

    The paper is NAAF's, except for the models `position` and `pointing`. Only settings
    that take effect on both sides are compared. A recipe is expanded to its settings.
    """
    differences = []
    for config in row.results[0].parse_configs()[:1]:
        settings = config.get_effective_settings()
        if settings.get("glove"):
            settings["glove"] = GLOVE_PLACEHOLDER
        paper_settings = _get_paper_settings(config.model, row.test)
        changes = {name: x for name, x in settings.items() if paper_settings.get(name, x) != x}
        recipe = config.RECIPES.get(config.recipe, {})
        recipe_changes = {
            name
            for name in changes.keys() - SETTINGS_OUTSIDE_RECIPES
            if changes[name] == recipe.get(name, getattr(type(config), name, None))
        }
        if recipe_changes:
            differences.append(f"recipe={config.recipe}")
        differences += [
            f"{name}={_format_value(value)} (published: {_format_value(paper_settings[name])})"
            for name, value in sorted(changes.items())
            if name not in recipe_changes
        ]
    return differences


@cache
def _get_paper_settings(model: str, protocol: str) -> dict[str, Any]:
    excluded_names = UNCOMPARED_SETTINGS
    overrides: dict[str, Any] = {"glove": GLOVE_PLACEHOLDER}
    if model == "pointing":
        recipe, overrides = "paper", {}
        excluded_names = excluded_names | UNPUBLISHED_POINTING_SETTINGS
    elif model == "position":
        recipe, overrides["epochs"] = "released", POSITION_EPOCH_COUNT
    else:
        model, recipe = "naaf", "released"
        if protocol.startswith("coco-"):
            overrides["batch_size"] = COCO_BATCH_SIZE
    config = get_model_type(model).config_type.of_recipe(model, recipe, {})
    settings = config.get_effective_settings() | overrides
    return {name: value for name, value in settings.items() if name not in excluded_names}


def _format_value(value: object) -> str:
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
