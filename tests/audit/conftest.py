import pytest

from tests.search.fixtures import corpus, extractor, workspace

__all__ = ["corpus", "extractor", "workspace"]


@pytest.fixture
def write_captions(tmp_path):
    """A function that writes pairs of a photo and a caption to a token file."""

    def write_token_file(*pairs):
        path = tmp_path / "captions.txt"
        path.write_text("".join(f"{photo}#0\t{text}\n" for photo, text in pairs), encoding="utf-8")
        return path

    return write_token_file
