"""The runs of a home share one check of their base."""

import os

import pytest

from support.project import WAIT_FOR_RELEASE, wait_until

# The gate runs `base.sh` in a fresh checkout of the base alone, and then `check.sh` everywhere.
GATE = """
case $PWD in */checkout) [ -e tests ] || { echo >> "$CONTROL/bases"; . "$CONTROL/base.sh"; };; esac
. "$CONTROL/check.sh"
"""
BREAKS = "! grep -q two app.txt || { echo test_two FAILED; exit 1; }"
NEEDS_REPAIR = "grep -q three app.txt || { echo $PWD/test_old FAILED in 0.$$ s; exit 1; }"
BROKE_IT = "It passes on the base commit"
ALREADY_RED = "It is already red on the base commit"


@pytest.fixture
def project(project):
    project.configure(phases=["implement", "gate", "address"], clean_check=False)
    project.script(gate=GATE, address="echo three > app.txt")
    project.write({"base.sh": "", "check.sh": BREAKS}, project.control)
    project.with_database()
    return project


def start(name):
    return ("run", "-t", "Make it two", "-n", name, "-y")


def checks_after(project, *command, code=0):
    """Return how often the base has been checked, once the command has ended."""
    project.loopd(*command, code=code)
    return (project.control / "bases").read_text().count("\n")


def last_repair(project):
    return project.prompt("address", project.calls().count("address"))


def test_a_green_base_is_checked_once_for_the_gate_and_for_prove_tests(project):
    assert checks_after(project, *start("first")) == 1
    assert checks_after(project, *start("second")) == 1
    project.configure(prove_tests=True)
    project.script(implement="echo three > app.txt; mkdir tests; touch tests/three")
    project.write({"check.sh": "[ ! -e tests ] || grep -q three app.txt"}, project.control)
    assert checks_after(project, *start("third")) == 1
    assert BROKE_IT in last_repair(project) and project.status("third")["tests_proven"] is True
    source = f"with the result of step 5 of run {project.status('first')['id']}"
    for name in ("second", "third"):
        assert source in project.loopd("history", name).out
        project.loopd("verify", name)


def test_a_result_ends_with_its_inputs_its_hour_and_a_resume(night, project):
    project.configure(phases=["implement", "gate", "address"])
    project.script(implement="echo two > app.txt", address="echo three > app.txt")
    assert checks_after(project, *start("first")) == 1
    [first] = project.home.glob("base-checks/*")

    project.env["DATABASE"] = "another"
    assert checks_after(project, *start("variable")) == 2

    project.script(implement='echo two > app.txt; echo Why > "$LOOPD_RUN_DIR/question.md"')
    project.loopd(*start("resumed"), code=3)
    project.script(implement="echo two > app.txt")
    assert checks_after(project, "resume", "resumed", "--message", "Go on.") == 3

    # Only the journal counts, and not the age or the name of a file.
    night.set_clock("2030-03-04T23:30:00+00:00")
    os.utime(first, (0, 0))
    assert checks_after(project, *start("late")) == 4
    assert not first.exists()


def test_a_file_that_names_another_check_is_not_believed(project):
    project.loopd(*start("green"))
    [green] = project.home.glob("base-checks/*")
    project.commit({"other.txt": ""})
    project.write({"check.sh": "grep -q three app.txt"}, project.control)
    project.loopd(*start("red"))
    [red] = set(project.home.glob("base-checks/*")) - {green}
    for suffix in ("".join(green.suffixes), ".nobody.1", ".junk"):
        red.with_name(red.name.partition(".")[0] + suffix).touch()
    # A failure with no output is not shared either, since nothing shows that it is the same.
    assert checks_after(project, *start("next")) == 3
    assert ALREADY_RED in last_repair(project)


def test_a_red_base_holds_only_for_a_run_that_sees_the_same_failure(project):
    project.write({"check.sh": NEEDS_REPAIR}, project.control)
    assert checks_after(project, *start("first")) == 1
    assert checks_after(project, *start("second")) == 1
    assert ALREADY_RED in last_repair(project)
    project.write({"check.sh": BREAKS}, project.control)  # the user has repaired the machine
    assert checks_after(project, *start("third")) == 2
    assert BROKE_IT in last_repair(project)


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_run_waits_for_a_check_that_is_under_way_and_can_do_without_it(project, is_cancelled):
    project.write({"base.sh": WAIT_FOR_RELEASE}, project.control)
    first = project.wait_for_step(project.fork(*start("first")))
    project.write({"base.new": ""}, project.control)
    (project.control / "base.new").replace(project.control / "base.sh")
    second = project.fork(*start("second"))
    query = "SELECT count(*) FROM journal WHERE event = 'phase_completed'"
    wait_until(lambda: project.sql(query) == [(6,)])  # each has its setup, code and red gate
    if is_cancelled:
        project.loopd("cancel", "first", code=None)
    project.release()
    first.wait()
    assert second.wait() == 0
    assert checks_after(project, "verify", "second") == (2 if is_cancelled else 1)
    assert BROKE_IT in last_repair(project)
