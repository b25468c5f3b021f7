"""What `status`, `clean` and `history --commit` know of an integration's members."""

from support.branches import squash_merge, trace
from support.integration import KEEP_BOTH, changelog, statuses
from support.project import approve


def mixed_night(landing, project):
    """Integrate a plain member, a resolved one, a repaired one and one that is left out."""
    landing.task("a", "echo new > lib.defines", "echo uno > app.txt", changelog("A."))
    landing.task("b", "echo dos > app.txt", changelog("B."))
    landing.task("c", "echo old > mine.calls", changelog("C."))
    landing.task("d", "echo never > other.calls")
    project.configure(phases=["implement", "review"])
    landing.work()
    project.configure(max_gate_fixes=1)
    project.script(address=[KEEP_BOTH, "echo new > mine.calls", "touch useless"])
    run = landing.integrate()
    assert statuses(run) == {"a": "merged", "b": "repaired", "c": "repaired", "d": "left_out"}
    return run


def cleanable(project, *args):
    found = project.loopd("clean", "--merged", "--json", *args).json
    return {run["name"] for run in found if run["branch"]}


def rebase_merge(project):
    """Pick the commits one by one, and resolve their conflicts as the integration has."""
    options = ("--first-parent", "--reverse", "main..loopd/all")
    for commit in project.git("rev-list", *options).split():
        own = project.git("rev-list", "--no-merges", "-1", f"{commit}^!")
        own = own or project.git("rev-parse", f"{commit}^2")
        project.git("restore", "--staged", "--worktree", f"--source={commit}", "--", ".", ":!main*")
        project.git("commit", "-q", "-C", own)


def test_members_are_merged_however_the_integration_is(landing, project):
    run = mixed_night(landing, project)
    everything = {"a", "b", "c", "all"}
    project.git("merge", "-q", "--ff-only", "loopd/all")
    project.git("revert", "--no-edit", "HEAD", "-m1", "HEAD^")  # the repair, and the merge of c
    assert cleanable(project) == {"a", "b"}

    project.git("reset", "-q", "--hard", run["base"])
    start = project.commit({"main.txt": "x\n"})
    project.git("merge", "-q", "--no-edit", "loopd/all")
    assert project.status("c")["standing"]["merged"]
    for merge in (rebase_merge, lambda project: squash_merge(project, "loopd/all")):
        project.git("reset", "-q", "--hard", start)
        merge(project)
        landed = project.git("rev-parse", "HEAD")
        project.git("revert", "--no-edit", f"{start}..HEAD")
        assert not project.status("b")["standing"]["merged"]
        project.git("reset", "-q", "--hard", landed)
        project.commit({"app.txt": "later\n", "mine.calls": "later\n", "CHANGELOG.md": "Later\n"})
        assert cleanable(project) == everything

    # A branch that is checked out is kept, so this cleans the integration before its member.
    project.git("switch", "-q", "loopd/c")
    assert cleanable(project, "-y") == everything - {"c"}
    project.git("switch", "-q", "main")
    project.git("gc", "-q", "--prune=now")
    assert cleanable(project) == {"c"}


def test_each_commit_is_traced_to_its_member_or_to_the_integration(landing, project):
    run = mixed_night(landing, project)
    own = trace(project, "loopd/b").json
    assert (own["name"], own["match"], own["integration"]) == ("b", "id", None)
    merge = trace(project, "loopd/all~2").json
    assert (merge["name"], merge["approved"], merge["task"]) == ("b", True, own["task"])
    expected = {"id": run["id"], "name": "all", "done": True, "conflicts": ["app.txt"]}
    assert merge["integration"] == expected
    assert "into the integration" in project.loopd("history", "--commit", "loopd/all~2").out

    project.commit({"main.txt": "x\n"})
    for commit, match in [("loopd/all", "id"), (squash_merge(project, "loopd/all"), "patch")]:
        found = trace(project, commit).json
        assert (found["name"], found["match"], found["approved"]) == ("all", match, True)
        assert (statuses(found), found["merged_by_loopd"]) == (statuses(run), False)
        assert found["gates"][0]["passed"] and found["written_by"] == ["scripted"]
    log = project.git("log", "--reverse", "--format=%B", f"{run['base']}..loopd/all")
    project.git("rm", "-q", "README.md")
    project.git("commit", "-q", "--amend", "-m", f"Squashed and changed\n\n{log}")
    assert trace(project, "HEAD").json["name"] == "all"
    project.git("reset", "-q", "--hard", "HEAD^")
    project.git("cherry-pick", "loopd/a")
    assert trace(project, "HEAD").json["name"] == "a"


def test_a_merge_by_loopd_alone_is_approved_only_if_its_members_are(landing, project):
    project.configure(phases=["implement", "review"])
    landing.task("a")
    landing.task("b")
    landing.work()
    project.configure(phases=["implement"])
    project.loopd("run", "-t", "Unreviewed", "-n", "c", "-y")
    landing.turn_checks_on()
    for members, approved in [("ab", True), ("ac", False)]:
        found = trace(project, squash_merge(project, landing.integrate(*members)["branch"])).json
        assert (found["merged_by_loopd"], found["approved"]) == (True, approved)
        assert (found["reviews"], found["written_by"]) == ([], [])
        text = project.loopd("history", "--commit", "HEAD").out
        assert "loopd alone" in text and ("no approval of its own" in text) != approved
        project.git("reset", "-q", "--hard", "HEAD^")


def test_an_unfinished_integration_or_child_keeps_a_merged_branch(landing, project):
    for name in "abcd":
        landing.task(name)
    landing.work()
    landing.integrate("a", "--queue")
    project.loopd("run", "-t", "x", "-n", "child", "--queue", "--after", "b", "--after", "c")
    for name in "abcd":
        squash_merge(project, f"loopd/{name}")
    assert cleanable(project) == {"d"}


def test_what_an_update_has_merged_is_not_traced_to_the_run(project):
    project.configure(phases=["implement", "review", "address"])
    own = project.run()["head"]
    upstream = project.commit({"app.txt": "on main\n"})
    project.script(address="echo both > app.txt", review=approve())
    run = project.resume("--update")
    trace(project, upstream, code=2)
    for commit in (own, run["head"], squash_merge(project, "loopd/job")):
        found = trace(project, commit).json
        assert (found["run"], found["approved"]) == (run["id"], True)
    assert project.status()["standing"]["merged"]


def test_a_resolved_member_is_not_merged_again_after_a_squash_merge(landing, project):
    landing.task("a", "echo uno > app.txt")
    landing.task("b", "echo dos > app.txt")
    landing.task("child", after="b")
    landing.work()
    project.script(address="echo both > app.txt")
    squash_merge(project, landing.integrate("a", "b")["branch"])
    landing.forget_calls()
    run = landing.integrate("b", "child")
    assert (statuses(run), landing.agent_calls()) == ({"b": "merged", "child": "merged"}, [])
