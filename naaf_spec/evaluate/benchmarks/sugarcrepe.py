"""SugarCrepe (Hsieh et al., NeurIPS 2023): a photo's true caption against a hard negative."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import batched
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pydantic
import torch
from tqdm import tqdm

from naaf_spec.data.batch import Batch, BucketedBatch, Tokens
from naaf_spec.data.precomp import Split
from naaf_spec.errors import NaafError
from naaf_spec.evaluate.benchmarks.annotations import find_annotation_files, read_annotation_file
from naaf_spec.evaluate.word_location import compute_auc, compute_location_chance, is_word_located
from naaf_spec.extract.coco import parse_coco_id
from naaf_spec.models.assessment import CaptionAssessment
from naaf_spec.models.base import Model
from naaf_spec.models.encoding import IMAGE_BATCH_SIZE, embed_tokens, tokenize_captions

URL = "https://github.com/RAIVNLab/sugar-crepe"
PARTS = ("replace_obj", "replace_att", "replace_rel", "swap_obj", "swap_att", "add_obj", "add_att")
ONE_WORD_PART = "replace_obj"
TEXT_BATCH_SIZE = 128

_WORD = re.compile(r"\w+(?:['’-]\w+)*")

type ImageText = tuple[int, str]


class _Record(pydantic.BaseModel):
    filename: str
    caption: str
    negative_caption: str


type _PartFile = Annotated[dict[str, _Record], pydantic.Field(min_length=1)]


class Pair(NamedTuple):
    """A true and a false caption, to be judged with the image of index `image`."""

    image: int
    true_text: str
    false_text: str

    @property
    def true_key(self) -> ImageText:
        return self.image, self.true_text

    @property
    def false_key(self) -> ImageText:
        return self.image, self.false_text


class SugarCrepe:
    """The pairs of the seven parts in the directory `annotations`, or of that one file."""

    def __init__(self, annotations: Path) -> None:
        paths = {annotations.stem: annotations}
        if not annotations.is_file():
            paths = find_annotation_files(annotations, PARTS, "data", URL)
        pairs = {part: _read_pairs(path) for part, path in paths.items()}
        self.photo_ids = sorted({pair.image for items in pairs.values() for pair in items})
        if (photo_count := len(self.photo_ids)) < 2:
            raise NaafError(f"{annotations} names one photo, and the control needs another.")
        index_of_id = {coco_id: index for index, coco_id in enumerate(self.photo_ids)}
        self.pairs = {
            line: {
                part: [
                    x._replace(image=(index_of_id[x.image] + offset) % photo_count) for x in items
                ]
                for part, items in pairs.items()
            }
            for line, offset in (("own", 0), ("unrelated", photo_count // 2))
        }
        """The pairs of each part, with their own photos and with unrelated ones."""

    def evaluate_model(self, model: Model, split: Split) -> dict[str, Any]:
        """Judge every pair. Image k of `split` is the photo `photo_ids[k]`."""
        images_by_text: dict[str, set[int]] = defaultdict(set)
        all_pairs = (x for parts in self.pairs.values() for items in parts.values() for x in items)
        for image, *texts in sorted(all_pairs):
            for text in texts:
                images_by_text[text].add(image)
        token_list = tokenize_captions(model, list(images_by_text), "SugarCrepe")
        tokens = dict(zip(images_by_text, token_list, strict=True))
        scores, assessments = _judge_texts(model, split, images_by_text, tokens)

        mismatches = {"score": {key: -score for key, score in scores.items()}}
        if model.can_assess:
            mismatches["log_odds"] = {key: x.log_odds for key, x in assessments.items()}
        if any(np.isnan(list(values.values())).any() for values in mismatches.values()):
            raise NaafError("Cannot judge the pairs: a score of the model is NaN.")
        metrics = {
            group: {line: _compute_accuracies(x, values, tokens) for line, x in self.pairs.items()}
            for group, values in mismatches.items()
        }
        one_word_pairs = {
            line: [x for x in parts.get(ONE_WORD_PART, ()) if find_replaced_word(*x[1:])]
            for line, parts in self.pairs.items()
        }
        if one_word_pairs["own"]:
            values = mismatches.get("log_odds", mismatches["score"])
            metrics["one_word"] = {
                line: _measure_one_word_pairs(pairs, values, assessments)
                for line, pairs in one_word_pairs.items()
            }
        return {
            "pairs": sum(map(len, self.pairs["own"].values())),
            "one_word_pairs": len(one_word_pairs["own"]),
            "metrics": metrics,
        }


def find_replaced_word(true_text: str, false_text: str) -> tuple[int, int] | None:
    """Return the span in `false_text` of the only word that differs, ignoring case and punctuation.

    Examples:
        >>> find_replaced_word("a dog runs", "A cat runs."), find_replaced_word("a dog", "an owl")
        ((2, 5), None)
    """
    true_words, false_words = (list(_WORD.finditer(text)) for text in (true_text, false_text))
    if len(true_words) != len(false_words):
        return None
    words = zip(true_words, false_words, strict=True)
    spans = [new.span() for old, new in words if old[0].casefold() != new[0].casefold()]
    return spans[0] if len(spans) == 1 else None


def _read_pairs(path: Path) -> list[Pair]:
    """Read one part. The `image` of each pair is a COCO id."""
    records: dict[str, _Record] = read_annotation_file(path, _PartFile, "SugarCrepe")
    pairs = []
    for key, record in records.items():
        if (coco_id := parse_coco_id(record.filename)) is None:
            raise NaafError(f"{path}, entry {key}: {record.filename!r} is not a COCO file name.")
        pairs.append(Pair(coco_id, record.caption, record.negative_caption))
    return pairs


@torch.no_grad()
def _judge_texts(
    model: Model, split: Split, images_by_text: Mapping[str, set[int]], tokens: Mapping[str, Tokens]
) -> tuple[dict[ImageText, float], dict[ImageText, CaptionAssessment]]:
    """Score each text with its images, without hubness, and assess it if the model can."""
    starts = range(IMAGE_BATCH_SIZE, split.image_count, IMAGE_BATCH_SIZE)
    blocks = np.split(np.arange(split.image_count), starts)
    buckets = [(block, model.embed_images(model.read_images(split, block))) for block in blocks]
    images = Batch(**BucketedBatch(buckets).get_tensors())
    scores: dict[ImageText, float] = {}
    assessments: dict[ImageText, CaptionAssessment] = {}
    batches = list(batched(images_by_text, TEXT_BATCH_SIZE, strict=False))
    for texts in tqdm(batches, desc="captions", unit="batch", leave=False, disable=None):
        keys = [(image, text) for text in texts for image in sorted(images_by_text[text])]
        image_indices = torch.tensor([image for image, _ in keys])
        distinct_images, rows = image_indices.unique(return_inverse=True)
        captions = embed_tokens(model, [tokens[text] for text in texts])
        matrix = model.score(images[distinct_images], captions).cpu()
        columns = torch.tensor([texts.index(text) for _, text in keys])
        scores |= zip(keys, matrix[rows, columns].tolist(), strict=True)
        if model.can_assess:
            results = model.assess_pairs(images[image_indices], [text for _, text in keys])
            assessments |= zip(keys, results, strict=True)
    return scores, assessments


def _compute_accuracies(
    parts: Mapping[str, Iterable[Pair]],
    mismatches: Mapping[ImageText, float],
    tokens: Mapping[str, Tokens],
) -> dict[str, float]:
    """Return the percentage of wins in each part, and their mean. A tie is not a win."""

    def is_win(pair: Pair) -> bool:
        # Captions with equal tokens tie, although two batches may round their scores differently.
        is_distinct = list(tokens[pair.true_text].ids) != list(tokens[pair.false_text].ids)
        return is_distinct and mismatches[pair.true_key] < mismatches[pair.false_key]

    accuracies = {part: 100 * statistics.fmean(map(is_win, pairs)) for part, pairs in parts.items()}
    return accuracies | {"mean": statistics.fmean(accuracies.values())}


def _measure_one_word_pairs(
    pairs: list[Pair],
    mismatches: Mapping[ImageText, float],
    assessments: Mapping[ImageText, CaptionAssessment],
) -> dict[str, float]:
    """Return the AUC and, if there are `assessments`, the percentage located and its chance."""
    false_values = [mismatches[pair.false_key] for pair in pairs]
    metrics = {"auc": compute_auc(false_values, [mismatches[pair.true_key] for pair in pairs])}
    if not assessments:
        return metrics
    is_located = [
        is_word_located(assessments[pair.false_key], *span)
        for pair in pairs
        if (span := find_replaced_word(pair.true_text, pair.false_text))
    ]
    chance = compute_location_chance([assessments[pair.false_key] for pair in pairs])
    return metrics | {"located": 100 * statistics.fmean(is_located), "chance": 100 * chance}
