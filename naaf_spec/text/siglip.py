"""SigLIP's frozen text tower. A run records the backbone's version, and stores no copy of it."""

import functools
import json
import logging
from collections import ChainMap
from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, Self

import pydantic
import torch
from torch import Tensor
from torch.nn import functional as F
lazy import tokenizers
lazy import transformers

from naaf_spec.data.batch import Batch, Caption, Tokens
from naaf_spec.data.extractor_config import ExtractorConfig, TowerPrecision
from naaf_spec.data.pretrained import (
    autocast_context,
    cast_linear_layers,
    find_backbone_file,
    load_pretrained,
    load_pretrained_model,
    resolve_backbone,
    wrap_load_errors,
)
from naaf_spec.errors import NaafError, format_validation_error
from naaf_spec.runtime import files
from naaf_spec.runtime.cache import get_cache_path, read_cached_outputs, write_cached_outputs
from naaf_spec.text.subwords import (
    build_tokens,
    encode_text,
    find_unknown_subwords,
    get_subword_strings,
)

SIGLIP_FILE = "siglip.json"
TEXTS_PER_THREAD, GPU_BATCH_SIZE = 12, 64
"""On a CPU, a larger batch's activations leave the cache."""
CACHE_CAPACITY = 1 << 30
"""The number of output elements that training caches. The tower costs far more than a step."""

type TokenIds = tuple[int, ...]

log = logging.getLogger(__name__)


class SiglipTextConfig(pydantic.BaseModel, frozen=True):
    """The content of `SIGLIP_FILE`, except the tokenizer. Version 0.1.0 wrote no optional field."""

    name: str
    """The backbone: a model name on the Hugging Face Hub, or a directory."""
    length: int = pydantic.Field(gt=0)
    """The number of tokens to which every text is padded or truncated."""
    precision: TowerPrecision
    weights: str | None = None
    """The backbone's digest, as in `ExtractorConfig`."""
    revision: str | None = None
    """The commit on the Hub."""
    pad_id: int | None = None
    """The id of the padding token. None repeats the end-of-text token."""


