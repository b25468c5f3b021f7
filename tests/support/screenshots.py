"""Takes screenshots of the dashboard's pages, at a laptop's and a phone's width, in both themes."""

import re
from itertools import product
from urllib.parse import urljoin, urlsplit

from playwright.sync_api import sync_playwright

from support.browser import chromium

THEMES, WIDTHS = ("light", "dark"), (1280, 390)
MAX_HEIGHT = 6000
_LINKS = "links => links.map(link => link.getAttribute('href'))"


def take(link, paths, folder, *, follow_links):
    """Save each page as NAME-THEME-WIDTH.png, and say which are wider than their window.

    With `follow_links`, also save one page of each further kind that those pages link to.
    """
    pending = list(paths)
    with sync_playwright() as playwright, chromium(playwright) as browser:
        page = browser.new_page()
        page.goto(link)
        for path in pending:
            page.goto(urljoin(link, path))
            for theme, width in product(THEMES, WIDTHS):
                page.emulate_media(color_scheme=theme)
                page.set_viewport_size({"width": width, "height": 800})
                _save(page, folder / f"{_name(path)}-{theme}-{width}.png", width)
            if follow_links:
                for href in page.eval_on_selector_all("a[href^='/']", _LINKS):
                    if _kind(href) not in map(_kind, pending):
                        pending.append(href)


def take_timeline(link, path, file):
    """Save a batch's page down to the end of its timeline, as the README shows it."""
    with sync_playwright() as playwright, chromium(playwright) as browser:
        page = browser.new_page(viewport={"width": WIDTHS[0], "height": 800})
        page.goto(link)
        page.goto(urljoin(link, path))
        box = page.locator(".timeline").bounding_box()
        clip = {"x": 0, "y": 0, "width": WIDTHS[0], "height": box["y"] + box["height"] + 20}
        page.screenshot(path=file, full_page=True, clip=clip)


def _save(page, file, width):
    size = "[document.documentElement.scrollWidth, document.documentElement.scrollHeight]"
    needed, height = page.evaluate(size)
    if needed > width:
        print(f"{file.name} is {needed} pixels wide")
    clip = {"x": 0, "y": 0, "width": needed, "height": min(height, MAX_HEIGHT)}
    page.screenshot(path=file, full_page=True, clip=clip)


def _kind(href):
    """Return the path without its id, which is always the second part."""
    first, *rest = urlsplit(href).path.strip("/").split("/")
    return first, len(rest), *rest[1:]


def _name(path):
    return re.sub(r"[^\w-]+", "-", path).strip("-") or "overview"
