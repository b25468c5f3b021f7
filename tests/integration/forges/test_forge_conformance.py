"""What every forge's client must do: on the real Gitea, and through `gh` and `glab`.

Those two start slowly, so there are few tests, and long ones.
"""

from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from loopd.workspace.forges import gitea_api
from loopd.workspace.forges.forge import ForgeNotFound
from loopd.workspace.forges.model import Account
from support.fake_forge import FakeForge
from support.project import wait_until

HOSTILE = "@app.txt --web {owner} {repo} :id :fullpath\n/close\n/usr/bin é✓ $(x) \\ <b>\n/merge"
LABEL = "-a, {owner} :id &é"


@pytest.fixture(params=["github", "gitlab", "gitea"])
def forge(request, project):
    if request.param == "gitea":
        yield request.getfixturevalue("gitea")
        return
    with FakeForge(project, request.param) as forge:
        yield forge
        assert not forge.refused
        assert not forge.quick_actions


def test_issues(forge):
    first = forge.open_issue("-x {owner} é", "The body", by="stranger")
    forge.label(first, "other")
    forge.unlabel(first, "other")
    forge.label(first, LABEL, by="user")
    second = forge.open_issue("Second", labels=[LABEL, "plain"])
    closed = forge.open_issue("Closed", labels=[LABEL, "plain"])
    forge.close_issue(closed)
    forge.open_issue("Unlabelled")
    client = forge.client()

    issue, other = client.issues(LABEL)
    assert (issue.number, issue.url, issue.is_open) == (first, forge.issue_url(first), True)
    assert (issue.title, issue.body, issue.labels) == ("-x {owner} é", "The body", (LABEL,))
    assert (issue.author, other.number, other.body) == (Account("stranger"), second, "")
    assert datetime.fromisoformat(issue.updated_at).utcoffset() == timedelta(0)
    assert client.issues("plain") == [other]
    assert client.issues("None") == []
    assert not client.issue(closed).is_open
    with pytest.raises(ForgeNotFound, match="has no issue 999"):
        client.issue(999)

    forge.edit_issue(first, "stranger", body="Another body")
    forge.edit_issue(first, "stranger", title="Another title")
    changes = [(change.by.login, change.label) for change in client.changes(client.issue(first))]
    assert changes[:2] == [("colleague", "other"), ("user", LABEL)]
    assert changes[2:] == [("stranger", None), ("stranger", None)]

    forge.comment_on_issue(first, "Hello", by="stranger")
    own = client.post(issue, HOSTILE)
    client.edit(issue, own, f"{HOSTILE}\nMore")
    theirs, ours = client.comments(issue)
    assert (theirs.author.login, theirs.body, theirs.thread) == ("stranger", "Hello", None)
    assert (ours.id, ours.author.login, ours.body) == (own, client.login, f"{HOSTILE}\nMore")
    assert ours.url.startswith(f"{issue.url}#")
    with pytest.raises(ForgeNotFound):
        client.edit(issue, "999999", "It was deleted")

    assert client.can_write(other.author)
    assert not client.can_write(theirs.author)
    assert not client.can_write(Account("nobody"))
    assert not client.can_write(Account(""))


def test_a_pull_request_from_its_draft_to_its_merge(forge):
    branch, title = "loopd/{owner}&a=b#é", "--web @app.txt {repo} :id /close é"
    head = forge.push(branch, {"app.txt": "two\n"})
    forge.push("next", {"app.txt": "three\n"})
    client = forge.client()
    assert client.check().default_branch == "main"
    assert (client.target_has("next"), client.target_has("gone")) == (True, False)

    pull = client.create(branch, "main", title, HOSTILE)
    number = pull.number
    assert (pull.url, pull.state, pull.head) == (forge.pull_info(number)["url"], "open", head)
    assert (pull.title, pull.body, pull.branch, pull.base) == (title, HOSTILE, branch, "main")
    assert (pull.author, pull.is_draft) == (Account("user"), True)
    assert (pull.is_from_fork, pull.fork_url, pull.has_conflict) == (False, None, None)
    assert client.create(branch, "main", "Again", "").number == number
    with pytest.raises(ForgeNotFound):
        client.issue(number)

    client.describe(pull, "New")
    client.mark_ready(replace(pull, title="An outdated title"))
    client.mark_ready(pull)
    wait_until(lambda: client.pull(number).has_conflict is False)
    client.retarget(pull, "next")
    wait_until(lambda: client.pull(pull.url).has_conflict)
    info = forge.pull_info(number)
    assert [info[key] for key in ("title", "body", "draft", "base")] == [
        title,
        "New",
        False,
        "next",
    ]
    client.retarget(pull, "main")

    their_head = forge.push("theirs", {"new.txt": "x"}, by="stranger", fork=True)
    theirs = client.pull(forge.open_pull("theirs", "Theirs", by="stranger", fork=True))
    assert (theirs.author.login, theirs.branch, theirs.is_from_fork) == ("stranger", "theirs", True)
    assert forge.project.git("ls-remote", theirs.fork_url, "theirs").startswith(their_head)
    assert client.find("theirs") == []
    client.close(theirs)
    assert [(one.number, one.head) for one in client.open_pulls()] == [(number, head)]

    forge.merge(number)
    assert [one.state for one in client.find(branch)] == ["merged"]
    assert client.pull(f"{theirs.url}/commits").state == "closed"
    for reference in (999, "main", pull.url.replace("://", "://elsewhere.")):
        with pytest.raises(ForgeNotFound, match="pull request"):
            client.pull(reference)


