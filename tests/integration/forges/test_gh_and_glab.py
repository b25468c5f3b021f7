"""The forge clients, with the real gh and glab."""

import os
import shutil
from dataclasses import replace

import pytest

from loopd.workspace import forges
from loopd.workspace import git as git_module
from loopd.workspace.forges import ForgeError, PullRequest
from loopd.workspace.forges.model import Account
from loopd.workspace.git import Git, GitStopped
from support.fake_forge import TOKEN, FakeForge
from support.prerequisites import require

BRANCH = "loopd/job"
only_github = pytest.mark.parametrize("forge", ["github"], indirect=True)


@pytest.fixture(params=["github", "gitlab"])
def forge(request, project, monkeypatch):
    with FakeForge(project, request.param) as forge:
        # The programs must get nothing of this machine's environment.
        for name in os.environ.keys() - {"CI", "PATH", "PYTEST_CURRENT_TEST"}:
            monkeypatch.delenv(name)
        yield forge
        assert not forge.refused


def connect(forge, url=None, **options):
    project = forge.project
    if url:
        project.git("config", "remote.origin.url", url)
    return forges.connect(forge.kind, replace(Git(project.repo, project.env), **options), "origin")


def push(project, text="two", branch=BRANCH):
    commit = project.commit({"app.txt": text})
    project.git("push", "-q", "origin", f"HEAD:refs/heads/{branch}")
    return commit


def test_a_draft_is_opened_described_and_closed(project, forge):
    client, first = connect(forge), push(project)
    client.check()
    pull = client.create(BRANCH, "main", "Make it two", "Why")
    (stored,) = forge.pulls
    more = {"title": "Make it two", "author": Account("user"), "branch": BRANCH, "is_draft": True}
    assert pull == PullRequest(1, stored["url"], "open", first, "main", "Why", **more)
    assert (stored["title"], stored["draft"]) == ("Make it two", True)

    stored |= {"title": "A person's title", "draft": False}
    second, before = push(project, "three"), dict(stored)
    client.describe(pull, "")
    assert stored == before | {"body": ""}
    client.close(pull)
    edited = replace(pull, title="A person's title", is_draft=False)
    assert client.find(BRANCH) == [replace(edited, state="closed", head=second, body="")]
    assert forge.tip(BRANCH) == second


def test_find_gives_every_state_newest_first_and_nothing_of_a_fork(forge):
    for state in ("merged", "closed", "open"):
        forge.add(BRANCH, state=state)
    forge.add(f"{BRANCH}-2")
    for _ in range(100):
        forge.heads[forge.add(BRANCH, state="closed", fork=True)["number"]] = "f" * 40
    forge.stale_head = "a" * 40
    found = [(pull.number, pull.state, pull.head) for pull in connect(forge).find(BRANCH)]
    assert found == [(3, "open", "a" * 40), (2, "closed", "a" * 40), (1, "merged", "a" * 40)]


def test_creating_again_after_a_lost_answer_gives_the_same_one(project, forge):
    client = connect(forge)
    push(project)
    forge.fail_next_create_after_storing = True
    with pytest.raises(ForgeError, match="HTTP 502"):
        client.create(BRANCH, "main", "Title", "First")
    assert client.create(BRANCH, "main", "Title", "Second").body == "First"
    assert len(forge.pulls) == 1


def test_a_refusal_gives_the_forges_reason(project, forge):
    push(project)
    with pytest.raises(ForgeError, match=r'"base"|target_branch'):
        connect(forge).create(BRANCH, "gone", "Title", "")


@only_github
def test_a_repository_without_drafts_gets_an_ordinary_one(project, forge):
    push(project)
    forge.has_drafts = False
    assert connect(forge).create(BRANCH, "main", "Title", "").state == "open"
    assert [pull["draft"] for pull in forge.pulls] == [False]


