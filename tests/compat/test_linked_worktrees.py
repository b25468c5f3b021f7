"""Release 0.1.0 made each workspace as a linked worktree. Those are converted when they resume."""

import shutil
from pathlib import Path

import pytest

from support.project import WAIT_FOR_RELEASE, approve, reject, wait_until


def link(project, *, on_branch=False):
    """Replace the run's repository with a linked worktree, and keep its files."""
    workspace = Path(project.status()["worktree"])
    made = project.root / workspace.name
    start = ["loopd/job"] if on_branch else ["--detach", "loopd/job"]
    project.git("worktree", "add", "-q", "--no-checkout", str(made), *start)
    shutil.rmtree(workspace / ".git")
    (made / ".git").rename(workspace / ".git")
    project.git("worktree", "repair", str(workspace))
    project.git("reset", "-q", cwd=workspace)
    assert len(project.git("worktree", "list").splitlines()) == 2
    return workspace


def is_converted(project, workspace):
    project.git("fsck", "--full")
    return (workspace / ".git").is_dir() and project.git("worktree", "list").count("\n") == 0


@pytest.fixture
def blocked(project):
    project.commit({".gitignore": "deps/\n"})
    project.configure(setup=["mkdir deps; echo installed >> deps/lib"])
    project.script(review=[reject(), approve()], address="touch fixed", gate="test -f deps/lib")
    project.run("--max-rounds", "1", code=3)
    return project


def test_commits_edits_and_ignored_files_stay(blocked):
    workspace = link(blocked)
    by_hand = blocked.commit({"committed.txt": "mine\n"}, workspace)
    blocked.write({"edited.txt": "mine\n"}, workspace)
    assert blocked.loopd("status", "--json").json[0]["edited"]
    blocked.resume("--max-rounds", "2")
    assert {"committed.txt", "edited.txt"} <= set(blocked.files())
    blocked.git("merge-base", "--is-ancestor", by_hand, "loopd/job")
    assert (workspace / "deps/lib").read_text() == "installed\n"
    assert is_converted(blocked, workspace)


def test_a_commit_on_the_branch_is_not_undone(blocked):
    workspace = link(blocked)
    blocked.git("switch", "-q", "loopd/job")
    blocked.commit({"app.txt": "fixed\n"})
    blocked.git("switch", "-q", "main")
    blocked.resume("--max-rounds", "2")
    assert blocked.show("app.txt") == "fixed" and is_converted(blocked, workspace)


def test_a_submodule_that_setup_has_cloned_stays(project):
    project.git("config", "--global", "protocol.file.allow", "always")
    project.git("clone", "-q", ".", "../library")
    project.git("submodule", "add", "-q", str(project.root / "library"), "lib")
    project.git("commit", "-qm", "Add a library")
    project.script(gate="test -f lib/app.txt", address="git -C lib log -1 && touch more")
    project.run()
    workspace = link(project)
    shutil.rmtree(workspace / "lib")
    project.git("submodule", "update", "-q", "--init", cwd=workspace)
    assert (workspace / "lib/.git").is_file()
    project.resume("--message", "More")
    assert project.git("diff", "--name-only", "main", "loopd/job").split() == ["app.txt", "more"]
    assert is_converted(project, workspace)


@pytest.mark.parametrize("then", ["resume", "cancel"])
def test_a_coder_that_is_at_work_is_not_disturbed(project, then):
    commit = "test -f .git && echo two > app.txt && git commit -qam Mine"
    project.script(implement=f"touch half; {WAIT_FOR_RELEASE}; {commit}")
    project.crash_while_waiting()
    workspace = link(project, on_branch=True)
    process = project.fork(then, "job")
    if then == "resume":
        wait_until(lambda: "attached" in process.log.read_text())
        project.release()
    assert process.wait() == 0, process.log.read_text()
    assert project.calls().count("implement") == 1 and "changes_adopted" not in project.events()
    assert "half" in project.loopd("diff", "job").out
    assert then == "cancel" or "Mine" in project.git("log", "loopd/job")
    assert is_converted(project, workspace)
    project.git("switch", "-q", "loopd/job")


def test_one_that_a_power_cut_has_damaged_resumes(blocked):
    workspace = link(blocked)
    (workspace / ".git").write_text("")
    blocked.resume("--max-rounds", "2")
    assert blocked.show("app.txt") == "two" and is_converted(blocked, workspace)


def test_clean_removes_one_that_was_never_resumed(project):
    project.run()
    workspace = link(project)
    project.commit({"later.txt": "later\n"})
    project.loopd("clean", "-y")
    assert not workspace.exists() and project.git("worktree", "list").count("\n") == 0
