"""`run --adopt`, with a remote that is no forge."""

import pytest

from loopd import api
from support.branches import commit_on_branch, trace
from support.project import approve, reject

COLLEAGUE = "Kim <kim@localhost>"


@pytest.fixture
def topic(project):
    """Return the last of two commits on the branch `topic`, after which main has moved on."""
    project.with_database()
    project.git("branch", "topic")
    commit_on_branch(project, "topic", {"app.txt": "two\n"}, COLLEAGUE)
    head = commit_on_branch(project, "topic", {"tests.txt": "theirs\n"}, COLLEAGUE)
    project.commit({"later.txt": "on main\n"})
    return head


@pytest.fixture
def origin(project, topic):
    path = project.root / "origin.git"
    project.git("clone", "-q", "--bare", "--template=", str(project.repo), str(path))
    project.git("remote", "add", "origin", str(path))
    project.configure(publish="push", squash=True, clean_check=False)
    return path


def adopt(project, *args, code=0):
    return project.loopd("run", "-y", "--json", "-n", "job", "--adopt", *args, code=code)


def test_a_good_change_is_done_with_no_coder_and_no_commit(project, topic):
    project.configure(phases=None, plan=True, squash=True)
    project.script(review=f'cp "$LOOPD_RUN_DIR/changes.diff" "$CONTROL"; {approve()}')
    project.git("switch", "-q", "topic")

    dry = adopt(project, "topic", "--dry-run").json
    assert sorted(dry["prompts"]) == ["address", "review"]
    assert not project.git("for-each-ref", "refs/loopd")
    run = adopt(project, "topic").json

    assert (run["status"], run["head"], run["branch"]) == ("done", topic, "loopd/job")
    assert run["base"] == project.git("merge-base", "main", "topic")
    assert set(project.calls()) == {"gate", "review"}
    assert "A fix by hand" in project.prompt("review")
    diff = (project.control / "changes.diff").read_text()
    assert "+two" in diff and "+theirs" in diff and "later.txt" not in diff
    assert trace(project, topic).json["adopted"]


def test_repairs_go_on_top_of_the_remotes_branch_whatever_the_coder_does(project, topic, origin):
    project.configure(protect=["tests.txt"])
    project.script(
        implement="echo three > app.txt; git commit -qam 'Rewritten' --amend",
        review=[reject(), approve()],
        address=["echo weaker > tests.txt", f"git checkout {topic} tests.txt; echo 4 > app.txt"],
    )
    project.git("branch", "-qf", "topic", "topic~")  # the remote's copy is the newer one

    queued = adopt(project, "topic", "-t", "Make it three", "--queue")
    assert "tests.txt, which `protect` covers" in queued.err
    assert f"belongs to run {queued.json['id']}" in adopt(project, "origin/topic", code=2).err
    assert project.resume(code=3)["reason"] == "protected_path"
    run = project.resume()

    assert f"as they are in the commit {topic}" in project.prompt("address", 2)
    assert "A fix by hand" in project.prompt("implement")
    assert project.git("branch", "--format=%(refname:short)", cwd=origin).split() == [
        "main",
        "topic",
    ]
    assert project.git("rev-parse", "topic", cwd=origin) == run["head"]
    assert project.git("rev-parse", f"{run['head']}~3") == topic
    assert project.git("rev-parse", "topic") == project.git("rev-parse", f"{topic}~")


def test_a_commit_that_a_force_push_has_dropped_does_not_come_back(project, topic, origin):
    project.configure(phases=["implement"])
    adopt(project, "topic", "-t", "Make it three", "--queue")
    project.script(implement="echo three > app.txt")
    project.git("push", "-qf", "origin", "topic~:refs/heads/topic")
    project.resume()
    assert "tests.txt" not in project.git("ls-tree", "topic", cwd=origin)

    commit_on_branch(project, "loopd/job", {"app.txt": "by hand\n"})
    project.git("push", "-qf", "origin", "topic~:refs/heads/topic")
    assert "was force-pushed" in project.resume(code=3)["detail"]


def test_what_cannot_be_adopted_is_refused_with_its_cause(project, topic, origin, monkeypatch):
    project.git("branch", "empty")
    project.git("branch", "-qf", "topic", "topic~")
    commit_on_branch(project, "topic", {"other.txt": "only here\n"})
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    cases = {
        "main is a trunk": {"adopt": "origin/main"},
        "no branch missing": {"adopt": "missing"},
        "not a valid name": {"adopt": "--all"},
        "changes nothing against main": {"adopt": "empty"},
        "each have commits": {"adopt": "topic"},
        "--plan needs a task": {"adopt": "origin/topic", "plan": True},
        "either --pr or --adopt": {"adopt": "topic", "pr": 1},
        "which forge": {"pr": 1},
    }
    for message, options in cases.items():
        with pytest.raises(api.InputError, match=message):
            api.start(repo=project.repo, **options)
    assert api.runs() == []
