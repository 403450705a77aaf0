"""Map words to ids, with `<start>` and `<end>` around each caption, as the authors' code does."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from naaf_spec.data.batch import Caption, Tokens
from naaf_spec.data.precomp import Dataset
from naaf_spec.errors import NaafError
from naaf_spec.runtime import files
from naaf_spec.text.words import SPLITTER_VERSION, find_word_spans, split_words

PAD, START, END, UNKNOWN = SPECIAL_TOKENS = "<pad>", "<start>", "<end>", "<unk>"
MIN_COUNT = 4
VOCABULARY_FILE = "vocabulary.json"


class Vocabulary:
    """Word ids in the authors' file format. The special ids differ between their files."""

    def __init__(self, ids: dict[str, int], splitter_version: int = SPLITTER_VERSION) -> None:
        self.ids, self.splitter_version = ids, splitter_version

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def from_captions(cls, captions: Iterable[str], min_count: int = MIN_COUNT) -> Self:
        """Build the vocabulary of the words that occur at least `min_count` times in `captions`."""
        counts = Counter(word for caption in captions for word in split_words(caption))
        words = sorted(word for word, count in counts.items() if count >= min_count)
        return cls({word: index for index, word in enumerate([*SPECIAL_TOKENS, *words])})

    @classmethod
    def from_dataset(cls, data: Dataset, min_count: int = MIN_COUNT) -> Self:
        """Build the vocabulary of the train and dev captions of `data`."""
        vocabulary = cls.from_captions(
            data.read_captions("train") + data.read_captions("dev"), min_count
        )
        if len(vocabulary) == len(SPECIAL_TOKENS):
            raise NaafError(
                f"No word occurs {min_count} times in the captions of {data.directory}. "
                "Lower `min_count`, or add captions."
            )
        return vocabulary

    @classmethod
    def read(cls, path: Path, default_splitter_version: int = SPLITTER_VERSION) -> Self:
        """Read a vocabulary file. `default_splitter_version` applies if the file states none."""
        match content := files.read_json(path):
            case {"word2idx": dict(ids)}:
                version = content.get("splitter_version", default_splitter_version)
            case _:
                raise NaafError(f"{path} is not a vocabulary: it has no `word2idx`.")
        if missing_tokens := [token for token in SPECIAL_TOKENS if token not in ids]:
            raise NaafError(f"{path} lacks {', '.join(missing_tokens)}.")
        if {value for value in ids.values() if type(value) is int} != set(range(len(ids))):
            raise NaafError(f"{path} must number its {len(ids)} words from 0, each once.")
        if version not in range(1, SPLITTER_VERSION + 1):
            raise NaafError(f"{path} has splitter_version={version}. Upgrade naaf-spec to read it.")
        return cls(ids, version)

    @classmethod
    def restore(cls, directory: Path) -> Self:
        """Read the vocabulary of the run `directory`, with the splitter of its training."""
        return cls.read(directory / VOCABULARY_FILE, default_splitter_version=1)

    def save(self, path: Path) -> None:
        """Write the ids alone, in the authors' format."""
        files.write_json(path, {"word2idx": self.ids})

    def save_assets(self, directory: Path) -> None:
        """Write the file that `restore` reads from the run `directory`."""
        content = {"splitter_version": self.splitter_version, "word2idx": self.ids}
        files.write_json(directory / VOCABULARY_FILE, content)

    def split_words(self, text: str) -> list[str]:
        """Split `text` with this vocabulary's splitter."""
        return split_words(text, self.splitter_version)

    def encode(self, text: str) -> list[int]:
        """Return the ids of `<start>`, the words of `text` and `<end>`."""
        unknown_id = self.ids[UNKNOWN]
        return [self.ids.get(word, unknown_id) for word in (START, *self.split_words(text), END)]

    def tokenize_caption(self, caption: Caption) -> Tokens:
        """Return the ids of `caption`. Each word of a phrase takes the phrase's box."""
        ids = self.encode(caption.text)
        if not caption.phrases:
            return Tokens(ids)
        return Tokens.from_phrase_boxes(ids, self.get_token_spans(caption.text), caption.phrases)

    def get_token_spans(self, text: str) -> list[tuple[int, int]]:
        """Return the start and end offsets in `text` of each id that `encode` returns."""
        return [(0, 0), *find_word_spans(text, self.split_words(text)), (0, 0)]
