"""How well a model tells a caption from its near miss, and finds the word that was replaced."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch

from naaf_spec.data.precomp import Split
from naaf_spec.evaluate.near_misses import KINDS, Swap, generate_near_misses
from naaf_spec.evaluate.word_location import compute_auc, compute_location_chance, is_word_located
from naaf_spec.models.assessment import CaptionAssessment, WordAssessment
from naaf_spec.models.base import Model
from naaf_spec.models.encoding import embed_tokens, tokenize_captions

PAIR_BATCH_SIZE = 64

type NearMissAccuracy = dict[str, dict[str, float | None]]
"""For `all` and each kind of word:

- `pairs`: their number.
- `percent`: the percentage in which the true caption scores higher.
- `auc`: the AUC between all near misses and all true captions, from 0 to 1.
- `located`: the percentage in which the new word is the most suspect, and `located_chance`. Both
  are None for a model that cannot assess words.
- `unrelated`, `auc_unrelated` and `located_unrelated`: the same three with an unrelated image,
  which measures the bias of the text alone.

A stored report without `auc` was measured with the hubness correction, if the model has one.
"""


class _PairOutcome(NamedTuple):
    """A caption and its near miss, judged against one image."""

    swap: Swap
    is_won: bool
    true_value: float
    """The log-odds of a mismatch, or the negated score of a model that cannot assess."""
    false_value: float
    false_assessment: CaptionAssessment | None


@torch.no_grad()
def compute_near_miss_accuracy(models: Sequence[Model], split: Split) -> NearMissAccuracy:
    """Judge the near misses of `split` with the ensemble `models`. A tie is not a win.

    The hubness correction is omitted: it ranks items against a collection, and does not say
    whether a caption is true.
    """
    own: list[_PairOutcome] = []
    unrelated: list[_PairOutcome] = []
    all_swaps = generate_near_misses(split.captions, split.image_of_caption.tolist())
    for swaps in batched(all_swaps, PAIR_BATCH_SIZE, strict=False):
        outcomes = list(_judge_swaps(models, split, swaps))
        own += outcomes[: len(swaps)]
        unrelated += outcomes[len(swaps) :]
    return {
        kind: _summarize_outcomes(
            *([x for x in side if kind in {"all", x.swap.kind}] for side in (own, unrelated))
        )
        for kind in ("all", *KINDS)
    }


def _judge_swaps(
    models: Sequence[Model], split: Split, swaps: Sequence[Swap]
) -> Iterator[_PairOutcome]:
    """Yield the outcome of each swap with its own image, and then with an unrelated one."""
    caption_indices = [swap.caption_index for swap in swaps]
    own_images = split.image_of_caption[caption_indices]
    unrelated_images = (own_images + split.image_count // 2) % split.image_count
    indices, rows = np.unique([own_images, unrelated_images], return_inverse=True)
    texts = [split.captions[index] for index in caption_indices] + [swap.text for swap in swaps]
    # Pairs are ordered by image (own, unrelated), then by text (true, false), then by swap.
    pair_rows = torch.from_numpy(np.tile(rows, 2).ravel())
    pair_columns = torch.arange(len(texts)).repeat(2)
    scores, member_assessments = torch.zeros(len(pair_rows)), []
    for model in models:
        images = model.embed_images(model.read_images(split, indices))
        captions = embed_tokens(model, tokenize_captions(model, texts))
        scores += model.score(images, captions).cpu()[pair_rows, pair_columns]
        if all(member.can_assess for member in models):
            member_assessments.append(model.assess_pairs(images[pair_rows], texts * 2))
    assessments = [_average_assessments(x) for x in zip(*member_assessments, strict=True)]
    values = [x.log_odds for x in assessments] or (-scores).tolist()
    for offset in 0, len(texts):
        for true_index, swap in enumerate(swaps, offset):
            false_index = true_index + len(swaps)
            yield _PairOutcome(
                swap,
                bool(scores[true_index] > scores[false_index]),
                values[true_index],
                values[false_index],
                assessments[false_index] if assessments else None,
            )


def _average_assessments(members: Sequence[CaptionAssessment]) -> CaptionAssessment:
    """Average the log-odds of one caption, and of each word over the members that can read it."""
    values_by_span: dict[tuple[int, int], list[float]] = defaultdict(list)
    for word in (word for member in members for word in member.words):
        values_by_span[word.start, word.end] += [] if word.log_odds is None else [word.log_odds]
    words = [
        WordAssessment(*span, statistics.fmean(values) if values else None, None)
        for span, values in values_by_span.items()
    ]
    return CaptionAssessment(statistics.fmean(member.log_odds for member in members), words)


def _summarize_outcomes(
    own: Sequence[_PairOutcome], unrelated: Sequence[_PairOutcome]
) -> dict[str, float | None]:
    assessments = [x.false_assessment for x in own if x.false_assessment]
    keys = "percent", "auc", "located", "unrelated", "auc_unrelated", "located_unrelated"
    return {
        "pairs": len(own),
        **dict(zip(keys, (*_compute_metrics(own), *_compute_metrics(unrelated)), strict=True)),
        "located_chance": 100 * compute_location_chance(assessments) if assessments else None,
    }


def _compute_metrics(outcomes: Sequence[_PairOutcome]) -> tuple[float | None, ...]:
    """Return the percentage of wins, the AUC and the percentage of located words."""
    if not outcomes:
        return None, None, None
    located = [
        is_word_located(x.false_assessment, *x.swap.span) for x in outcomes if x.false_assessment
    ]
    return (
        100 * statistics.fmean(x.is_won for x in outcomes),
        compute_auc([x.false_value for x in outcomes], [x.true_value for x in outcomes]),
        100 * statistics.fmean(located) if located else None,
    )
