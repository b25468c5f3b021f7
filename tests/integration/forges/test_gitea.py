"""What only Gitea does, on the real server. The conformance tests have what all forges share."""

import socket

import pytest

from loopd.workspace import forges
from loopd.workspace.forges import gitea_api
from loopd.workspace.forges.forge import ForgeError, ForgeNotFound, ForgeUnavailable
from loopd.workspace.forges.model import Account
from loopd.workspace.git import Git, GitStopped
from support.gitea_server import SUBFOLDER
from support.project import approve, wait_until

WORKFLOW = """
on: pull_request
jobs:
  lint: {runs-on: any, steps: [{run: lint}]}
  test: {runs-on: any, steps: [{run: test}]}
"""


def test_a_run_keeps_the_token_and_its_pull_request_disturbs_nobody(project, gitea):
    other, closed = gitea.open_issue("Another"), gitea.open_issue("To be closed")
    words = f"@stranger fixes #{other} and closes {gitea.issue_url(other)}"
    project.env["GH_TOKEN"] = "dummy-token-1"
    record = 'echo "$0 ${GITEA_TOKEN-none} ${GH_TOKEN-none}" >> "$CONTROL/tokens"'
    project.configure(setup=[f"CONTROL={project.control}; {record}"])
    project.script(implement=f"{record}; echo two > app.txt", gate=record)
    project.script(review=f"{record}; {approve(summary=f'{words} {gitea.token}')}")
    for hook in ("pre-commit", "commit-msg", "pre-push"):
        project.hook(hook, record)
    # The title is also the commit's subject, which loopd leaves as it is.
    run = project.run(task=f"Tell @stranger\n\nThanks, @stranger. This fixes #{closed}.")

    seen = [line.split() for line in (project.control / "tokens").read_text().splitlines()]
    assert {"pre-commit", "pre-push", "scripted-agent"} < {s[0].split("/")[-1] for s in seen}
    assert {tuple(tokens) for _program, *tokens in seen} == {("none", "none")}
    pull = gitea.pull_info(3)
    assert (run["pr_url"], pull["draft"]) == (pull["url"], True)
    assert "fixes" in pull["body"] and "***" in pull["body"] and gitea.token not in pull["body"]

    # These show that Gitea does act on such words, and when it has finished.
    gitea.comment_on_pull(3, "@review-bot")
    gitea.merge(3)
    wait_until(lambda: mentions(gitea, "review-bot") and not gitea.issue_is_open(closed))
    assert not mentions(gitea, "stranger")
    assert gitea.issue_is_open(other)


def mentions(gitea, login):
    return gitea.api("GET", f"issues?state=all&mentioned_by={login}")


def test_writers_issues_and_edits(gitea, monkeypatch, caplog):
    server = gitea.server
    for login in ("outside-writer", "outside-reader"):
        server.sign_up(login)
    gitea.api("PUT", "collaborators/outside-writer", "owner", permission="write")
    gitea.api("PUT", "collaborators/outside-reader", "owner", permission="read")
    forge = gitea.client()
    writers = ["user", "colleague", "owner", "outside-writer"]
    everyone = [*writers, "stranger", "outside-reader", "nobody", ""]
    assert [login for login in everyone if forge.can_write(Account(login))] == writers
    assert not forge.can_write(Account("stranger"))
    assert caplog.text.count("`trusted`") == 1 and "whether stranger can write" in caplog.text

    number = gitea.open_issue("Title", "Body", by="stranger")
    gitea.label(number, "a, b")
    gitea.open_issue("Second", labels=["go"])
    gitea.open_issue("Third", labels=["go"])
    monkeypatch.setattr(gitea_api, "_PAGE_SIZE", 1)
    found = {label: [one.number for one in forge.issues(label)] for label in ("a, b", "go", "no")}
    assert found == {"a, b": [number], "go": [2, 3], "no": []}

    def changes():
        return [(one.by.login, one.label) for one in forge.changes(forge.issue(number))]

    labelled, edited = ("colleague", "a, b"), ("stranger", None)
    server.sql("UPDATE comment SET created_unix = created_unix - 5")
    gitea.comment_on_issue(number, "Any news?", by="stranger")
    assert changes() == [labelled]
    # The history of a private repository needs a session, so any later activity may be an edit.
    gitea.api("PATCH", "", "owner", private=True)
    assert changes() == [labelled, edited]
    gitea.label(number, "go")
    server.sql("UPDATE issue SET updated_unix = (SELECT max(created_unix) FROM comment)")
    assert changes() == [labelled, edited, ("colleague", "go")]
    gitea.api("PATCH", "", "owner", private=False)
    gitea.edit_issue(number, "stranger", body="Something else")
    gitea.comment_on_issue(number, "Nothing has changed.", by="stranger")
    assert changes() == [labelled, ("colleague", "go"), edited]


