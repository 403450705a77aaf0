"""The page in real Chromium, on an index that is built without a run."""

import pytest
from playwright.sync_api import expect

from naaf_spec.search import Index, build_index, point
from tests.search.default_model import boundaries_path, build_earlier_default_index, extractor
from tests.web.page_helpers import (
    browser,
    draw_stroke,
    get_sent_boxes,
    get_top_result,
    open_and_search,
    page,
    serve_index,
)

__all__ = ["boundaries_path", "browser", "extractor", "page"]

pytestmark = pytest.mark.browser


@pytest.fixture
def url(workspace):
    build_index(workspace.photos, None, workspace.index)
    with serve_index(workspace.index) as address:
        yield address


def test_url_restores_the_search_and_drawing(page, url, workspace):
    open_and_search(page, url, "dog and ball")
    page.locator("#words button", has_text="dog").click()
    boxes = get_sent_boxes(page, lambda: draw_stroke(page, 0.85))
    shared_url = page.url
    query = point("dog and ball", {"dog": boxes[0]})
    expected_names = [hit.file for hit in Index(workspace.index).search(query, 24)]
    assert get_sent_boxes(page, page.reload) == boxes
    expect(page.locator("#phrases li")).to_have_text(["dogright✕"])

    page.get_by_role("searchbox").clear()
    page.keyboard.type("view of a")
    page.keyboard.press("Enter")
    expect(page.locator("#phrases li")).to_have_count(0)
    for _ in range(3):  # Slow typing may have added an entry or two.
        if page.url != shared_url:
            page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("dog and ball")
    expect(page.locator("#results .name")).to_have_text(expected_names)
    assert get_sent_boxes(page, page.go_back) == []

    page.goto("about:blank")
    assert get_sent_boxes(page, lambda: page.goto(shared_url)) == boxes
    assert get_sent_boxes(page, lambda: page.goto(shared_url[:-9])) == []


def test_undo_removes_the_last_stroke_and_leaves_the_query(page, url):
    page.goto(url)
    page.keyboard.type("dog and ball")
    for word, x in ("dog", 0.15), ("ball", 0.85):
        page.locator("#words button", has_text=word).click()
        draw_stroke(page, x)
    phrases = page.locator("#phrases li")
    expect(phrases).to_have_count(2)
    page.keyboard.press("Control+z")
    expect(phrases).to_have_text(["dogleft✕"])
    page.get_by_role("button", name="Undo").click()
    expect(phrases).to_have_count(0)
    page.keyboard.press("Control+z")
    expect(page.get_by_role("searchbox")).to_have_value("dog and ball")


def test_two_strokes_both_count(page, url):
    open_and_search(page, url, "dog and ball")
    [left_box] = get_sent_boxes(page, lambda: draw_stroke(page, 0.2))
    [joined_box] = get_sent_boxes(page, lambda: draw_stroke(page, 0.8))
    assert (joined_box[0], joined_box[2]) == (left_box[0], pytest.approx(0.9, abs=0.01))
    expect(page.locator("#hint")).to_contain_text("All 2 strokes count")
    page.locator("#words button", has_text="dog").click()
    draw_stroke(page, 0.2)
    expect(page.locator("#hint")).to_contain_text("replaced the box of “dog and ball”")


def test_result_lists_words_first_and_terms_on_demand(page, url):
    open_and_search(page, url, "dog and cat zebra")
    get_top_result(page).click()
    expect(page.locator("#verdict p")).to_have_text(
        [
            "Matches: dog",
            "Does not match: cat",
            "Unknown to the model: zebra",
            "No evidence either way: and",
        ]
    )
    expect(page.locator("#score")).to_be_hidden()
    page.locator("#verdict button", has_text="dog").hover()
    expect(page.locator("#overlay .region")).to_be_visible()
    page.locator("#verdict button", has_text="and").hover()
    expect(page.locator("#word-detail")).to_contain_text("no evidence")
    expect(page.locator("#overlay .region")).to_have_count(0)
    page.get_by_text("Show the score's terms").click()
    expect(page.locator("#rows tr.against .word")).to_have_text(["cat"])
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    expect(page.locator("#empty")).to_be_visible()


def test_last_of_65_words_counts(page, url):
    open_and_search(page, url, "dog " * 64 + "cat")
    get_top_result(page).click()
    expect(page.locator("#verdict .mismatched button")).to_have_text(["cat"])


@pytest.mark.parametrize(
    "page", [{"viewport": {"width": 340, "height": 700}, "has_touch": True}], indirect=True
)
def test_results_and_close_are_in_reach_on_a_phone(page, url):
    open_and_search(page, url, "dog and cat " * 4)
    for selector in "#status", "#results li":
        expect(page.locator(selector).first).to_be_in_viewport(ratio=1)
    get_top_result(page).tap()
    page.get_by_text("Show the score's terms").tap()
    page.locator("dialog").evaluate("dialog => dialog.scrollTop = dialog.scrollHeight")
    expect(page.locator("#verdict p").first).not_to_be_in_viewport(ratio=1)
    expect(page.get_by_role("button", name="Close")).to_be_in_viewport(ratio=1)


def test_same_query_shows_an_updated_index(page, url, workspace):
    open_and_search(page, url, "view")
    (workspace.photos / "red-blue.png").unlink()
    build_index(workspace.photos, None, workspace.index)
    page.get_by_role("button", name="Search").click()
    expect(page.locator("#results li")).to_have_count(19)
    expect(page.locator("#index-summary")).to_contain_text("19 photos")


def test_new_search_scrolls_to_the_best_hits(page, url):
    open_and_search(page, url, "view")
    page.locator("#results li").last.scroll_into_view_if_needed()
    expect(get_top_result(page)).not_to_be_in_viewport()
    page.get_by_role("searchbox").fill("of a")
    expect(page.locator("#results li").first).to_be_in_viewport(ratio=1)


def test_deleted_photo_has_a_message(page, url, workspace):
    open_and_search(page, url, "view")
    (workspace.photos / "red-blue.png").unlink()
    page.get_by_title("red-blue.png").click()
    expect(page.locator("#photo-message")).to_contain_text("deleted")


def test_suspended_server_has_a_message_until_it_resumes(page, url):
    open_and_search(page, url, "view")
    pending_routes = []
    page.route("**/api/search", lambda route: pending_routes.append(route))
    page.get_by_role("button", name="Search").click()
    expect(page.get_by_role("alert")).to_contain_text("has not responded")
    pending_routes[0].continue_()
    expect(page.locator("#results li")).to_have_count(20)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_earlier_default_index_states_its_limits_and_how_to_rebuild_it(page, workspace):
    """Its tiny SigLIP reads 8 tokens."""
    build_earlier_default_index(workspace.photos, workspace.index)
    with serve_index(workspace.index) as url:
        page.goto(url)
        expect(page.locator("#pointing-error")).to_contain_text("index the photos again")
        for selector in "#pointing", "#pointing-tip", "#explain-tip":
            expect(page.locator(selector)).to_be_hidden()
        open_and_search(page, url, "a " * 7)
        expect(page.locator("#status mark")).to_have_count(0)
        page.get_by_role("searchbox").fill("a " * 8)
        expect(page.locator("#status mark")).to_contain_text("The end of the query is ignored")
        get_top_result(page).click()
        expect(page.locator("#photo")).to_be_visible()
        expect(page.locator("#verdict")).to_contain_text("index the photos again")
