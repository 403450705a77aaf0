"""Results that the README and the pages quote equal those in the result files."""

import json

import pytest
from mkdocs.exceptions import PluginError

from docsite import quotes


@pytest.mark.parametrize("page", quotes.list_pages(), ids=lambda page: page.stem)
def test_quoted_results_are_current(page):
    text = page.read_text(encoding="utf-8")
    assert quotes.update_quotes(text) == text, "Run: python -m docsite.quotes"


@pytest.fixture
def result_files(tmp_path, monkeypatch):
    monkeypatch.setattr(quotes, "ROOT", tmp_path)
    for row, values in {"a-1": [10.0, 12.0, 17.0], "b": [14.5]}.items():
        (directory := tmp_path / "results/toy/rows" / row).mkdir(parents=True)
        for seed, value in enumerate(values):
            report = {"metrics": {"t2i": {"r1": value}}, "near_misses": {"all": 2 * value}}
            (directory / f"toy.seed-{seed}.json").write_text(json.dumps({"report": report}))
            report["metrics"]["t2i"]["r1"] *= 2
            (directory / f"other.seed-{seed}.json").write_text(json.dumps({"report": report}))


@pytest.mark.usefixtures("result_files")
@pytest.mark.parametrize(
    ("stale", "expression", "expected"),
    [
        ("R@1 is 99", "toy a-1 t2i.r1", "R@1 is 13"),
        ("± 0.00", "toy a-1 t2i.r1 sd", "± 3.61"),  # The square root of (9 + 1 + 16) / 2.
        ("0.0", "toy a-1 - b t2i.r1", "−1.5"),
        ("−9.9", "toy b - a-1 t2i.r1", "1.5"),
        ("0.0", "toy/other b t2i.r1", "29.0"),
        ("5-0", "toy b near_misses.all", "5-29"),
    ],
)
def test_quote_is_recomputed_with_the_same_decimals(stale, expression, expected):
    comment = f"<!-- result: {expression} -->"
    assert quotes.update_quotes(stale + comment) == expected + comment


@pytest.mark.usefixtures("result_files")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1<!-- result: toy c t2i.r1 -->", "no result file"),
        ("1<!-- result: toy b t2i.r2 -->", "no metric"),
        ("1<!-- result: toy b -->", "Expected"),
        ("1%<!-- result: toy b t2i.r1 -->", "must directly follow a number"),
    ],
)
def test_invalid_quote_fails_the_build(text, message):
    with pytest.raises(PluginError, match=message):
        quotes.update_quotes(text)
