"""What the crash tests share: scripts, runs that will be killed, and checks of how they end."""

import json
from collections import Counter

import psutil

from support import forking
from support.project import WAIT_FOR_RELEASE, approve, reject

RUN = ("run", "-t", "Make it two", "-n", "job", "-y")
PARTIAL_WORK = f"echo half > half.txt; {WAIT_FOR_RELEASE}; echo two > app.txt"
# It is hard to find and to end: it has a new session and no environment, ignores SIGTERM, and is
# orphaned at once.
BACKGROUND_PROCESS = (
    '(env -i setsid sh -c \'trap "" TERM; echo $$ > "$0"; exec sleep 300\' '
    "$CONTROL/background &); "
    "while [ ! -s $CONTROL/background ]; do sleep 0.01; done"
)
# With one of these, `git gc` would never repack or prune the pack that it names.
KEEP_FILES = ".git/objects/pack/*.keep"
REVIEWERS = ("review", "security")
# The calls of a run in which nothing is done twice. The last is the clean check.
UNDISTURBED = ["implement", "gate", "review", "gate"]


def is_background_process_alive(project):
    return psutil.pid_exists(int((project.control / "background").read_text()))


def arrange_two_rounds(project, busy):
    """Script a run with two review rounds. Each step runs `busy` in the middle of its work.

    The scripts depend only on the files that they find, so a repeated step does the same again.
    """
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


def add_second_reviewer(project):
    """Have `security` do as `review` does. `parallel_checks` then runs them side by side."""
    project.configure(phases=["implement", "gate", *REVIEWERS, "address", "docs", "git"])
    project.script(security=(project.control / "review.last.sh").read_text().strip())


def start(project, args, prelude=None):
    log = project.root / "output.log"
    return forking.start(
        args, env=project.env, cwd=project.repo, stdout=log, stderr=log, prelude=prelude
    )


def complete(project, args, prelude=None):
    """Run a loopd command to its end, and return its exit code."""
    return forking.finish(start(project, args, prelude))


def has_run(project):
    if "LOOPD_DATABASE_URL" in project.env:
        has_schema = project.sql("SELECT 1 FROM pg_tables WHERE tablename = 'runs'")
    else:
        tables = "SELECT 1 FROM sqlite_master WHERE name = 'runs'"
        has_schema = (project.home / "loopd.db").exists() and project.sql(tables)
    return bool(has_schema and project.sql("SELECT 1 FROM runs WHERE name = 'job'"))


def next_command(project, command=RUN):
    """Return what the user types next. A kill before the first write leaves no run to resume."""
    return ("resume", "job") if has_run(project) else command


def journaled(project):
    """Return the event and the data of each journal entry of the run."""
    if not has_run(project):
        return []
    rows = project.sql(
        "SELECT event, CAST(data AS text) FROM journal JOIN runs ON id = run_id "
        "WHERE name = 'job' ORDER BY journal.seq"
    )
    return [(event, json.loads(data)) for event, data in rows]


def running_steps(project):
    """Return the phase of each open step that was launched and has no exit record, by number."""
    open_steps = {}
    for event, data in journaled(project):
        if event == "step_started":
            open_steps[data["step"]] = data["phase"]
        elif "usage" in data:
            open_steps.pop(data["step"], None)
    if not open_steps:
        return {}
    [(run_id,)] = project.sql("SELECT id FROM runs WHERE name = 'job'")
    folders = {number: project.home / f"runs/{run_id}/steps/{number:03}" for number in open_steps}
    return {
        number: open_steps[number]
        for number, folder in folders.items()
        if (folder / "job.json").exists() and not (folder / "exit.json").exists()
    }


def needless_checks(project):
    """Return how many clean checks beside a reviewer were dropped, or were of an earlier tree."""
    ends = [data for _, data in journaled(project) if data.get("is_out_of_turn")]
    trees = [end.get("result", {}).get("tree") for end in ends if end["phase"] == "clean_check"]
    return sum(tree != project.git("rev-parse", "loopd/job^{tree}") for tree in trees)


def calls_in(phase):
    """Return the calls that may repeat if a step of this phase is lost, in a run with setup."""
    return ["prepare", "gate"] if phase == "clean_check" else [phase]


def delivered_tree(project):
    """Return the tree of the finished run's branch, which the user must be able to check out."""
    assert project.sql("SELECT state FROM runs") == [("done",)]
    assert project.git("status", "--porcelain") == "?? loopd.toml"
    assert project.git("branch", "--format=%(refname:short)").split() == ["loopd/job", "main"]
    project.git("switch", "-q", "loopd/job")
    return project.git("rev-parse", "loopd/job^{tree}")


def outcome(project, result=delivered_tree):
    """Return the facts that kills must not change, and the number of calls in each phase."""
    facts = {
        "states": project.sql("SELECT state, reason FROM runs ORDER BY created_at"),
        "adopted": project.sql("SELECT count(*) FROM journal WHERE event = 'changes_adopted'"),
        "checkout": project.git("status", "--porcelain", "--branch"),
        "branches": project.git("branch", "--format=%(refname:short)"),
        "worktrees": len(project.git("worktree", "list").splitlines()),
        "result": result(project),
    }
    return facts, Counter(project.calls())


def check(project, expected, may_repeat, result=delivered_tree):
    """Check that the run has ended as an undisturbed one does, and has left nothing behind."""
    assert not project.processes()
    assert not [*(project.repo / ".git").rglob("*.lock"), *project.home.glob("repos/**/*.lock")]
    assert not [*project.repo.glob(KEEP_FILES), *project.home.glob(f"repos/*/{KEEP_FILES}")]
    assert complete(project, ("verify",)) == 0
    assert not project.unexpected_errors()
    project.git("fsck", "--no-dangling")
    facts, calls = outcome(project, result)
    expected_facts, expected_calls = expected
    assert facts == expected_facts, f"{facts} is not {expected_facts}"
    assert not expected_calls - calls, f"missing calls: {project.calls()}"
    assert not calls - expected_calls - Counter(may_repeat), f"repeated calls: {project.calls()}"
