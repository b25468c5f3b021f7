"""Commits that the user or a colleague adds to a run's branch, here or on the remote."""

import pytest

from support.branches import commit_on_branch, squash_merge
from support.fake_forge import FakeForge
from support.integration import KEEP_BOTH, member, merge_of, statuses


class Colleague:
    def __init__(self, project, url):
        self.project, self.clone = project, project.root / "colleague"
        project.git("clone", "-q", str(url), str(self.clone))

    def git(self, *args):
        return self.project.git(*args, cwd=self.clone)

    def push(self, branch, files):
        self.git("fetch", "-q")
        self.git("checkout", "-qB", branch, f"origin/{branch}")
        commit = self.project.commit(files, self.clone)
        self.git("push", "-q", "origin", branch)
        return commit

    def sees(self, branch):
        return self.git("ls-remote", "origin", f"refs/heads/{branch}").split()[0]


@pytest.fixture
def colleague(project):
    remote = project.root / "remote.git"
    project.git("clone", "-q", "--bare", ".", str(remote))
    project.git("remote", "add", "origin", str(remote))
    project.configure(phases=["implement"], publish="push")
    return Colleague(project, remote)


def test_every_reopening_first_takes_in_what_was_pushed(project, colleague):
    project.configure(phases=["implement", "review"], max_file_size="1KB")
    project.run()
    theirs = colleague.push("loopd/job", {"plain.txt": "x" * 2000})
    assert (project.resume()["head"], project.calls()[-2:]) == (theirs, ["review", "review"])

    colleague.push("loopd/job", {"message.txt": "x\n"})
    project.script(address="test -f message.txt && echo three > app.txt")
    assert project.resume("--message", "More")["head"] == colleague.sees("loopd/job")

    colleague.push("loopd/job", {"onto.txt": "x\n"})
    project.commit({"later.txt": "x\n"})
    moved = project.resume("--onto", "main", "--allow", "plain.txt")["branch"]
    assert {"plain.txt", "message.txt", "onto.txt", "later.txt"} <= set(project.files(moved))
    project.loopd("verify")


def test_commits_on_both_sides_are_merged_even_if_theirs_come_during_a_step(project, colleague):
    project.run()
    mine = commit_on_branch(project, "loopd/job", {"app.txt": "mine\n"})
    theirs = colleague.push("loopd/job", {"app.txt": "theirs\n"})
    late = project.commit({"late.txt": "x\n"}, colleague.clone)
    project.script(address=f"{KEEP_BOTH}; git -C {colleague.clone} push -q origin loopd/job")
    run = project.resume()
    assert {mine, theirs, late} < set(project.git("rev-list", "loopd/job").split())
    assert (project.show("app.txt"), run["head"]) == ("mine\ntheirs", colleague.sees("loopd/job"))


@pytest.mark.parametrize("how", ["merge", "rebase"])
def test_main_that_a_person_has_brought_in_is_not_the_runs_change(project, colleague, how):
    project.run()
    main = colleague.push("main", {"upstream.txt": "x\n"})
    colleague.git("fetch", "-q")
    colleague.git("switch", "-q", "loopd/job")
    colleague.git(how, "-q", "main")
    colleague.git("push", "-qf", "origin", "loopd/job")
    run = project.resume()
    assert (run["base"], run["head"]) == (main, colleague.git("rev-parse", "HEAD"))

    project.git("pull", "-q", "origin", "main")
    main = project.commit({"local.txt": "x\n"})
    project.git("switch", "-q", "loopd/job")
    project.git("merge", "-q", "main")
    project.git("switch", "-q", "main")
    assert project.resume()["base"] == main
    assert project.loopd("diff", "job").out.count("diff --git") == 1


def test_a_pushed_integration_only_gains_commits(landing, project, colleague):
    for name in "abc":
        landing.task(name)
    landing.work()
    colleague.push("loopd/c", {"theirs.txt": "x\n"})
    project.commit({"unpushed.txt": "x\n"})
    first = landing.integrate()
    assert "someone has pushed" in member(first, "c")["reason"]
    assert "unpushed.txt" not in project.files("loopd/all")

    landing.resume(run="c")
    main = colleague.push("main", {"upstream.txt": "x\n"})
    run = landing.resume()
    assert (project.calls(), run["base"], statuses(run)["c"]) == (["gate"], main, "merged")
    assert landing.subjects()[-2:] == ["Merge branch 'main'", merge_of("c")]
    assert project.git("rev-parse", "loopd/all~2") == first["head"]

    theirs = colleague.push("loopd/all", {"polish.txt": "x\n"})
    assert (landing.resume()["head"], landing.agent_calls()) == (theirs, ["review"])
    assert landing.review_diff(run).count("diff --git") == 1


def test_one_pull_request_lists_the_members_and_a_merged_one_is_followed_by_another(
    landing, project
):
    landing.task("a")
    landing.task("late", 'test -e "$CONTROL/fixed" || exit 1')
    batch = landing.work(code=3)["a"]["batch"]
    project.configure(publish="github")
    with FakeForge(project, "github") as forge:
        first = landing.integrate("--batch", batch)
        (pull,) = forge.pulls
        assert "**a**" in pull["body"] and "It is not done, but blocked" in pull["body"]
        squash_merge(project, "loopd/all")
        project.git("push", "-q", "origin", "main")
        pull["state"], forge.heads[pull["number"]] = "merged", first["head"]
        (project.control / "fixed").touch()
        landing.resume(run="late")
        run = landing.resume()
        assert (run["pr_url"], statuses(run)["late"]) == (forge.pulls[1]["url"], "merged")
        assert len(project.git("diff", "--name-only", "main...loopd/all").split()) == 1


def test_an_old_pull_request_with_new_commits_is_not_closed_in_silence(project):
    project.configure(phases=["implement"], publish="github")
    with FakeForge(project, "github") as forge:
        project.run()
        project.commit({"app.txt": "uno\n"})
        project.git("push", "-q", "origin", "main")
        project.script(address=["exit 1", KEEP_BOTH])
        project.resume("--onto", "main", code=3)
        commit_on_branch(project, "loopd/job", {"theirs.txt": "x\n"})
        project.git("push", "-q", "origin", "loopd/job")
        assert f"someone has pushed to {forge.pulls[0]['url']}" in project.resume(code=3)["detail"]
        forge.pulls[0]["state"] = "closed"
        assert project.resume()["pr_url"] == forge.pulls[1]["url"]
