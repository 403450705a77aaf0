"""Real Chromium, and a real server on a free port."""

import shutil
import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from naaf_spec.search import Index
from naaf_spec.web.server import create_server, open_listener

expect.set_options(timeout=30_000)


@contextmanager
def serve_index(index):
    server = create_server(Index(index))
    with open_listener("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, request):
    """Any script error, or request to another host, fails the test."""
    page, errors = browser.new_page(**getattr(request, "param", {})), []
    page.on("pageerror", errors.append)
    page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or errors.append(r.url))
    page.on("console", lambda m: "Content Security Policy" in m.text and errors.append(m.text))
    yield page
    page.close()
    assert not errors


def open_and_search(page, url, text):
    page.goto(url)
    page.get_by_role("searchbox").fill(text)
    expect(page.locator("#status")).to_contain_text("The best")


def get_top_result(page):
    return page.locator("#results .name").first


def draw_stroke(page, x):
    frame = page.locator("canvas").bounding_box()

    def move_mouse(dx, y):
        page.mouse.move(frame["x"] + (x + dx) * frame["width"], frame["y"] + y * frame["height"])

    move_mouse(-0.05, 0.45)
    page.mouse.down()
    move_mouse(0.05, 0.5)
    move_mouse(0, 0.55)
    page.mouse.up()


def get_sent_boxes(page, action):
    """Call `action`, and return the boxes of the search that it sends."""
    with page.expect_request("**/api/search") as request_info:
        action()
    return [phrase["box"] for phrase in request_info.value.post_data_json["phrases"]]
