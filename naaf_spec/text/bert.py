"""A text encoder in which BERT's last layer replaces N15's embedding.

BERT is frozen: a run has one learning rate, and the GRU's rate would undo BERT's pretraining.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
lazy import tokenizers
lazy import transformers

from naaf_spec.data.batch import Batch, Caption, Tokens
from naaf_spec.data.pretrained import load_pretrained
from naaf_spec.errors import NaafError
from naaf_spec.ops.kernels.gru import compute_gru_states
from naaf_spec.runtime import files
from naaf_spec.text.base import TextEncoder
from naaf_spec.text.subwords import (
    find_unknown_subwords,
    get_subword_spans,
    get_subword_strings,
    tokenize_subwords,
)

BERT_FILE = "bert.json"
"""The file of a run that has BERT's architecture and tokenizer. The checkpoint has its weights."""

# These model types pass a 4-D mask to every attention layer unchanged.
_MODEL_TYPES_WITH_4D_MASK = frozenset({"bert", "distilbert", "roberta", "xlm-roberta"})


class BertTextEncoder(TextEncoder):
    """A frozen BERT with `max_length` positions, followed by a GRU of `width` dimensions."""

    def __init__(
        self,
        bert: Any,
        tokenizer: tokenizers.Tokenizer,
        max_length: int,
        width: int,
        bidirectional: bool,
    ) -> None:
        super().__init__()
        self.bert = bert.requires_grad_(False).eval()
        self.tokenizer, self.max_length = tokenizer, max_length
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # A "[SEP]" in a caption is ordinary text.
        self.rnn = nn.GRU(bert.config.hidden_size, width, bidirectional=bidirectional)

    @classmethod
    def from_pretrained(cls, name: str, width: int, bidirectional: bool = True) -> Self:
        """Load BERT from `name`, a model on the Hugging Face Hub or a directory."""
        try:
            config = load_pretrained(transformers.AutoConfig, name)
            if (
                config.is_encoder_decoder
                or type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING
            ):
                raise ValueError(
                    f"it is a {config.model_type} model, not a text encoder like BERT."
                )
            tokenizer = load_pretrained(transformers.AutoTokenizer, name)
            if len(tokenizer) <= len(tokenizer.all_special_ids):
                raise ValueError("its tokenizer's files are missing.")
            bert = load_pretrained(transformers.AutoModel, name, config=config, dtype=torch.float32)
        except (OSError, ValueError) as error:
            raise NaafError(f"Cannot load bert={name}: {error}") from None
        max_length = min(tokenizer.model_max_length, config.max_position_embeddings)
        return cls(bert, tokenizer.backend_tokenizer, max_length, width, bidirectional)

    @classmethod
    def restore(cls, directory: Path, width: int, bidirectional: bool = True) -> Self:
        """Rebuild the encoder that `save_assets` wrote, with random weights and no download."""
        content = files.read_json(path := directory / BERT_FILE)
        try:
            config = transformers.AutoConfig.for_model(**content["config"])
            bert = transformers.AutoModel.from_config(
                config, dtype=torch.float32, trust_remote_code=False
            )
            tokenizer = tokenizers.Tokenizer.from_str(json.dumps(content["tokenizer"]))
            max_length = int(content["limit"])
        except ModuleNotFoundError:
            raise
        except Exception as error:  # `tokenizers` raises no narrower type.
            raise NaafError(f"{path} does not describe a BERT model: {error}") from None
        return cls(bert, tokenizer, max_length, width, bidirectional)

    def save_assets(self, directory: Path) -> None:
        content = {
            "config": json.loads(self.bert.config.to_json_string()),
            "limit": self.max_length,
            "tokenizer": json.loads(self.tokenizer.to_str()),
        }
        files.write_json(directory / BERT_FILE, content)

    def tokenize_caption(self, caption: Caption) -> Tokens:
        tokens = tokenize_subwords(self.tokenizer, caption)
        if len(tokens.ids) > self.max_length:
            raise NaafError(
                f"The caption that starts {caption.text[:40]!r} has {len(tokens.ids)} tokens. "
                f"This BERT model takes {self.max_length}."
            )
        return tokens

    def get_token_strings(self, text: str) -> list[str]:
        return get_subword_strings(self.tokenizer, text)

    def get_token_spans(self, text: str) -> list[tuple[int, int]]:
        return get_subword_spans(self.tokenizer, text)

    def find_unknown_words(self, text: str) -> list[str]:
        return find_unknown_subwords(self.tokenizer, text)

    def train(self, mode: bool = True) -> Self:
        """Set the training `mode`, leaving BERT's dropout disabled."""
        super().train(mode)
        self.bert.eval()
        return self

    def forward(self, captions: Batch) -> Batch:
        """Return a vector for each subtoken, which scoring normalizes."""
        token_ids, mask = captions.values, self._build_attention_mask(captions)
        states = self.bert(input_ids=token_ids, attention_mask=mask).last_hidden_state
        # A state depends on its context, so each position has a separate row in the GRU's table.
        row_indices = torch.arange(token_ids.numel()).view(token_ids.shape)
        words = compute_gru_states(states.flatten(0, 1), row_indices, captions.lengths, self.rnn)
        return replace(captions, values=words)

    def _build_attention_mask(self, captions: Batch) -> Tensor:
        """Return a 4-D mask if possible, because transformers reads a 2-D mask back from a GPU."""
        if self.bert.config.model_type not in _MODEL_TYPES_WITH_4D_MASK:
            return captions.valid_mask.long()
        lowest = torch.finfo(self.bert.dtype).min
        return (~captions.valid_mask).to(self.bert.dtype)[:, None, None] * lowest
