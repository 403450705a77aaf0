"""The page in real Chromium, against a real server on a free port."""

import shutil

import pytest
from playwright.sync_api import expect

from naaf_spec.search import Index, build_index
from tests.web.page_helpers import (
    browser,
    draw_stroke,
    get_top_result,
    open_and_search,
    page,
    serve_index,
)

__all__ = ["browser", "page"]

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def url(corpus):
    with serve_index(corpus.index) as address:
        yield address


def test_type_draw_click_and_hover(page, url, corpus):
    page.goto(url)
    expect(page.locator("#empty")).to_be_visible()
    page.keyboard.type("blue and red")
    expected = Index(corpus.index).search("blue and red", 24)
    expect(page.locator("#results b")).to_have_text([f"{hit.score:.3f}" for hit in expected])
    expect(page.locator("#results .name")).to_have_text([hit.file for hit in expected])
    expect(page.locator("#results img").first).to_have_js_property("naturalWidth", 120)
    expect(page.locator("#empty")).to_be_hidden()

    for _ in "ed":  # Part of a word selects all of it.
        page.keyboard.press("Shift+ArrowLeft")
    draw_stroke(page, 0.15)
    expect(get_top_result(page)).to_have_text("red-blue.png")
    expect(page.locator("#phrases li")).to_have_text(["redleft✕"])
    page.get_by_role("button", name="Remove the box").click()
    draw_stroke(page, 0.85)
    expect(page.locator("#phrases li")).to_have_text(["redright✕"])
    expect(get_top_result(page)).to_have_text("blue-red.png")
    expect(page.locator("#results")).to_have_attribute("aria-busy", "false")

    score = page.locator("#results b").first.inner_text()
    get_top_result(page).click()
    page.get_by_text("Show the score's terms").click()
    expect(page.locator("#score")).to_have_text(score)
    expect(page.locator("#rows .word")).to_have_text(["<start>", "blue", "and", "red", "<end>"])
    photo = page.locator("#photo")
    expect(photo).to_be_visible()
    for word, x in ("blue", 1 / 6), ("red", 5 / 6):
        page.locator("#rows tr", has_text=word).hover()
        region, frame = page.locator("#overlay .region").bounding_box(), photo.bounding_box()
        center = (region["x"] + region["width"] / 2 - frame["x"]) / frame["width"]
        assert center == pytest.approx(x, abs=0.02)

    page.keyboard.press("Escape")
    page.get_by_role("button", name="Clear drawing").click()
    expect(page.locator("#results b")).to_have_text([f"{hit.score:.3f}" for hit in expected])


def test_keyboard_navigation(page, url):
    open_and_search(page, url, "red and blue")
    for key in "Tab", "Tab", "Tab", "Enter", "Tab", "Tab", "Tab", *["ArrowRight"] * 4:
        page.keyboard.press(key)
    expect(page.locator("#phrases li")).to_have_text(["redright✕"])
    expect(get_top_result(page)).to_have_text("blue-red.png")
    for key in ["ArrowLeft"] * 7:
        page.keyboard.press(key)
    expect(get_top_result(page)).to_have_text("red-blue.png")
    expect(page.locator("#results")).to_have_attribute("aria-busy", "false")
    page.keyboard.press("Delete")
    expect(page.locator("#phrases li")).to_have_count(0)
    expect(page.locator("#results")).to_have_attribute("aria-busy", "false")
    for key in "Tab", "Tab", "ArrowRight", "Enter":
        page.keyboard.press(key)
    expect(page.locator("#terms")).to_be_visible()
    for key in *["Tab"] * 4, "Enter", "Tab", "ArrowDown":
        page.keyboard.press(key)
    expect(page.locator("#word-detail b")).to_have_text("red")
    page.keyboard.press("Escape")
    expect(page.locator("#results button").nth(1)).to_be_focused()


