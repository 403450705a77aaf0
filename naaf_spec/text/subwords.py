"""Apply a subword tokenizer of the `tokenizers` library to captions."""

lazy import tokenizers

from naaf_spec.data.batch import Caption, Tokens


def encode_text(tokenizer: tokenizers.Tokenizer, text: str) -> tokenizers.Encoding:
    """Encode `text`. A lone surrogate is read as one "?", so that the offsets still fit `text`."""
    return tokenizer.encode(text.encode(errors="replace").decode())


def tokenize_subwords(tokenizer: tokenizers.Tokenizer, caption: Caption) -> Tokens:
    """Return the subword ids of `caption`. Each subword of a phrase takes the phrase's box."""
    return build_tokens(encode_text(tokenizer, caption.text), caption)


def build_tokens(encoding: tokenizers.Encoding, caption: Caption) -> Tokens:
    """Convert the `encoding` of `caption.text` to `Tokens`."""
    if not caption.phrases:
        return Tokens(encoding.ids)
    return Tokens.from_phrase_boxes(encoding.ids, encoding.offsets, caption.phrases)


def get_subword_strings(tokenizer: tokenizers.Tokenizer, text: str) -> list[str]:
    """Return each token's characters in `text`, or the token itself if it covers none."""
    encoding = encode_text(tokenizer, text)
    # SentencePiece gives a lone word boundary the offsets of the letter after it.
    return [
        "<space>" if token == "▁" else text[start:end].strip() or token
        for (start, end), token in zip(encoding.offsets, encoding.tokens, strict=True)
    ]


def get_subword_spans(tokenizer: tokenizers.Tokenizer, text: str) -> list[tuple[int, int]]:
    """Return each token's start and end offsets in `text`, without leading whitespace."""
    encoding = encode_text(tokenizer, text)
    return [
        (end if token == "▁" else end - len(text[start:end].lstrip()), end)
        for (start, end), token in zip(encoding.offsets, encoding.tokens, strict=True)
    ]


def find_unknown_subwords(tokenizer: tokenizers.Tokenizer, text: str) -> list[str]:
    """Return the distinct substrings of `text` that are encoded as the unknown token."""
    unknown_ids = {tokenizer.token_to_id(token) for token in ("[UNK]", "<unk>")}
    pairs = zip(encode_text(tokenizer, text).ids, get_subword_strings(tokenizer, text), strict=True)
    return list(dict.fromkeys(string for token_id, string in pairs if token_id in unknown_ids))
