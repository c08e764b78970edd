"""Walking a page by keyboard, in the dark theme and at a phone's width."""

from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

SCRIPT = Path(__file__).with_name("legibility.js").read_text()
#: A date's box takes a press of Tab for each of its parts, so a walk needs several rounds.
MOST_ROUNDS = 30


@contextmanager
def dark_phone(page):
    size = page.viewport_size
    page.set_viewport_size({"width": 375, "height": 740})
    page.emulate_media(color_scheme="dark")
    try:
        yield
    finally:
        page.set_viewport_size(size)
        page.emulate_media(color_scheme="light")


def walk(page):
    """Presses Tab through the whole page. Returns what is wrong with its colours, its width and its focus."""
    page.wait_for_load_state()
    # A preview that arrived during the walk would move the controls below it.
    expect(page.locator("[data-preview]:empty")).to_have_count(0)
    audit = page.evaluate_handle(SCRIPT)
    for _ in range(MOST_ROUNDS):
        if not (left := audit.evaluate("audit => audit.left()")):
            break
        for _ in range(left):
            page.keyboard.down("Tab")
    page.keyboard.up("Tab")
    return ["The focus is trapped"] * bool(left) + audit.evaluate("audit => audit.finish()")