def test_untrusted_text_stays_text(project, forge):
    project.env |= {"GH_FORCE_TTY": "1", "CLICOLOR_FORCE": "1", "GH_DEBUG": "api", "PAGER": "false"}
    branch, title = "-x/{owner}&state=open#+%41é", "--web @app.txt {repo} :id " + "x" * 300
    body = "@app.txt\n\n/merge\n/label ~a\n/usr/bin {branch} :fullpath\n" + "é✓ $(x) \\\n" * 5000
    body += "/close"
    client = connect(forge)
    push(project, branch=branch)
    pull = client.create(branch, "main", title, body)
    assert pull.body == body
    assert forge.pulls[0]["title"].startswith(title[:240])
    assert "\n/usr/bin" in forge.pulls[0]["body"]
    client.describe(pull, "\r/mer\rge\r\n/READY\n\udcff")
    assert client.find(branch)[0].body.replace("\r", "") == "/merge\n/READY\n?"
    assert not forge.quick_actions


def test_check_names_the_cause_and_the_fix(project, forge):
    name = forge.api.program
    login = f"Run `{name} auth login --hostname {forge.host}`"
    with pytest.raises(ForgeError, match=f"cannot see {forge.host}/team/other") as caught:
        connect(forge, f"https://me:{TOKEN}@{forge.host}/team/other.git").check()
    assert TOKEN not in str(caught.value)
    forge.logged_in = False
    with pytest.raises(ForgeError, match=login):
        connect(forge, forge.url).check()
    forge.logged_in = True
    project.env = {key: value for key, value in project.env.items() if value != TOKEN}
    with pytest.raises(ForgeError, match=login):
        connect(forge).check()
    (project.root / "bin" / name).unlink()
    project.env["PATH"] = str(project.root / "bin")
    with pytest.raises(ForgeError, match=f"{name} is not on PATH"):
        connect(forge).check()
    project.git("remote", "remove", "origin")
    with pytest.raises(ForgeError, match="no remote origin"):
        connect(forge)


def test_other_remotes_and_variables_do_not_choose_the_repository(project, forge):
    project.git("remote", "add", "upstream", f"https://{forge.host}/other/app.git")
    project.env |= dict.fromkeys(("GH_REPO", "GITLAB_REPO"), "other/app")
    project.env |= dict.fromkeys(("GH_HOST", "GITLAB_HOST"), "other.localhost")
    connect(forge).check()


def test_a_forks_pull_request_is_opened_found_described_and_closed_upstream(project, forge):
    forge.make_fork()
    push(project)
    forge.add(BRANCH, upstream=True, fork=True)
    earlier = forge.add("loopd/earlier")
    client = connect(forge)
    pull = client.create(BRANCH, "main", "Title", "Why")
    assert pull.url == f"https://{forge.host}/upstream/app/{forge.api.page}/2"
    assert client.find(BRANCH) == [pull]
    client.describe(pull, "New")
    client.close(pull)
    client.describe(client.find("loopd/earlier")[0], "Still in the fork")
    assert [(each["state"], each["body"]) for each in forge.pulls_in(upstream=True)] == [
        ("open", ""),
        ("closed", "New"),
    ]
    assert earlier["body"] == "Still in the fork"


@only_github
def test_an_organizations_fork_of_its_own_repository(project, forge):
    forge.make_fork("team/original")
    forge.lets_maintainers_push = forge.has_drafts = False
    push(project)
    assert "team/original" in connect(forge).create(BRANCH, "main", "Title", "").url


