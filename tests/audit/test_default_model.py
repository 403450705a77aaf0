"""`naaf audit` without a run."""

import json

import pytest
from scipy.special import logit

from tests.search.default_model import boundaries_path, extractor

__all__ = ["boundaries_path", "extractor"]


def test_mismatch_rate_shifts_the_log_odds(naaf, refused, corpus, write_captions, tmp_path):
    captions = write_captions(("red-blue.png", "dog and ball"), ("red-blue.png", "dog and cat"))
    arguments = "audit", corpus.photos, "--captions", captions, "--out", tmp_path / "audit"

    even, rare = (
        json.loads(naaf(*arguments, "--json", *options))[0]
        for options in ([], ["--mismatch-rate", 0.1])
    )

    assert max(even["words"], key=lambda word: word["probability"])["text"] == "cat"
    assert logit(rare["probability"]) - logit(even["probability"]) == pytest.approx(logit(0.1))
    assert "mismatch_rate" in refused(*arguments, "--run", corpus.run, "--mismatch-rate", 0.1)