class FrozenSiglipTextTower:
    """SigLIP's tokenizer and text network. The network is loaded on first use."""

    def __init__(self, config: SiglipTextConfig, tokenizer: tokenizers.Tokenizer) -> None:
        self.config, self.tokenizer = config, tokenizer
        tokenizer.no_padding()
        tokenizer.enable_truncation(config.length)
        tokenizer.encode_special_tokens = True  # A "</s>" in a caption is ordinary text.
        self.cache_enabled = False
        self._cache: dict[TokenIds, Tensor] = {}
        self._cache_capacity = CACHE_CAPACITY
        self._previous_states: dict[TokenIds, Tensor] = {}
        self._has_logged_truncation = False

    @classmethod
    def from_extractor(cls, extractor: Mapping[str, Any] | None) -> Self:
        """Return the text tower of the backbone that the settings `extractor` describe."""
        if not extractor or extractor.get("kind") != "dual":
            raise NaafError(
                "This model needs SigLIP's features: "
                "naaf extract PHOTOS --backbone google/siglip-base-patch16-224 --out DATA"
            )
        settings = ExtractorConfig.from_settings(extractor)
        with wrap_load_errors(settings.backbone):
            name, weights, revision = resolve_backbone(
                settings.backbone, settings.weights, settings.revision
            )
            text_config = load_pretrained(transformers.AutoConfig, name, revision).text_config
            tokenizer, pad_id = _load_tokenizer(name, revision)
        config = SiglipTextConfig(
            name=name,
            length=text_config.max_position_embeddings,
            precision=settings.precision,
            weights=weights,
            revision=revision,
            pad_id=pad_id,
        )
        return cls(config, tokenizer)

    @classmethod
    def restore(cls, directory: Path) -> Self:
        """Rebuild the tower that `save` wrote to the run `directory`."""
        content = files.read_json(path := directory / SIGLIP_FILE)
        try:
            config = SiglipTextConfig.model_validate(content)
            return cls(config, tokenizers.Tokenizer.from_str(json.dumps(content["tokenizer"])))
        except pydantic.ValidationError as error:
            cause = format_validation_error(error)
        except Exception as error:  # `tokenizers` raises no narrower type.
            cause = str(error)
        raise NaafError(f"{path} does not describe a SigLIP model: {cause}")

    def save(self, directory: Path) -> None:
        """Write the configuration and the tokenizer to the run `directory`."""
        content = self.config.model_dump(exclude_none=True)
        content["tokenizer"] = json.loads(self.tokenizer.to_str())
        files.write_json(directory / SIGLIP_FILE, content)

    def tokenize_caption(self, caption: Caption) -> Tokens:
        """Return the tokens of `caption`. The first truncated caption logs a warning."""
        encoding = encode_text(self.tokenizer, caption.text)
        if not self._has_logged_truncation and encoding.overflowing:
            log.warning("SigLIP reads only the first %d tokens of a text.", self.config.length - 1)
            self._has_logged_truncation = True
        return build_tokens(encoding, caption)

    def get_token_strings(self, text: str) -> list[str]:
        """Return a display string for each token of `text`."""
        return get_subword_strings(self.tokenizer, text)

    def find_unknown_words(self, text: str) -> list[str]:
        """Return the distinct substrings of `text` that the tokenizer has no token for."""
        return find_unknown_subwords(self.tokenizer, text)

    def can_read_word(self, word: str) -> bool:
        """Return False for an unknown token, or for a script that is split into raw bytes."""
        tokens = encode_text(self.tokenizer, word).tokens
        has_bytes = any(token.startswith("<0x") for token in tokens)
        is_other_script = has_bytes and not any(map(str.isascii, word))
        return not (is_other_script or self.find_unknown_words(word))

    def is_truncated(self, text: str) -> bool:
        """Return whether `text` has more tokens than the tower has positions."""
        return bool(encode_text(self.tokenizer, text).overflowing)

    @torch.no_grad()
    def __call__(self, captions: Batch) -> tuple[Tensor, Tensor]:
        """Return SigLIP's embedding of each caption, and a vector in that space for each token."""
        device, lengths = captions.values.device, captions.lengths
        rows = zip(captions.to_cpu().values.tolist(), lengths.tolist(), strict=True)
        states = self._get_states([tuple(ids[:length]) for ids, length in rows], device)
        # One gather pads the batch, where `pad_sequence` would launch a copy for each caption.
        positions, row_counts = torch.arange(int(lengths.max()) + 1), lengths + 1
        indices = (row_counts.cumsum(0) - lengths)[:, None] + positions
        indices *= positions < row_counts[:, None]
        table = torch.cat([torch.zeros_like(states[0][:1]), *states])
        padded = F.embedding(indices.to(device, non_blocking=True), table)
        return padded[:, 0], padded[:, 1:]

    def encode_texts(self, texts: Sequence[str], device: torch.device) -> Tensor:
        """Return SigLIP's embedding of each of `texts`."""
        token_ids = [tuple(encode_text(self.tokenizer, text).ids) for text in texts]
        return self.encode_token_ids(token_ids, device)

    @torch.no_grad()
    def encode_token_ids(self, texts: Sequence[TokenIds], device: torch.device) -> Tensor:
        """Return SigLIP's embedding of each of the tokenized `texts`."""
        return torch.stack([states[0] for states in self._get_states(texts, device)])

    def _get_states(self, texts: Sequence[TokenIds], device: torch.device) -> list[Tensor]:
        """Return for each text its embedding and then its token vectors, using the caches.

        The previous call's states are always cached, because texts are scored and then assessed.
        """
        cached = ChainMap(self._previous_states, self._cache)
        states = {text: cached[text].to(device) for text in texts if text in cached}
        uncached_texts = [text for text in dict.fromkeys(texts) if text not in states]
        for text, text_states in self._load_states(uncached_texts, device).items():
            states[text] = text_states.to(device)
            if self.cache_enabled and self._cache_capacity > 0:
                self._cache[text] = states[text]
                self._cache_capacity -= text_states.numel()
        self._previous_states = states
        return [states[text] for text in texts]

    def _load_states(
        self, texts: Sequence[TokenIds], device: torch.device
    ) -> dict[TokenIds, Tensor]:
        """Read from the cache on disk, if there is one, and compute what it lacks."""
        config = self.config
        name = f"siglip-text-{config.weights}-{config.precision}-{config.pad_id}"
        path = get_cache_path(name) if config.weights and texts else None
        states = read_cached_outputs(path, texts) if path else {}
        cpu_batch_size = TEXTS_PER_THREAD * torch.get_num_threads()
        batch_size = cpu_batch_size if device.type == "cpu" else GPU_BATCH_SIZE
        for chunk in batched([x for x in texts if x not in states], batch_size, strict=False):
            outputs = zip(chunk, self._run_network(chunk, device), strict=True)
            new_states = {text: torch.cat([x[-1:], x[: len(text)]]) for text, x in outputs}
            if path:
                write_cached_outputs(path, new_states)
            states |= new_states
        return states

    def _run_network(self, texts: Sequence[TokenIds], device: torch.device) -> Tensor:
        """Encode `texts` as SigLIP was trained: padded to the full length, with no mask."""
        pad_id, length = self.config.pad_id, self.config.length
        padded = [
            [*text, *[text[-1] if pad_id is None else pad_id] * (length - len(text))]
            for text in texts
        ]
        network = self._network.to(device)
        with autocast_context(device, self.config.precision):
            output = network(torch.tensor(padded).to(device, non_blocking=True))
            states: Tensor = network.head(output.last_hidden_state)
        return states.float()

    @functools.cached_property
    def _network(self) -> Any:
        name = self.config.name
        with wrap_load_errors(name), torch.random.fork_rng(devices=[]):
            version = resolve_backbone(name, self.config.weights, self.config.revision)
            network = load_pretrained_model(transformers.SiglipTextModel, name, version.revision)
        cast_linear_layers(network, self.config.precision)
        return network


def _load_tokenizer(name: str, revision: str | None) -> tuple[tokenizers.Tokenizer, int | None]:
    """Return the tokenizer of the backbone `name` and its padding id, as its files configure them.

    `AutoTokenizer` needs sentencepiece for SigLIP, and ignores `do_lower_case` for SigLIP 2.
    """
    if not (tokenizer_path := find_backbone_file(name, "tokenizer.json", revision)):
        raise NaafError(f"The backbone {name} has no tokenizer.json, which its text tower needs.")
    tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_path))
    options_path = find_backbone_file(name, "tokenizer_config.json", revision)
    options = files.read_json(options_path) if options_path else {}
    steps = [tokenizer.normalizer] if tokenizer.normalizer else []
    if options.get("do_lower_case") and not (steps and "a" in steps[0].normalize_str("A")):
        normalizers = tokenizers.normalizers
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *steps])
    match options:
        case {"pad_token": str(token) | {"content": str(token)}}:
            return tokenizer, tokenizer.token_to_id(token)
    return tokenizer, None
