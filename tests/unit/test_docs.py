import re
import shlex
import tomllib
from itertools import takewhile
from typing import get_args

import click
import pytest

from loopd.cli.main import loopd
from loopd.config import loader, templates
from loopd.statemachine.kinds import StopReason
from support.generated_docs import DOCS, PART, refreshed

ROOT = DOCS.parent
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", *MANUAL]
GUIDES = sorted(DOCS.glob("guides/*.md"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def shell_commands(text):
    """Return the words of each line in the text's shell blocks."""
    blocks = re.findall(r"```sh\n(.*?)```", PART.sub("", text), re.DOTALL)
    return [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]


def extra_arguments(words):
    """Return the arguments that the `loopd` command does not take. An unknown flag fails."""
    command, rest = loopd, list(takewhile(lambda word: word not in ("<", ">", "|"), words[1:]))
    while isinstance(command, click.Group):
        command = command.get_command(None, rest.pop(0))
        assert command, shlex.join(words)
    _values, extra, _order = command.make_parser(click.Context(command)).parse_args(rest)
    return extra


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_and_flags_in_a_page_exist(page):
    for words in shell_commands(page.read_text()):
        if words[:1] == ["loopd"]:
            assert extra_arguments(words) == [], shlex.join(words)


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.name)
def test_a_guide_opens_with_a_command(guide):
    _title, _summary, example, *_ = guide.read_text().split("\n\n")
    assert example.startswith("```sh\nloopd ")


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in MANUAL if f"]({page.relative_to(ROOT)}) |" not in readme] == []


def test_the_architecture_page_shows_the_real_tree():
    text = (DOCS / "internals/architecture.md").read_text()
    tree = re.search(r"```text\n(.*?)```", text, re.DOTALL)[1]
    shown, parents = set(), []
    for indent, name in re.findall(r"^( *)(\w+)/", tree, re.MULTILINE):
        parents[len(indent) // 2 :] = [name]
        shown.add(ROOT.joinpath(*parents))
    tops = [path.parent for path in ROOT.glob("*/__init__.py")]
    packages = {path.parent for top in tops for path in top.rglob("__init__.py")}
    assert packages - shown == set()
    assert [folder for folder in shown if not folder.is_dir()] == []


@pytest.mark.parametrize("page", sorted(DOCS.glob("internals/*.md")), ids=lambda page: page.name)
def test_the_source_paths_in_a_page_exist(page):
    paths = re.findall(r"`(\w+/[\w/]*(?:/|\.py|\.txt))`", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_every_stop_reason_is_documented():
    text = (DOCS / "reference/stop-reasons.md").read_text()
    assert [reason for reason in get_args(StopReason) if f"`{reason}`" not in text] == []


def test_every_placeholder_is_documented():
    text = (DOCS / "reference/prompts.md").read_text()
    assert [name for name in templates.PLACEHOLDERS if f"`{name}`" not in text] == []
