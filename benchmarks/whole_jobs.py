"""What the benchmarks of whole jobs share: a project with loopd's defaults, and slow agents."""

import subprocess

from support.project import Project, approve

CALL_SECONDS = 5
APPROVES = f"sleep {CALL_SECONDS}; {approve(docs_needed=False)}"


def default_project(folder):
    """Return a project whose coder adds a file, and whose reviewer approves and wants no docs."""
    project = Project(folder)
    project.configure(phases=None, parallel_checks=None, retry_delay=None, sandbox=None)
    project.script(
        implement=f'sleep {CALL_SECONDS}; echo work > "$LOOPD_RUN_ID.txt"', review=APPROVES
    )
    project.with_database()
    return project


def run_loopd(project, *args):
    """Run the installed command, which must succeed. Return the phases of the calls it made."""
    (project.control / "calls").unlink(missing_ok=True)
    process = project.spawn(*args)
    assert process.wait() == 0, process.log.read_text()
    return project.calls()


def run_script(project, phase):
    """Make one call without loopd."""
    env = {"LOOPD_PHASE": phase, "LOOPD_RUN_ID": "bare", "LOOPD_RESULT_FILE": "result"}
    subprocess.run(
        project.agent_script, cwd=project.root, env=project.env | env, input=b"", check=True
    )
