"""Chromium, and the steps that the browser tests share."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.servers import need_program

TIMEOUT_MS = 60_000


@contextmanager
def chromium(url):
    """Gives a page, whose relative addresses are those of `url`."""
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need_program("chromium", "chromium-browser"))
        context = browser.new_context(base_url=url, reduced_motion="reduce")
        context.set_default_timeout(TIMEOUT_MS)
        yield context.new_page()
        browser.close()


@contextmanager
def no_faults(page, url):
    """The test fails if the page logs an error, or asks anything of another host than that of `url`."""
    faults = []
    listeners = {
        "console": lambda message: message.type == "error" and faults.append(message.text),
        "pageerror": lambda error: faults.append(error),
        "request": lambda sent: sent.url.startswith((url, "data:")) or faults.append(sent.url),
    }
    for name, listener in listeners.items():
        page.on(name, listener)
    yield faults
    for name, listener in listeners.items():
        page.remove_listener(name, listener)
    assert not faults, faults


def log_in(page, username, password):
    page.get_by_label("Username").fill(username)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(page, name):
    button(page, name).click()


def follow(page, name):
    """The next page's buttons show before the scripts that serve them have run."""
    page.locator("#content").get_by_role("link", name=name, exact=True).click()
    page.wait_for_load_state()


def pick(page, field, text):
    page.locator(f"[name={field}] + .select2").click()
    page.keyboard.type(text)
    page.locator(".select2-results__option--highlighted", has_text=text).click()
