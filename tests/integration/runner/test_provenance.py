"""`history --commit`: finding the run that has made a commit."""

import pytest

from support.branches import commit_on_branch, squash_merge, trace
from support.project import approve, reject

LINES = "".join(f"line {number}\n" for number in range(1, 10))


def provenance(project, commit):
    """Return the run's id, how the commit was matched, and whether it was approved."""
    found = trace(project, commit).json
    return found["run"], found["match"], found["approved"]


@pytest.mark.parametrize("how", ["merge", "rebase", "squash", "changed"])
def test_a_commit_is_traced_however_it_came_to_main(project, how):
    project.commit({"app.txt": LINES})
    project.configure(phases=["implement", "review"])
    project.script(implement="sed -i s/5/five/ app.txt")
    first = project.run()["head"]
    fix = commit_on_branch(project, "loopd/job", {"fix.txt": "x\n"})
    run = project.resume()
    foreign = project.commit({"app.txt": LINES.replace("3", "three")})
    if how == "merge":
        project.git("merge", "-q", "--no-edit", "loopd/job")
    elif how == "rebase":
        project.git("cherry-pick", first, fix)
    elif how == "squash":
        squash_merge(project, "loopd/job")
    else:
        project.git("cherry-pick", first)
        project.write({"app.txt": "something else\n"})
        project.git("commit", "-qa", "--amend", "--no-edit")
    found = trace(project, "HEAD").json
    assert (found["run"], found["match"]) == (run["id"], "trailer" if how == "changed" else "patch")
    assert found["approved"] == project.status()["standing"]["merged"] == (how != "changed")
    assert trace(project, fix).json["match"] == "id"
    assert not trace(project, first).json["human_edits"]
    assert "no run" in trace(project, foreign, code=2).err


def test_a_trace_tells_apart_the_runs_that_made_the_same_change(project):
    older = project.commit({"app.txt": "two\n"})
    project.commit({"app.txt": "one\n"})
    project.configure(phases=["implement", "review", "address"], max_rounds=1)
    project.script(review=[reject(), reject(), approve()])
    blocked = project.run(code=3)
    waived = project.run(code=3)
    project.resume("--waive", "F1")
    assert provenance(project, waived["head"]) == (waived["id"], "id", False)
    project.loopd("history", "--commit", older, code=2)
    project.commit({"other.txt": "x\n"})
    project.git("cherry-pick", blocked["head"])
    assert provenance(project, "HEAD") == (blocked["id"], "patch", False)
    assert "never done with it" in project.loopd("history", "--commit", "HEAD").out

    seq = next(entry["seq"] for entry in project.history(blocked["id"]) if entry["to"] == "review")
    fork = project.loopd("fork", blocked["id"], "--at", seq, "--json").json
    assert provenance(project, "HEAD") == (fork["id"], "patch", True)


def test_a_trace_survives_squashing_and_reopening(project):
    project.configure(phases=["implement", "review", "address"], squash=True)
    first = 'touch a; git add a; git commit -qm A; git rev-parse HEAD > "$CONTROL/first"; touch b'
    project.script(implement=first, address="echo x >> more")
    run = project.run()
    assert provenance(project, (project.control / "first").read_text().strip())[1:] == ("id", True)
    project.resume("--message", "More")
    merged = squash_merge(project, "loopd/job")
    project.resume("--message", "Still more")
    assert provenance(project, merged) == (run["id"], "patch", True)
