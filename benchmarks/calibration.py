"""Measure how well a run's probabilities of a mismatch are calibrated, on SugarCrepe.

It writes a table of the precision and recall at `naaf audit`'s default threshold, and a
reliability plot. Half of the captions are false, which is the default `mismatch_rate`.
"""

import argparse
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.special import expit

from benchmarks.tables import write_table
from naaf_spec.data.batch import Batch
from naaf_spec.evaluate.benchmarks.photos import load_photos
from naaf_spec.evaluate.benchmarks.sugarcrepe import (
    ONE_WORD_PART,
    TEXT_BATCH_SIZE,
    Pair,
    SugarCrepe,
    find_replaced_word,
)
from naaf_spec.evaluate.word_location import compute_auc
from naaf_spec.models.assessment import CaptionAssessment
from naaf_spec.models.base import Model
from naaf_spec.runs.run import Run

THRESHOLD, BIN_COUNT = 0.5, 10
PLOT_PATH = Path(__file__).parents[1] / "docs/images/calibration.png"
PLOTTED_GROUPS = "one swapped noun: captions", "one swapped noun: words"


class Predictions(NamedTuple):
    """The probabilities of items, and whether each item is false."""

    probabilities: NDArray[np.float64]
    labels: NDArray[np.bool_]

    def iter_bins(self) -> Iterator[tuple[float, float, int]]:
        """Yield the mean probability, the fraction of false items and the size of each bin."""
        bins = np.minimum(self.probabilities * BIN_COUNT, BIN_COUNT - 1).astype(int)
        for mask in (bins == index for index in np.unique(bins)):
            yield self.probabilities[mask].mean(), self.labels[mask].mean(), int(mask.sum())


def assess_both_captions(model: Model, images: Batch, pairs: list[Pair]) -> list[CaptionAssessment]:
    """Return the assessments of the true captions, and then those of the false ones."""
    keys = [pair.true_key for pair in pairs] + [pair.false_key for pair in pairs]
    return [
        assessment
        for batch in batched(keys, TEXT_BATCH_SIZE, strict=False)
        for indices, texts in [zip(*batch, strict=True)]
        for assessment in model.assess_pairs(images[torch.tensor(indices)], texts)
    ]


def predict_groups(
    model: Model, images: Batch, parts: dict[str, list[Pair]]
) -> dict[str, Predictions]:
    def predict_captions(assessments: list[CaptionAssessment]) -> Predictions:
        labels = np.arange(len(assessments)) >= len(assessments) // 2
        return Predictions(expit([x.log_odds for x in assessments]), labels)

    spans = [(x, span) for x in parts[ONE_WORD_PART] if (span := find_replaced_word(*x[1:]))]
    assessments = assess_both_captions(model, images, [pair for pair, _ in spans])
    false_spans = [(0, 0)] * len(spans) + [span for _, span in spans]
    words = [
        (expit(word.log_odds), start <= word.start < end)
        for assessment, (start, end) in zip(assessments, false_spans, strict=True)
        for word in assessment.words
        if word.log_odds is not None
    ]
    word_predictions = Predictions(*map(np.array, zip(*words, strict=True)))
    groups = dict(
        zip(PLOTTED_GROUPS, (predict_captions(assessments), word_predictions), strict=True)
    )
    for part, pairs in parts.items():
        groups[f"`{part}`: captions"] = predict_captions(assess_both_captions(model, images, pairs))
    return groups


def iter_table_lines(groups: dict[str, Predictions]) -> Iterator[str]:
    yield "| items | count | precision | recall | AUC | calibration error |"
    yield "|---|---:|---:|---:|---:|---:|"
    for name, predictions in groups.items():
        probabilities, labels = predictions
        is_flagged = probabilities >= THRESHOLD
        auc = compute_auc(probabilities[labels], probabilities[~labels])
        error = sum(abs(mean - rate) * size for mean, rate, size in predictions.iter_bins())
        yield (
            f"| {name} | {len(labels):,} | {labels[is_flagged].mean():.0%} "
            f"| {is_flagged[labels].mean():.0%} | {auc:.2f} | {error / len(labels):.3f} |"
        )


def draw_reliability(groups: dict[str, Predictions]) -> None:
    figure = Figure(figsize=(4.6, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], "--", color="gray", label="perfect calibration")
    for name in PLOTTED_GROUPS:
        means, rates, _ = zip(*groups[name].iter_bins(), strict=True)
        axes.plot(means, rates, "o-", label=name)
    axes.set(xlabel="probability of a mismatch", ylabel="fraction that is false", aspect=1)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(PLOT_PATH, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--annotations", type=Path, required=True)
    parser.add_argument("--photos", type=Path, required=True)
    args = parser.parse_args()
    run, benchmark = Run(args.run), SugarCrepe(args.annotations)
    model = run.load()
    split = load_photos(run, args.photos, benchmark.photo_ids, "SugarCrepe", None)
    with torch.no_grad():
        images = model.embed_images(model.read_images(split, slice(None)))
    groups = predict_groups(model, images, benchmark.pairs["own"])
    write_table("calibration", iter_table_lines(groups), model.device)
    draw_reliability(groups)


if __name__ == "__main__":
    main()
