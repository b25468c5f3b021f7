"""The crash matrix's runs that merge: an integration, and `resume --update`."""

from crash.tripwire import BUSY
from support.integration import GATE, KEEP_BOTH, PHASES, changelog, merge_of, statuses
from support.night import Night
from support.project import approve

# Each coder does only what its task says, so the trees are the same in every project.
CODER = """eval "$(sed -n 's/^\\$ //p' "$LOOPD_RUN_DIR/task.md")" """
# It goes by the files that it finds, so a repeated step does the same again.
FIXER = f"{KEEP_BOTH}; {BUSY}; sed -i s/old/new/ *.calls; test ! -e lost.calls || touch attempt"


def four_members(project):
    """Finish runs with union conflicts, a true conflict, a hidden clash and a hopeless one."""
    night = Night(project)
    project.commit({"lib.defines": "old\n", "CHANGELOG.md": "# Changes\n\n- Began.\n"})
    project.script(implement=CODER)
    night.task("a", "echo new > lib.defines", "echo uno > app.txt", changelog("A."))
    night.task("b", "echo old > mine.calls", changelog("B."))
    night.task("c", "echo never > lost.calls")
    night.task("d", "echo dos > app.txt", changelog("D."))
    night.batch("--jobs", "1")
    _turn_checks_on(project)


def integrated(project):
    run = project.status()
    assert statuses(run) == {"a": "merged", "b": "repaired", "c": "left_out", "d": "repaired"}
    assert _subjects(project) == [
        *map(merge_of, "ab"),
        "Fix the checks that fail with b",
        merge_of("d"),
    ]
    assert project.show("CHANGELOG.md").split("\n")[2:] == ["- A.", "- B.", "- D.", "- Began."]
    assert project.git("rev-parse", "loopd/job^2") == project.git("rev-parse", "loopd/d")
    return _history(project, run)


def main_moved_with_a_conflict(project):
    project.commit({"CHANGELOG.md": "# Changes\n\n- Began.\n"})
    project.configure(phases=PHASES)
    project.script(implement=f"echo two > app.txt; {changelog('Job.')}")
    project.run()
    project.commit({"app.txt": "on main\n", "CHANGELOG.md": "# Changes\n\n- Main.\n- Began.\n"})
    project.script(gate=BUSY, address=f"{KEEP_BOTH}; {BUSY}", review=f"{BUSY}; {approve()}")


def updated(project):
    run = project.status()
    assert (
        run["base"] == project.git("rev-parse", "main") == project.git("rev-parse", "loopd/job^2")
    )
    assert project.show("app.txt") == "two\non main"
    return _history(project, run)


def _turn_checks_on(project):
    project.configure(phases=PHASES, max_gate_fixes=1, setup=[[str(project.agent_script)]])
    project.script(
        prepare=BUSY, gate=f"{BUSY}\n{GATE}", address=FIXER, review=f"{BUSY}; {approve()}"
    )


def _subjects(project):
    options = ("--first-parent", "--reverse", "--format=%s")
    return project.git("log", *options, "main..loopd/job").splitlines()


def _history(project, run):
    assert (run["head"], run["edited"]) == (project.git("rev-parse", "loopd/job"), False)
    return project.git("log", "--first-parent", "--format=%s %T", "main..loopd/job")
