"""Pushes and pull requests, with the real gh and glab against a stand-in for the forge."""

import shlex

import pytest

from support.fake_forge import FakeForge


@pytest.fixture(params=["github", "gitlab"])
def forge(request, project):
    project.configure(phases=["implement"], publish=request.param)
    with FakeForge(project, request.param) as fake:
        yield fake


@pytest.fixture
def remote(project):
    path = project.root / "remote.git"
    project.git("clone", "-q", "--bare", ".", str(path))
    project.git("remote", "add", "origin", str(path))
    project.configure(phases=["implement"], publish="push")
    return path


def test_a_child_is_stacked_on_its_parent_and_a_lost_answer_opens_no_second_one(
    night, project, forge
):
    night.task("parent")
    night.task("child", after="parent")
    forge.fail_next_create_after_storing = True
    night.batch()
    assert "step_failed" in project.events("parent")
    assert [(pull["branch"], pull["base"], pull["draft"]) for pull in forge.pulls] == [
        ("loopd/parent", "main", True),
        ("loopd/child", "loopd/parent", True),
    ]
    assert night.runs()["child"]["pr_url"] == forge.pulls[1]["url"]
    assert night.started() == ["parent", "child"]


def test_a_fork_publishes_upstream_and_a_stacked_run_aims_at_the_trunk(night, project, forge):
    forge.make_fork()
    night.task("parent")
    night.task("child", after="parent")
    assert "pull requests open in upstream/app" in project.loopd("batch", night.tasks).text
    assert [(pull["branch"], pull["base"], pull["upstream"]) for pull in forge.pulls] == [
        ("loopd/parent", "main", True),
        ("loopd/child", "main", True),
    ]
    assert not forge.tip("loopd/parent", upstream=True)
    project.git("push", "-q", "origin", "main:refs/heads/topic")
    refused = project.loopd("run", "-t", "x", "-y", "--base-branch", "topic", code=2)
    assert "topic, which upstream/app does not have" in refused.err


@pytest.mark.parametrize("forge", ["github"], indirect=True)
def test_a_pull_request_in_the_fork_stays_there_until_the_run_moves(project, forge):
    project.run()
    project.git("remote", "add", "upstream", forge.make_fork())
    project.script(address="echo three > app.txt")
    assert project.resume("--message", "More")["pr_url"] == forge.pulls[0]["url"]
    project.commit({"other.txt": "x\n"})
    project.git("push", "-q", "upstream", "main:refs/heads/next")
    project.resume("--onto", "upstream/next")
    assert [(pull["base"], pull["upstream"], pull["state"]) for pull in forge.pulls] == [
        ("main", False, "closed"),
        ("next", True, "open"),
    ]


def test_a_half_made_worktree_does_not_stop_runs_that_move_together(night, project, remote):
    night.task("a")
    night.task("b")
    night.batch()
    project.commit({"other.txt": "x\n"})
    # This is what `git worktree add` has written when it is halfway through.
    entry = {"HEAD": "0" * 40, "commondir": "../..", "gitdir": f"{project.root}/half/.git"}
    project.write(entry, project.repo / ".git/worktrees/half")
    project.loopd("resume", "a", "b", "--onto", "main")
    for name in "ab":
        assert "other.txt" in project.git("ls-tree", f"loopd/{name}-on-main", cwd=remote)


def test_a_missing_login_tool_or_remote_is_found_before_any_agent_runs(night, project, forge):
    project.loopd("run", "-t", "x", "-n", "queued", "--queue")
    forge.logged_in = False
    assert "auth login" in project.loopd("run", "-t", "x", "-y", code=2).err
    night.serve()
    assert "auth login" in project.status("queued")["detail"]
    forge.logged_in = True
    project.git("switch", "-qc", "local")
    assert "which origin does not have" in project.loopd("run", "-t", "x", "-y", code=2).err
    (project.root / "bin" / forge.api.program).unlink()
    project.env["PATH"] = str(project.root / "bin")
    assert "is not on PATH" in project.loopd("run", "-t", "x", "-y", code=2).err
    project.git("remote", "remove", "origin")
    assert "git remote add origin" in project.loopd("run", "-t", "x", "-y", code=2).err
    assert project.calls() == []


@pytest.mark.parametrize("forge", ["github"], indirect=True)
def test_a_pull_request_that_was_ended_is_not_replaced(project, forge):
    project.run()
    project.script(address="echo three > app.txt")
    forge.pulls[0]["state"] = "closed"
    assert "is closed. Reopen it" in project.resume("--message", "More", code=3)["detail"]
    forge.pulls[0]["state"] = "merged"
    forge.stale_head = project.git("rev-parse", "loopd/job^")
    assert project.resume(code=3)["next"].endswith("--onto main")
    forge.pulls[0]["state"], forge.stale_head = "open", None
    assert project.resume()["pr_url"] == forge.pulls[0]["url"]
    assert len(forge.pulls) == 1


@pytest.mark.parametrize("forge", ["github"], indirect=True)
def test_a_pull_request_with_another_head_is_not_done(project, forge):
    forge.stale_head = "0" * 40
    project.configure(timeout="2s")
    assert "not the approved commit" in project.run(code=3)["detail"]


def test_a_refused_push_keeps_the_work_and_the_commits_are_squashed_only_before_the_first(
    project, remote
):
    project.configure(squash=True)
    theirs = "git commit -qam One --author='Someone Else <else@localhost>'"
    theirs += " -m 'Co-authored-by: Their Pair <pair@localhost>'"
    project.script(implement=f"echo 1 > app.txt; {theirs}; echo two > app.txt")
    project.write(
        {"hooks/pre-receive": "#!/bin/sh\necho Frozen at http://t0ken@host; exit 1\n"}, remote
    )
    (remote / "hooks/pre-receive").chmod(0o755)
    project.git("config", "push.followTags", "true")
    project.git("tag", "-am", "Private", "private")
    run = project.run(code=3)
    assert (run["reason"], "Frozen at http://host" in run["detail"]) == ("publish_failed", True)
    (remote / "hooks/pre-receive").unlink()
    squashed = project.resume()["head"]
    assert project.git("rev-list", "main..loopd/job", cwd=remote) == squashed == run["head"]
    message = project.git("log", "-1", "--format=%B", squashed)
    assert "Co-authored-by: Someone Else <else@localhost>\nCo-authored-by: Their Pair" in message
    assert (project.show("app.txt"), project.git("tag", cwd=remote)) == ("two", "")

    project.script(address="echo three > app.txt")
    head = project.resume("--message", "More")["head"]
    assert project.git("rev-list", "main..loopd/job", cwd=remote).split() == [head, squashed]
    assert "changes_adopted" not in project.events()
    project.loopd("verify")


def test_a_branch_of_the_same_name_on_the_remote_is_never_overwritten(project, remote):
    project.git("branch", "theirs", cwd=remote)
    assert "already has a branch" in project.loopd("run", "-t", "x", "-b", "theirs", code=2).err
    other = project.root / "other"
    project.git("clone", "-q", str(remote), str(other))
    theirs = project.commit({"theirs.txt": "x\n"}, other)
    project.script(implement=f"echo two > app.txt; git -C {other} push -q origin HEAD:loopd/job")
    run = project.run(code=3)
    assert project.resume(code=3)["detail"] == run["detail"]
    assert project.git("rev-parse", "loopd/job", cwd=remote) == theirs
    project.git(*shlex.split(run["detail"].split("`")[1])[1:])
    head = project.resume()["head"]
    assert project.git("rev-parse", "loopd/job", cwd=remote) == head
    assert {"theirs.txt", "app.txt"} <= set(project.files())