def test_a_fork_threads_and_the_logs_of_actions(project, gitea):
    project.git("remote", "set-url", "origin", gitea.fork("colleague"))
    project.env["GITEA_TOKEN"] = gitea.server.tokens["colleague"]
    head = gitea.push("work", {"app.txt": "two\n", ".gitea/workflows/ci.yml": WORKFLOW}, fork=True)
    forge = gitea.client()
    pull = forge.create("work", "main", "Work", "")
    assert pull.url.endswith(f"{gitea.path}/pulls/1") and pull.is_from_fork
    assert forge.create("work", "main", "Again", "").url == pull.url
    project.git("config", "remote.origin.gitea-resolved", "base")
    in_fork = gitea.client()
    assert not in_fork.is_across_forks
    assert [in_fork.can_write(Account(login)) for login in ("colleague", "user")] == [True, False]

    gitea.review(1, None, lines=[("app.txt", 1, "Why?")], by="user")
    (question,) = forge.comments(pull)
    reply = forge.post(pull, "Because.", question.thread)
    unsent = [{"path": "app.txt", "new_position": 1, "body": "Not sent yet"}]
    gitea.api("POST", "pulls/1/reviews", event="PENDING", body="A draft", comments=unsent)
    beside = forge.post(pull, "Also.", question.thread)
    gitea.resolve(1, "app.txt", 1)
    assert [(one.id, one.thread, one.is_resolved) for one in forge.comments(pull)] == [
        (question.id, question.thread, True),
        (reply, question.thread, False),
        (beside, None, False),
    ]

    wait_until(lambda: len(forge.checks(pull, head)) == 2)
    fail_jobs(gitea, count=2)
    checks = sorted(forge.checks(pull, head), key=lambda check: check.name)
    assert [check.state for check in checks] == ["failed", "failed"]

    def logs():
        return [forge.log(check).partition(" ")[2] for check in checks]

    assert logs() == ["lint went wrong\n", "test went wrong\n"]
    gitea.api("PATCH", "", "owner", private=True)
    assert logs() == ["", ""]
    project.env["GITEA_TOKEN"] = gitea.server.tokens["owner"]
    forge = gitea.client()
    assert logs() == ["lint went wrong\n", "test went wrong\n"]


def fail_jobs(gitea, count):
    """Act as a runner of Gitea Actions on which each job fails."""
    headers = {}

    def call(method, **fields):
        path = f"/api/actions/runner.v1.RunnerService/{method}"
        answer = gitea.server.http.post(path, json=fields, headers=headers)
        assert answer.is_success, answer.text
        return answer.json()

    token = gitea.api("POST", "actions/runners/registration-token", "owner")["token"]
    runner = call("Register", name="runner", token=token, labels=["any"])["runner"]
    headers |= {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}
    for _ in range(count):
        task = wait_until(lambda: call("FetchTask").get("task"))
        row = {"time": "2026-01-01T00:00:00Z", "content": f"{task['context']['job']} went wrong"}
        call("UpdateLog", taskId=task["id"], rows=[row], noMore=True)
        call("UpdateTask", state={"id": task["id"], "result": "RESULT_FAILURE"})


def test_addresses_tokens_and_outages(project, gitea):
    server = gitea.server

    def check(url=gitea.url, token=gitea.token):
        project.git("remote", "set-url", "origin", url)
        git = Git(project.repo, project.env | {"GITEA_TOKEN": token})
        return forges.connect("gitea", git, "origin").check().path

    assert check(f"{server.url}{SUBFOLDER}/{gitea.path}", f"{gitea.token}\n") == gitea.path
    gitea.api("PATCH", "", "owner", name=f"{gitea.name}-renamed")
    assert check() == f"{gitea.path}-renamed"
    with pytest.raises(ForgeNotFound, match="Check the remote's URL"):
        check(f"{server.url}/team/none.git")
    with pytest.raises(ForgeError, match="names no server"):
        check(str(project.root))
    # With no token, nothing is sent.
    with pytest.raises(ForgeError, match=r"not set.* https://gitea\.localhost/user/settings/"):
        check("ssh://git@gitea.localhost:2222/team/app.git", "")
    for token in ("wrong-token", "not a töken", server.new_token("user", ["read:user"])):
        with pytest.raises(ForgeError, match="Create a token with the scopes") as error:
            check(token=token)
        assert token not in str(error.value) and not isinstance(error.value, ForgeUnavailable)

    for status in (None, 503, 429, 200):
        gitea.stop(status)
        with pytest.raises(ForgeUnavailable):
            check()
    # This is the same server under another name, so a request for it would be logged.
    elsewhere = f"{server.url.replace('127.0.0.1', 'localhost')}/api/v1/user"
    server.failure = f"HTTP/1.1 307 Go\r\nLocation: {elsewhere}\r\n\r\n".encode()
    gitea.requests.clear()
    with pytest.raises(ForgeError, match="where loopd does not send the token"):
        check()
    assert len(gitea.requests) == 1

    del project.env["GITEA_TOKEN"]
    assert "GITEA_TOKEN is not set" in project.loopd("doctor", code=None).text


def test_a_silent_server_is_an_outage_and_does_not_delay_a_pause(monkeypatch):
    monkeypatch.setattr(gitea_api, "_STOP_GRACE_SECONDS", 0.01)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(GitStopped):
            gitea_api.GiteaApi(url, "dummy-token", 600, lambda: True).call("GET", "user")
        with pytest.raises(ForgeUnavailable, match="timed out"):
            gitea_api.GiteaApi(url, "dummy-token", 0.05, lambda: False).call("GET", "user")
