"""A text encoder that gives each word a vector of its own, which its sentence cannot change."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from naaf_spec.data.batch import Batch, Caption, Tokens
from naaf_spec.models.word_boundaries import BOUNDARIES_FILE, WordBoundaries
from naaf_spec.ops.normalize import l2_normalize
from naaf_spec.ops.word_boundaries import WordGaussians, fold_words
from naaf_spec.text.base import TextEncoder
from naaf_spec.text.isolated_words import PROMPT, WordSpan, split_isolated_words
from naaf_spec.text.siglip import FrozenSiglipTextTower, TokenIds
from naaf_spec.text.subwords import encode_text

END_OF_PROMPT, UNREADABLE_WORD, FIRST_TABLE_ID = -1, -2, -3
MAX_CACHED_WORDS = 50_000
MIN_SEPARATION = 1.0
"""A word whose Gaussians are closer is shown as neutral."""


class IsolatedWordEncoder(TextEncoder):
    """Reads a word from the table of `boundaries`, or else encodes it in a prompt.

    A caption's token ids list its words, and then the tower's ids of the whole caption. Row r of
    the table is `FIRST_TABLE_ID - r`. Any other word is the ids of its prompt and `END_OF_PROMPT`.
    """

    def __init__(self, tower: FrozenSiglipTextTower, boundaries: WordBoundaries) -> None:
        super().__init__()
        self.tower, self.boundaries = tower, boundaries
        self._entries: dict[TokenIds, Tensor] = {}

    def save_assets(self, directory: Path) -> None:
        self.tower.save(directory)
        self.boundaries.save(directory / BOUNDARIES_FILE)

    def tokenize_caption(self, caption: Caption) -> Tokens:
        ids, spans = [], []
        for start, end, word in _split_words(caption.text):
            ids += (word_ids := self._tokenize_word(word))
            spans += [(start, end)] * len(word_ids)
        ids += encode_text(self.tower.tokenizer, caption.text).ids
        if not caption.phrases:
            return Tokens(ids)
        spans += [(0, 0)] * (len(ids) - len(spans))
        return Tokens.from_phrase_boxes(ids, spans, caption.phrases)

    def get_token_strings(self, text: str) -> list[str]:
        return [text[start:end] for start, end, _ in _split_words(text)]

    def find_unknown_words(self, text: str) -> list[str]:
        spans = (x for x in _split_words(text) if self._tokenize_word(x.word) == [UNREADABLE_WORD])
        return list(dict.fromkeys(text[start:end] for start, end, _ in spans))

    def find_neutral_words(self, text: str) -> list[str]:
        """Return the distinct token strings of `text` whose separation is too small to judge."""
        words = [tuple(self._tokenize_word(span.word)) for span in _split_words(text)]
        pairs = zip(self.get_token_strings(text), self._get_entries(words)[:, -1], strict=True)
        return list(dict.fromkeys(token for token, d in pairs if d < MIN_SEPARATION))

    def forward(self, captions: Batch) -> Batch:
        """Return O10's word vectors, and SigLIP's unit vector of each caption as `pooled`."""
        words, gaussians = self.encode_words(captions)
        return replace(words, values=fold_words(words.values, gaussians))

    @torch.no_grad()
    def encode_words(self, captions: Batch) -> tuple[Batch, WordGaussians]:
        """Return unit word vectors and their Gaussians. An unreadable word's vector is 0."""
        words: list[TokenIds] = []
        sentences, positions, device = [], [], captions.values.device
        for ids, length in zip(captions.to_cpu().values.tolist(), captions.lengths, strict=True):
            ends = [index + 1 for index in range(length) if ids[index] < 0]
            starts = [0, *ends[:-1]]
            words += (tuple(ids[start:end]) for start, end in zip(starts, ends, strict=True))
            sentences.append(tuple(ids[ends[-1] : length]))
            positions.append(torch.tensor(starts))
        lengths = torch.tensor(list(map(len, positions)))
        # Padding repeats the first word, so that its Gaussians are valid.
        rows = pad_sequence(torch.arange(len(words)).split(lengths.tolist()), batch_first=True)
        entries, boxes = self._get_entries(words)[rows.to(device)], captions.boxes
        if boxes is not None:
            indices = pad_sequence(positions, batch_first=True).to(device)
            boxes = boxes.take_along_dim(indices[..., None], 1)
        pooled = l2_normalize(self.tower.encode_token_ids(sentences, device))
        gaussians = WordGaussians(*entries[..., -3:].unbind(-1))
        return Batch(entries[..., :-3], lengths, boxes, pooled), gaussians

    def _tokenize_word(self, word: str) -> list[int]:
        if (row := self.boundaries.row_of_word.get(word)) is not None:
            return [FIRST_TABLE_ID - row]
        if not (word and self.tower.can_read_word(word)):
            return [UNREADABLE_WORD]
        return [*encode_text(self.tower.tokenizer, PROMPT.format(word)).ids, END_OF_PROMPT]

    def _get_entries(self, words: Sequence[TokenIds]) -> Tensor:
        """Return each word's vector, followed by its μ, σ and d."""
        boundaries, distinct_words = self.boundaries, dict.fromkeys(words)
        device = boundaries.codes.device
        cached = self._entries
        entries = {
            word: x.to(device) for word in distinct_words if (x := cached.get(word)) is not None
        }
        new_words = [word for word in distinct_words if word not in entries]
        if table_words := [word for word in new_words if word[0] <= FIRST_TABLE_ID]:
            rows = FIRST_TABLE_ID - torch.tensor(table_words, device=device)[:, 0]
            table = torch.cat([boundaries.get_word_vectors(rows), boundaries.gaussians[rows]], 1)
            entries |= zip(table_words, table, strict=True)
        if prompts := [word for word in new_words if word[-1] == END_OF_PROMPT]:
            vectors = self.tower.encode_token_ids([word[:-1] for word in prompts], device)
            u = boundaries.project(vectors, "word")
            predicted = torch.column_stack([u, *boundaries.predict_gaussians(u)])
            entries |= zip(prompts, predicted, strict=True)
            if len(cached) < MAX_CACHED_WORDS:
                cached |= zip(prompts, predicted, strict=True)
        unreadable = torch.zeros(boundaries.codes.shape[1] + 3, device=device)
        unreadable[-2] = 1
        return torch.stack([entries.get(word, unreadable) for word in words])


def _split_words(text: str) -> list[WordSpan]:
    """Return the words of `text`. A text without any is one unreadable word."""
    return split_isolated_words(text) or [WordSpan(0, len(text), "")]