def test_a_forks_target_is_the_default_then_the_upstream_remote_then_the_parent(project, forge):
    url, program = forge.make_fork(), forge.api.program
    project.git("remote", "add", "colleague", f"https://{forge.host}/other/app.git")
    project.git("remote", "add", "upstream", "https://elsewhere.localhost/other/app.git")
    assert connect(forge).target.path == "upstream/app"
    if program == "glab":
        forge.targets_itself = True
        assert connect(forge).target.path == forge.path
    project.git("remote", "set-url", "upstream", f"https://{forge.host}/gone/app.git")
    with pytest.raises(ForgeError, match=r"open in gone/app.*keep pull requests in the fork"):
        connect(forge).check()
    project.git("remote", "set-url", "upstream", url)
    assert connect(forge).target.path == "upstream/app"
    key = {"gh": "gh-resolved", "glab": "glab-resolved-base"}[program]
    project.git("config", f"remote.origin.{key}", "base")
    assert connect(forge).target.path == forge.path
    named = {"gh": "upstream/app", "glab": "base:upstream/app"}[program]
    project.git("config", f"remote.origin.{key}", named)
    assert connect(forge).target.path == "upstream/app"
    project.env |= dict.fromkeys(("GH_REPO", "GITLAB_REPO"), f"{forge.host}/{forge.path}")
    assert connect(forge).target.path == forge.path


def test_with_a_local_remote_the_programs_variables_choose(project, forge):
    project.env |= dict.fromkeys(("GH_REPO", "GITLAB_REPO"), forge.path)
    project.env |= dict.fromkeys(("GH_HOST", "GITLAB_HOST"), forge.host)
    assert connect(forge, str(forge.remote)).find(BRANCH) == []


@only_github
def test_the_host_in_gh_repo_counts(project, forge):
    project.env["GH_REPO"] = f"{forge.host}/{forge.path}"
    connect(forge, str(forge.remote)).check()


@pytest.mark.parametrize("port", ["", ":8443"])
def test_a_company_server_is_asked_on_its_own_port(project, forge, port):
    project.git("remote", "add", "upstream", f"https://{forge.host}/other/app.git")
    with pytest.raises(ForgeError, match=r"no answer from code\.test"):
        connect(forge, f"https://code.test{port}/team/app").check()
    assert set(forge.refused) == {f"code.test{port or ':443'}"}
    forge.refused.clear()


def test_the_forms_of_a_url(project):
    ssh = shutil.which("ssh")
    require(ssh, "ssh")
    aliases = {"work": "code.test", "github.com": "ssh.github.com", "pinned.test": "127.0.0.1"}
    config = "".join(f"Host {alias}\nHostName {name}\n" for alias, name in aliases.items())
    # ssh ignores HOME.
    wrapper = f'#!/bin/sh\nexec {ssh} -F {project.root}/ssh_config "$@"\n'
    project.write({"ssh_config": config, "bin/ssh": wrapper}, project.root)
    (project.root / "bin/ssh").chmod(0o755)
    project.git("config", "url.https://code.test/team/.insteadOf", "short:")
    for url, expected in {
        "https://me:p@ss@Code.test:443/team/sub/app.git/": "code.test team/sub/app",
        "ssh://git@code.test:2222/team/app.git": "code.test team/app",
        "git@code.test:team/app.git": "code.test team/app",
        "work:/team/app": "code.test team/app",
        "short:app": "code.test team/app",
        "git@github.com:team/app": "github.com team/app",
        "git@pinned.test:team/app": "pinned.test team/app",
        "../a:b/app.git": None,
        "file:///srv/app.git": None,
    }.items():
        project.git("config", "remote.origin.url", url)
        address = forges.connect("github", Git(project.repo, project.env), "origin")._address
        assert (address and f"{address.host} {address.path}") == expected, url


@only_github
def test_a_silent_forge_times_out_or_is_stopped(forge, monkeypatch):
    monkeypatch.setattr(git_module, "_STOP_GRACE_SECONDS", 0.05)
    forge.answering.clear()
    with pytest.raises(GitStopped):
        connect(forge, give_up=lambda: bool(forge.requests)).check()
    client = connect(forge)
    client._git = replace(client._git, timeout=0.1)
    with pytest.raises(ForgeError, match="`gh api` did not finish"):
        client.check()
