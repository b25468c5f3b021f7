"""A run with two rounds, and how to judge it after kills. For the crash matrix and the soak."""

from collections import Counter

import forking
from project import approve, reject, wait_until

RUN = ("run", "-t", "Make it two", "-n", "job", "-y")


def stage(project, pause="true"):
    """The scripts go by what they find, so a step that is repeated does the same again."""
    busy = f'touch "$CONTROL/busy"; {pause}'
    project.commit({"keep/a.txt": "a\n", "old.txt": "old\n"})
    project.configure(setup=[[str(project.player)]])
    project.script(
        prepare=f"mkdir -p deps; {busy}; touch deps/lib",
        implement=f"echo two > app.txt; {busy}; rm -f old.txt; echo new > new.txt",
        gate=f"touch cache; echo junk >> keep/a.txt; {busy}; test -f deps/lib",
        review=f"{busy}; if grep -q three app.txt; then {approve()}; else {reject()}; fi",
        address=f"echo three > app.txt; {busy}; echo fix > fix.txt",
        docs=f"echo '# Docs' > README.md; {busy}",
    )


def start(project, args, prelude=None):
    log = project.root / "output.log"
    return forking.start(
        args, env=project.env, cwd=project.repo, stdout=log, stderr=log, prelude=prelude
    )


def complete(project, args, prelude=None):
    return forking.finish(start(project, args, prelude))


def has_run(project):
    return (project.home / "loopd.db").exists() and bool(
        project.sql("SELECT 1 FROM sqlite_master WHERE name = 'runs'")
        and project.sql("SELECT 1 FROM runs")
    )


def carry_on(project):
    """What the user types next. A kill before the first write leaves no run to resume."""
    return ("resume", "job") if has_run(project) else RUN


def in_flight(project):
    """The phase of a step that has begun and has no exit record."""
    if not has_run(project):
        return None
    [(run_id, phase)] = project.sql("SELECT id, phase FROM runs")
    steps = sorted((project.home / "runs" / run_id).glob("steps/*"))
    unfinished = (
        steps and (steps[-1] / "job.json").exists() and not (steps[-1] / "exit.json").exists()
    )
    return phase if unfinished else None


def outcome(project):
    return project.git("rev-parse", "loopd/job^{tree}"), Counter(project.calls())


def check(project, expected, may_repeat):
    """The run has ended as an undisturbed one does, and has left nothing behind."""
    (tree, calls), (expected_tree, expected_calls) = outcome(project), expected
    assert project.sql("SELECT state FROM runs") == [("done",)]
    assert tree == expected_tree
    assert not expected_calls - calls
    assert not calls - expected_calls - Counter(may_repeat), f"repeated calls: {project.calls()}"
    assert not project.sql("SELECT 1 FROM journal WHERE event = 'changes_adopted'")
    assert complete(project, ("verify",)) == 0
    assert not project.processes()
    assert not list((project.repo / ".git").rglob("*.lock"))
    assert project.git("status", "--porcelain") == "?? loopd.toml"
    assert project.git("branch", "--format=%(refname:short)").split() == ["loopd/job", "main"]
    project.git("fsck", "--no-dangling")
    project.git("switch", "-q", "loopd/job")


def wait_for_work(control):
    wait_until((control / "busy").exists)
