"""The explanation of a score: each word's terms, and the regions that it attends to."""

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, cast

import torch

from naaf_spec.data.batch import Batch, Box, Caption
from naaf_spec.models.base import Model, TextInfo, compute_pair_terms
from naaf_spec.models.naaf import Naaf
from naaf_spec.search.scorers import check_finite

if TYPE_CHECKING:  # A dataclass evaluates its annotations, and a text query must not import PIL.
    from PIL import Image

type WordStatus = Literal["matched", "mismatched", "neutral", "unknown", "symbol"]

_SYMBOL_PATTERN = re.compile(r"<.+>|\[[A-Z]+\]|\W+")


@dataclass(frozen=True)
class Word:
    """One token's contribution to a score."""

    text: str
    known: bool
    """False for a word outside the vocabulary, which the model reads as `<unk>`."""
    status: WordStatus
    """`matched` if the similarity is above the boundary and N4 is not negative, and otherwise
    `mismatched`. Whatever its similarity, a word outside the vocabulary is `unknown`, and one
    that carries no evidence for the model is `neutral`. Punctuation and markers such as `<start>`
    are `symbol`."""
    negative: float
    """The negative effect, N4."""
    feature: float
    """The feature similarity, N6."""
    relevance: float
    """The relevance similarity, N8."""
    similarity: float
    """The similarity with the best region after O1, which N2 compares with the boundary."""
    region: int
    """The index of the best region."""
    attention: list[float]
    """The weight of each region in N5. All are 0 if no region is above the boundary."""
    pointed: Box | None
    """The word's trace box, if the query has one for it."""

    @property
    def total(self) -> float:
        """The sum of the three terms."""
        return self.negative + self.feature + self.relevance

    @property
    def has_evidence(self) -> bool:
        """Whether the word's similarities say anything about the photo."""
        return self.status not in ("unknown", "neutral")

    @property
    def against(self) -> bool:
        """Whether the negative branch counts the word against the match, unless it is neutral."""
        return self.negative < 0 and self.status != "neutral"


@dataclass(frozen=True)
class Explanation:
    """The decomposition of one photo's score for one query."""

    text: str
    score: float
    """The mean of the words' totals, plus the terms in `others`."""
    boundary: float
    words: list[Word]
    """All tokens, including `<start>` and `<end>`, which are scored like any word."""
    boxes: list[Box] | None
    """The regions' boxes, if the features have them."""
    others: dict[str, float]
    """The terms of the pair as a whole, by name: O4's and O5's, if the model has them."""
    photo: Image.Image | None = None

    @property
    def sum_in_words(self) -> str:
        """A phrase that states how the terms add up to the score."""
        terms = (f", {value:+.3f} for the {name}" for name, value in self.others.items())
        return "the mean of the words' sums" + "".join(terms).replace("-", "−")

    def as_json(self) -> dict[str, Any]:
        """Return all fields and properties except `photo`."""
        words = [vars(word) | {"total": word.total, "against": word.against} for word in self.words]
        fields = {name: value for name, value in vars(self).items() if name != "photo"}
        return fields | {"words": words, "sum_in_words": self.sum_in_words}


@torch.no_grad()
def build_explanation(model: Model, image: Batch, query: Caption) -> Explanation:
    """Decompose the score of one encoded image. `model.can_explain` must be true."""
    image, caption = image[:], model.encode_captions([query])
    decomposition = cast(Naaf, model).explain(image, caption)
    text_info = model.inspect_text(query.text)
    similarities, regions = decomposition.similarity[0, :, :, 0].max(0)
    words = []
    for index, text in enumerate(text_info.tokens):
        # Adding 0.0 turns −0.0 into 0.0.
        negative, feature, relevance = (x[0, index, 0].item() + 0.0 for x in decomposition.terms)
        box = None if caption.boxes is None else tuple(caption.boxes[0, index].tolist())
        similarity, is_known = similarities[index].item(), text not in text_info.unknown_words
        is_matched = similarity > decomposition.boundary and negative >= 0
        words.append(
            Word(
                text=text,
                known=is_known,
                status=_get_word_status(text, text_info, is_matched),
                negative=negative,
                feature=feature,
                relevance=relevance,
                similarity=similarity,
                region=int(regions[index]),
                attention=decomposition.attention[0, :, index, 0].tolist(),
                pointed=None if box is None or math.isnan(box[0]) else box,
            )
        )
    boxes = None if image.boxes is None else list(map(tuple, image.boxes[0].tolist()))
    others = {name: term.item() for name, term in compute_pair_terms(image, caption).items()}
    score = check_finite(decomposition.score + sum(others.values())).item()
    return Explanation(query.text, score, decomposition.boundary, words, boxes, others)


def _get_word_status(text: str, text_info: TextInfo, is_matched: bool) -> WordStatus:
    if text in text_info.unknown_words:
        return "unknown"
    if _SYMBOL_PATTERN.fullmatch(text):
        return "symbol"
    if text in text_info.neutral_words:
        return "neutral"
    return "matched" if is_matched else "mismatched"
