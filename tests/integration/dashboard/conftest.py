"""The browser of the dashboard's tests."""

import pytest
from playwright.sync_api import expect, sync_playwright

from support.browser import chromium

expect.set_options(timeout=60_000)


# Not for the whole session: while Playwright is open, no other test can start an event loop.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, chromium(playwright) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Yield a browser page. Any console error, dialog or external request fails the test."""
    problems = []

    def on_console(message):
        if message.type == "error":
            problems.append(message.text)

    def on_dialog(dialog):
        problems.append(dialog.message)
        dialog.dismiss()

    def on_request(request):
        if "//127.0.0.1:" not in request.url:
            problems.append(request.url)

    with browser.new_context() as context:
        page = context.new_page()
        page.on("console", on_console)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", on_dialog)
        page.on("request", on_request)
        yield page
        assert problems == []
