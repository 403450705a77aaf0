"""The static page of an audit, in real Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from naaf_spec.audit import audit_captions, report

pytestmark = pytest.mark.browser


def test_page_marks_the_word_and_states_what_it_omits(
    workspace, corpus, write_captions, tmp_path, monkeypatch
):
    monkeypatch.setattr(report, "MAX_PAGE_CAPTIONS", 2)
    name, text = "<i class=injected>.png", "red, <b class=injected> pink&amp; " + "x" * 80
    shutil.copy(workspace.photos / "red-blue.png", workspace.photos / name)
    captions = write_captions(*[(name, text)] * 3, ("red-blue.png", "red"))
    audit_captions(workspace.photos, captions, run=corpus.run, out=tmp_path / "audit")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 340, "height": 700})
        page.goto((tmp_path / "audit" / "index.html").as_uri())

        assert page.locator(".caption").all_inner_texts() == [text] * 2
        expect(page.locator("article mark")).to_have_text(["pink"] * 2)
        expect(page.locator(".file").first).to_have_text(name)
        expect(page.locator(".injected")).to_have_count(0)
        expect(page.locator("img").first).to_have_js_property("naturalWidth", 120)
        expect(page.locator("header")).to_contain_text("omits the other 2, of which 1 are flagged")
        assert page.locator("html").evaluate("node => node.scrollWidth <= node.clientWidth")