def test_reviews_and_checks(forge):
    base, head = forge.tip("main"), forge.push("change", {"app.txt": "two\nthree\n"})
    number, client = forge.open_pull("change", "Change"), forge.client()
    pull = client.pull(number)
    forge.comment_on_pull(number, "On the whole", by="review-bot")
    forge.review(number, "changes_requested", "No", [("app.txt", 1, "One")], by="stranger")
    forge.review(number, None, lines=[("app.txt", 2, "Two")], by="stranger")
    forge.review(number, "approved", by="review-bot")
    forge.resolve(number, *(("app.txt", 2) if forge.kind == "gitea" else ("Two",)))
    thread = next(one.thread for one in client.comments(pull) if one.body == "One")
    reply, own = client.post(pull, HOSTILE, thread), client.post(pull, "Done")
    client.edit(pull, own, "All done")

    comments = client.comments(pull)
    assert len({one.id for one in comments}) == len(comments)
    assert [one.created_at for one in comments] == sorted(one.created_at for one in comments)
    assert [one.verdict for one in comments if one.verdict] == ["changes_requested", "approved"]
    assert all(one.body or one.verdict for one in comments)
    by_text = {one.body: one for one in comments if one.body}
    assert {text: (one.path, one.line, one.is_resolved) for text, one in by_text.items()} == {
        "On the whole": (None, None, False),
        "No": (None, None, False),
        "One": ("app.txt", 1, False),
        "Two": ("app.txt", 2, True),
        HOSTILE: ("app.txt", 1, False),
        "All done": (None, None, False),
    }
    assert (by_text[HOSTILE].id, by_text["All done"].id) == (reply, own)
    assert by_text[HOSTILE].thread == thread != by_text["Two"].thread
    assert by_text["On the whole"].author.is_bot == client.knows_bots
    assert by_text["One"].author == Account("stranger")

    forge.set_check(base, "test", "passed")
    assert client.checks(pull, head) == []
    forge.set_check(head, "test", "failed", "2 failed")
    forge.set_check(head, "-lint {owner} é", "pending")
    lint, failed = sorted(client.checks(pull, head), key=lambda check: check.name)
    assert (lint.name, lint.state) == ("-lint {owner} é", "pending")
    assert (failed.name, failed.state, failed.description) == ("test", "failed", "2 failed")
    assert client.log(failed) == ""
    forge.set_check(head, "test", "passed")
    (again,) = (check for check in client.checks(pull, head) if check.name == "test")
    assert (again.state, again.id == failed.id) == ("passed", False)
    assert [(check.name, check.state) for check in client.checks(pull, base)] == [
        ("test", "passed")
    ]


def test_lists_of_several_pages(forge, monkeypatch):
    monkeypatch.setattr(gitea_api, "_PAGE_SIZE", 2)  # a real server is slow to fill
    texts = [f"n{n:03}" for n in range(3 if forge.kind == "gitea" else 101)]
    head = forge.push("change", {"app.txt": "two\n"})
    number, client = forge.open_pull("change", "Change"), forge.client()
    for text in texts:
        forge.open_issue(text, labels=["many"])
        forge.comment_on_pull(number, text)
        forge.set_check(head, text, "passed")
    (pull,) = client.open_pulls()
    assert [issue.title for issue in client.issues("many")] == texts
    assert [comment.body for comment in client.comments(pull)] == texts
    assert sorted(check.name for check in client.checks(pull, head)) == texts
