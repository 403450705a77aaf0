"""ECCV Caption (Chun et al., ECCV 2022) and CxC (Parekh et al., EACL 2021).

Both add positives to the 5,000 photos and 25,000 captions of Karpathy's COCO test split.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic

from naaf_reference.precision_at_r import compute_precision_at_r
from naaf_reference.ranking import DEFAULT_KS, Matrix, check_no_nan, rank_rows
from naaf_spec.data.precomp import Split
from naaf_spec.errors import NaafError
from naaf_spec.evaluate.benchmarks.annotations import find_annotation_files, read_annotation_file
from naaf_spec.evaluate.scoring import compute_mean_scores
from naaf_spec.extract.coco import read_caption_texts
from naaf_spec.models.base import Model
from naaf_spec.models.encoding import tokenize_captions

URL = "https://github.com/naver-ai/eccv-caption"
FILE_PREFIXES = frozendict(eccv="eccv", cxc="cxc", coco="original")
FILE_SUFFIXES = frozendict(i2t="image_to_caption", t2i="caption_to_image")

type Positives = Annotated[dict[int, set[int]], pydantic.Field(min_length=1)]
"""The ids of the positives of each query id."""


class EccvCaption:
    """The three sets of positives, and the texts of their caption ids."""

    def __init__(self, annotations: Path, captions: Path) -> None:
        stems = {
            (group, direction): f"{prefix}_{suffix}"
            for group, prefix in FILE_PREFIXES.items()
            for direction, suffix in FILE_SUFFIXES.items()
        }
        directory = annotations.parent if annotations.is_file() else annotations
        paths = find_annotation_files(directory, [*stems.values()], "eccv_caption/data", URL)
        self._positives: dict[tuple[str, str], Positives] = {
            key: read_annotation_file(paths[stem], Positives, "ECCV Caption")
            for key, stem in stems.items()
        }
        self.photo_ids = list(self._positives["coco", "i2t"])
        self.caption_ids = list(self._positives["coco", "t2i"])
        for (group, direction), positives in self._positives.items():
            query_indices, item_indices = self._index_ids(direction)
            for query_id, item_ids in positives.items():
                if query_id not in query_indices or item_indices.keys().isdisjoint(item_ids):
                    raise NaafError(
                        f"{paths[stems[group, direction]]}: the query {query_id}, or each of its "
                        "positives, is not in the test split that the files original_*.json define."
                    )
        self.texts = read_caption_texts(captions, self.caption_ids)

    def evaluate_model(self, model: Model, split: Split) -> dict[str, Any]:
        """Rank every caption and photo. Image k of `split` is the photo `photo_ids[k]`."""
        tokens = tokenize_captions(model, self.texts, "ECCV Caption")
        scores = compute_mean_scores([model], split, np.arange(split.image_count), [tokens])
        return {"captions": len(tokens), "metrics": self.compute_metrics(scores)}

    def compute_metrics(self, scores: Matrix) -> dict[str, dict[str, dict[str, float]]]:
        """Return percentages by set and direction, for `scores` of `photo_ids` × `caption_ids`."""
        try:
            check_no_nan(scores)
        except ValueError as error:
            raise NaafError(f"Cannot rank. {error}") from None
        metrics: dict[str, dict[str, dict[str, float]]] = {group: {} for group in FILE_PREFIXES}
        for (group, direction), positives in self._positives.items():
            matrix = scores if direction == "i2t" else scores.T
            query_indices, item_indices = self._index_ids(direction)
            columns = {
                query_indices[query_id]: np.array(
                    [item_indices[x] for x in ids if x in item_indices]
                )
                for query_id, ids in positives.items()
            }
            rows = np.repeat(list(columns), list(map(len, columns.values())))
            results = rank_rows(matrix, rows, np.concatenate(list(columns.values())))
            values = {}
            if group == "eccv":
                # As in the authors' code, R includes a positive that is not in the test split.
                per_query = [
                    compute_precision_at_r(matrix[row], columns[row], len(ids))
                    for row, ids in zip(columns, positives.values(), strict=True)
                ]
                values["map_at_r"], values["r_precision"] = np.mean(per_query, 0)
            for k in (1,) if group == "eccv" else DEFAULT_KS:
                values[f"r{k}"] = results.compute_hit_probabilities(k).mean()
            metrics[group][direction] = {name: 100 * float(x) for name, x in values.items()}
        return metrics

    def _index_ids(self, direction: str) -> tuple[Mapping[int, int], Mapping[int, int]]:
        """Map the ids of the queries, and those of the ranked items, to their indices."""
        photos, captions = (
            {x: index for index, x in enumerate(ids)} for ids in (self.photo_ids, self.caption_ids)
        )
        return (photos, captions) if direction == "i2t" else (captions, photos)
