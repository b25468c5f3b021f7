"""A run with two rounds, and how to judge it after kills. For the crash matrix and the soak."""

from collections import Counter

from support import forking
from support.project import approve, reject

RUN = ("run", "-t", "Make it two", "-n", "job", "-y")


def stage(project, busy):
    """The scripts go by what they find, so a step that is repeated does the same again."""
    project.commit({"keep/a.txt": "a\n", "old.txt": "old\n"})
    project.configure(setup=[[str(project.agent_script)]])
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
    if "LOOPD_DATABASE_URL" in project.env:
        ready = project.sql("SELECT 1 FROM pg_tables WHERE tablename = 'runs'")
    else:
        tables = "SELECT 1 FROM sqlite_master WHERE name = 'runs'"
        ready = (project.home / "loopd.db").exists() and project.sql(tables)
    return bool(ready and project.sql("SELECT 1 FROM runs WHERE name = 'job'"))


def carry_on(project, command=RUN):
    """What the user types next. A kill before the first write leaves no run to resume."""
    return ("resume", "job") if has_run(project) else command


def in_flight(project):
    """The phase of a step that has begun and has no exit record."""
    if not has_run(project):
        return None
    [(run_id, phase)] = project.sql("SELECT id, phase FROM runs WHERE name = 'job'")
    steps = sorted((project.home / "runs" / run_id).glob("steps/*"))
    unfinished = (
        steps and (steps[-1] / "job.json").exists() and not (steps[-1] / "exit.json").exists()
    )
    return phase if unfinished else None


def delivered_tree(project):
    """The run is done, and has made one branch, which the user can check out."""
    assert project.sql("SELECT state FROM runs") == [("done",)]
    assert project.git("status", "--porcelain") == "?? loopd.toml"
    assert project.git("branch", "--format=%(refname:short)").split() == ["loopd/job", "main"]
    project.git("switch", "-q", "loopd/job")
    return project.git("rev-parse", "loopd/job^{tree}")


def outcome(project, result=delivered_tree):
    """What must be the same after kills, and the calls."""
    ending = {
        "states": project.sql("SELECT state, reason FROM runs ORDER BY created_at"),
        "adopted": project.sql("SELECT count(*) FROM journal WHERE event = 'changes_adopted'"),
        "checkout": project.git("status", "--porcelain", "--branch"),
        "branches": project.git("branch", "--format=%(refname:short)"),
        "worktrees": len(project.git("worktree", "list").splitlines()),
        "result": result(project),
    }
    return ending, Counter(project.calls())


def check(project, expected, may_repeat, result=delivered_tree):
    """The run has ended as an undisturbed one does, and has left nothing behind."""
    assert not project.processes()
    assert not [*(project.repo / ".git").rglob("*.lock"), *project.home.glob("repos/**/*.lock")]
    assert complete(project, ("verify",)) == 0
    project.git("fsck", "--no-dangling")
    (ending, calls), (expected_ending, expected_calls) = outcome(project, result), expected
    assert ending == expected_ending, f"{ending} is not {expected_ending}"
    assert not expected_calls - calls, f"missing calls: {project.calls()}"
    assert not calls - expected_calls - Counter(may_repeat), f"repeated calls: {project.calls()}"
