"""N15's text encoder: a vocabulary, an embedding and a bidirectional GRU."""

import logging
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from naaf_reference.catalog import twin
from naaf_spec.data.batch import Batch, Caption, Tokens, embed_in_buckets
from naaf_spec.nn.char_ngrams import CharNgramEmbedding
from naaf_spec.ops.dropout import drop_tokens, shared_mask_dropout
from naaf_spec.ops.kernels.gru import compute_gru_states
from naaf_spec.text.base import TextEncoder
from naaf_spec.text.glove import read_glove
from naaf_spec.text.vocabulary import END, SPECIAL_TOKENS, START, UNKNOWN, Vocabulary
from naaf_spec.text.words import format_word

log = logging.getLogger(__name__)


class GruTextEncoder(TextEncoder):
    """Word embeddings of `embedding_width` dimensions, encoded by a GRU of `width` dimensions."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        embedding_width: int,
        width: int,
        bidirectional: bool = True,
        dropout: float = 0.0,
        word_dropout: float = 0.0,
        word_pieces: bool = False,
    ) -> None:
        super().__init__()
        self.vocabulary, self.dropout, self.word_dropout = vocabulary, dropout, word_dropout
        self.embed = nn.Embedding(len(vocabulary), embedding_width)
        nn.init.uniform_(self.embed.weight, -0.1, 0.1)
        self.rnn = nn.GRU(embedding_width, width, bidirectional=bidirectional)
        self.pieces: CharNgramEmbedding | None = None
        if word_pieces:
            words_by_id = sorted(vocabulary.ids, key=vocabulary.ids.__getitem__)
            words = ["" if word in SPECIAL_TOKENS else word for word in words_by_id]
            self.pieces = CharNgramEmbedding(words, embedding_width)

    @torch.no_grad()
    def load_glove_embeddings(self, path: Path) -> None:
        """Initialize the embeddings of the words in the GloVe file `path`. All stay trainable."""
        vectors = read_glove(path, self.vocabulary.ids, self.embed.embedding_dim)
        for word, vector in vectors.items():
            self.embed.weight[self.vocabulary.ids[word]] = torch.from_numpy(vector)
        log.info("GloVe has %d of the vocabulary's %d words.", len(vectors), len(self.vocabulary))

    def save_assets(self, directory: Path) -> None:
        self.vocabulary.save_assets(directory)

    def tokenize_caption(self, caption: Caption) -> Tokens:
        return self.vocabulary.tokenize_caption(caption)

    def get_token_strings(self, text: str) -> list[str]:
        return [START, *map(format_word, self.vocabulary.split_words(text)), END]

    def get_token_spans(self, text: str) -> list[tuple[int, int]]:
        return self.vocabulary.get_token_spans(text)

    def find_unknown_words(self, text: str) -> list[str]:
        words, known_words = self.vocabulary.split_words(text), self.vocabulary.ids
        return list(dict.fromkeys(format_word(word) for word in words if word not in known_words))

    @twin("N15")
    def forward(self, captions: Batch) -> Batch:
        """Return the word vectors, which scoring normalizes."""
        token_ids, table, distinct_ids = captions.values, self.embed.weight, None
        if self.training:
            token_ids = drop_tokens(token_ids, self.word_dropout, self.vocabulary.ids[UNKNOWN])
        elif self.pieces and token_ids.is_cpu and table.is_cpu:
            # A query uses few rows of the table. On a GPU, `unique` would synchronize.
            distinct_ids, token_ids = token_ids.unique(return_inverse=True)
            table = table[distinct_ids]
        if self.pieces:
            table = table + self.pieces(distinct_ids)
        table = shared_mask_dropout(table, self.dropout * self.training)

        def embed(bucket: Batch) -> Batch:
            states = compute_gru_states(table, bucket.values, bucket.lengths, self.rnn)
            return replace(bucket, values=states)

        return embed_in_buckets(embed, replace(captions, values=token_ids))
