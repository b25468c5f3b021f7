import re
import tomllib

import pytest

from loopd.config import loader, templates
from support.generated_docs import DOCS, refreshed

PAGES = [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_current_and_its_links_and_config_examples_work(page):
    text = page.read_text()
    assert refreshed(page) == text, "run `make docs`"
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"
    for example in re.findall(r"```toml\n(.*?)```", text, re.DOTALL):
        loader.validate(tomllib.loads(example), page.name)


def test_every_placeholder_is_documented():
    text = (DOCS / "reference/prompts.md").read_text()
    assert [name for name in templates.PLACEHOLDERS if f"`{name}`" not in text] == []