@pytest.mark.parametrize(
    "page", [{"viewport": {"width": 340, "height": 700}, "has_touch": True}], indirect=True
)
def test_phone_layout(page, url):
    open_and_search(page, url, "green " + "x" * 80 + " and" * 8)
    for selector in "#status", "#results li":
        expect(page.locator(selector).first).to_be_in_viewport(ratio=1)
    page.get_by_text("Where should it be?").tap()
    page.locator("#words button").first.tap()
    page.locator("canvas").tap(position={"x": 20, "y": 80})
    expect(page.locator("#phrases li")).to_have_text(["greenleft✕"])
    page.get_by_title("red-blue.png").tap()
    page.locator("#verdict .mismatched button", has_text="green").tap()
    expect(page.locator("#overlay .below-boundary")).to_be_visible()
    page.get_by_text("Show the score's terms").tap()
    page.locator("dialog").evaluate("dialog => dialog.scrollTop = dialog.scrollHeight")
    expect(page.locator("#verdict p").first).not_to_be_in_viewport(ratio=1)
    expect(page.get_by_role("button", name="Close")).to_be_in_viewport(ratio=1)
    expect(page.locator("#rows small")).to_have_text(["not in the vocabulary"])
    for selector in "html", "dialog":
        assert page.locator(selector).evaluate("node => node.scrollWidth <= node.clientWidth")


def test_phrase_retains_its_box_when_other_words_are_edited(page, url):
    open_and_search(page, url, "red square")
    for word in "red", "square":
        page.locator("#words button", has_text=word).click()
    draw_stroke(page, 0.15)
    with page.expect_request(lambda request: "pink" in (request.post_data or "")) as request_info:
        page.get_by_role("searchbox").fill("😀 pink red square")
    assert [(p["start"], p["end"]) for p in request_info.value.post_data_json["phrases"]] == [
        (7, 17)
    ]
    page.get_by_role("searchbox").fill("😀 pink red squares")
    expect(page.locator("#phrases li")).to_have_count(0)


def test_loading_error_and_empty_states(page, url):
    open_and_search(page, url, "red")
    pending_routes = []
    page.route("**/api/search", lambda route: pending_routes.append(route))
    with page.expect_request("**/api/search"):
        page.get_by_role("searchbox").fill("blue")
    expect(page.locator("#status")).to_have_text("Searching…")
    pending_routes[0].abort()
    expect(page.get_by_role("alert")).to_contain_text("does not respond")
    expect(page.locator("#results li")).to_have_count(0)
    page.unroute("**/api/search")
    page.get_by_role("button", name="Try again").click()
    expect(get_top_result(page)).to_contain_text("blue")
    page.get_by_role("searchbox").fill("a " * 1100)
    expect(page.get_by_role("alert")).to_contain_text("too long")
    page.get_by_role("searchbox").fill("")
    expect(page.locator("#empty")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_names_and_queries_stay_text(page, workspace, add_photo):
    add_photo(name := '"><i class=injected>&amp;.png')
    (workspace.photos / "red-blue.png").unlink()
    with serve_index(workspace.index) as url:
        open_and_search(page, url, "pink <i class=injected>")
        expect(page.get_by_title("red-blue.png")).to_contain_text("No photo")
        page.get_by_title(name).click()
        expect(page.locator("#verdict")).to_contain_text("pink")
        expect(page.locator("#file")).to_have_text(name)
        expect(page.locator(".injected")).to_have_count(0)


def test_features_without_photos_or_boxes(page, corpus, tmp_path):
    data = shutil.copytree(corpus.data, tmp_path / "data")
    (data / "test_boxes.npy").unlink()
    build_index(data, corpus.run, tmp_path / "index", splits=["test", "dev"])
    with serve_index(tmp_path / "index") as url:
        page.goto(url)
        expect(page.locator("#pointing-error")).to_contain_text("Boxes are needed")
        page.locator("#examples button").first.click()
        page.get_by_role("button", name="Show more").click()
        expect(page.locator("#results li")).to_have_count(40)
        get_top_result(page).click()
        expect(page.locator("#word-detail")).to_contain_text("Boxes are needed")


def test_result_lists_words_first_and_terms_on_demand(page, url):
    open_and_search(page, url, "red green zebra")
    page.get_by_title("red-blue.png").click()
    expect(page.locator("#verdict p")).to_have_text(
        ["Matches: red", "Does not match: green", "Unknown to the model: zebra"]
    )
    assert "<start>" not in page.locator("dialog").inner_text()
    page.locator("#verdict button", has_text="zebra").hover()
    expect(page.locator("#word-detail")).to_contain_text("not in the model's vocabulary")
    expect(page.locator("#overlay .region")).to_have_count(0)
    page.get_by_text("Show the score's terms").click()
    expect(page.locator("#rows tr", has_text="<start>")).to_be_visible()
