"""Assess captions against indexed photos in batches, and store each batch for the next audit."""

import math
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from naaf_spec.extract.captions import CaptionRecord
from naaf_spec.models.assessment import CaptionAssessment, WordAssessment
from naaf_spec.runtime.cache import read_cached_outputs, write_cached_outputs
from naaf_spec.search.index import Index
from naaf_spec.search.scorers import check_finite

ASSESSMENT_VERSION = 1
"""Incremented whenever `assess_pairs` changes its result for the same run."""
PAIR_BATCH_SIZE = 64


def assess_records(
    index: Index, records: Sequence[CaptionRecord], cache_path: Path
) -> tuple[list[CaptionAssessment], int]:
    """Return the assessment of each of `records`, and the number that `cache_path` lacked.

    A stored assessment is identified by the model, the photo's content and the caption's text.
    """
    assessments, assessed_count = [], 0
    prefix = f"{ASSESSMENT_VERSION} {index.model_fingerprint}"
    with tqdm(total=len(records), desc="audit", unit="caption", leave=False, disable=None) as bar:
        for batch in batched(records, PAIR_BATCH_SIZE, strict=False):
            keys = [f"{prefix} {index.get_digest(x.photo)} {x.text}" for x in batch]
            tables = read_cached_outputs(cache_path, keys)
            if pending := {key: x for key, x in zip(keys, batch, strict=True) if key not in tables}:
                images = index.get_images([record.photo for record in pending.values()])
                results = index.model.assess_pairs(
                    images.to(index.model.device), [record.text for record in pending.values()]
                )
                check_finite(torch.tensor([result.log_odds for result in results]))
                new_tables = dict(zip(pending, map(_encode_assessment, results), strict=True))
                write_cached_outputs(cache_path, new_tables)
                tables |= new_tables
            assessments += [_decode_assessment(tables[key]) for key in keys]
            assessed_count += len(pending)
            bar.update(len(batch))
    return assessments, assessed_count


def _encode_assessment(assessment: CaptionAssessment) -> Tensor:
    """Return a row of start, end and log-odds for the caption, and then one for each word."""
    rows = [
        (x.start, x.end, math.nan if x.log_odds is None else x.log_odds) for x in assessment.words
    ]
    return torch.tensor([(0, 0, assessment.log_odds), *rows], dtype=torch.float64)


def _decode_assessment(table: Tensor) -> CaptionAssessment:
    (*_, caption_log_odds), *rows = table.tolist()
    words = [
        WordAssessment(int(start), int(end), None if math.isnan(log_odds) else log_odds, None)
        for start, end, log_odds in rows
    ]
    return CaptionAssessment(caption_log_odds, words)
