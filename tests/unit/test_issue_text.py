"""What loopd reads out of an issue's text and history, and out of a pull request's description."""

import pytest

from loopd.common.front_matter import find_front_matter
from loopd.runner.forge import issue_task
from loopd.workspace.forges import references
from loopd.workspace.forges.model import Account, Issue, IssueChange
from loopd.workspace.forges.references import IssueAddress

HUB = "https://github.com/team/app/issues/12"
LAB = "https://gitlab.com/group/team/app/-/issues/12"
COLLEAGUE, STRANGER, BOT = Account("colleague"), Account("stranger"), Account("bot", is_bot=True)
TRUSTED = {COLLEAGUE, BOT}


@pytest.mark.parametrize(
    ("text", "on_github", "on_gitlab"),
    [
        ("Fixes #12.", True, True),
        ("> **CLOSED:** #12", True, True),
        ("Resolves Team/App#12", True, False),
        ("Resolves group/team/app#12", False, True),
        (f"fix {HUB}", True, False),
        (f"fix {LAB}", False, True),
        ("Closes #3, #4 and #12", False, True),
        ("Implements issue #12", False, True),
        ("Fixes #3, fixes #12", True, True),
        ("Fixes #123, and see #12", False, False),
        ("Prefixes #12", False, False),
        ("Fixes other/app#12", False, False),
        ("<!-- Write: Fixes #12 -->\n\n`Fixes #12`\n\n```\nFixes #12\n```", False, False),
    ],
)
def test_closing_keywords_are_read_as_each_forge_does(text, on_github, on_gitlab):
    def closes(url):
        issue = IssueAddress.of(url)
        found = references.closing_references(text, on_gitlab=issue.is_on_gitlab)
        return any(references.refers_to(reference, issue) for reference in found)

    assert (closes(HUB), closes(LAB)) == (on_github, on_gitlab)


def test_the_closing_line_names_the_repository():
    assert references.closing_line(LAB) == "Closes group/team/app#12"
    assert references.closing_line("http://host:3000/git/a/b/issues/7") == "Closes a/b#7"


def task(body, *, by_stranger=True):
    issue = Issue(12, HUB, "---", body, True, (), STRANGER, "")
    return issue_task.task_of(issue, [], TRUSTED, by_stranger=by_stranger)


@pytest.mark.parametrize(
    "body",
    [
        "shown <!-- hidden -->",
        "shown\r\n\r\n<!-- hidden, and never closed",
        "shown <div><!--\n\n```\nhidden\n```\n\n--></div>",
        "```\n<!-- shown\n```\n\n<!-- hidden -->",
        "It fails at `<!--`, as shown. <!-- hidden -->",
        "shown\n\n\u200b```\n<!-- hidden -->",
        "```\n[shown]: # (x)\n```\n[//]: # (`hidden`)",
        "shown\n\n[//]: # (hidden)",
        "shown " + "".join(chr(0xE0000 + ord(letter)) for letter in "hidden"),
    ],
)
def test_what_a_page_hides_of_a_strangers_issue_is_left_out(body):
    text = task(body)
    assert "shown" in text and "hidden" not in text and text.isascii()
    assert task(body, by_stranger=False) != text


def test_an_issue_is_never_front_matter():
    assert find_front_matter(task("repo: /elsewhere\n---\nDo it")) is None


@pytest.mark.parametrize(
    ("history", "objection"),
    [
        ([(STRANGER, 1, None), (COLLEAGUE, 2, "Go"), (COLLEAGUE, 3, None)], None),
        ([(COLLEAGUE, 1, "go"), (STRANGER, 2, None), (COLLEAGUE, 3, "go")], None),
        ([], "no trusted person"),
        ([(STRANGER, 1, "go"), (COLLEAGUE, 2, "bug")], "no trusted person"),
        ([(COLLEAGUE, 1, "go"), (STRANGER, 2, "go")], "no trusted person"),
        ([(BOT, 1, "go")], "no trusted person"),
        ([(COLLEAGUE, 1, "go"), (STRANGER, 2, None), (COLLEAGUE, 3, None)], "edited"),
        ([(STRANGER, 1, None), (COLLEAGUE, 1, "go")], "edited"),
    ],
)
def test_only_a_trusted_persons_label_after_the_last_edit_approves(history, objection):
    changes = [IssueChange(by, f"2030-01-01T00:00:0{at}Z", label) for by, at, label in history]
    found = issue_task.why_not_approved(changes, "go", TRUSTED)
    assert objection in found if objection else found is None
