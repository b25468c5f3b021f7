"""Stores a home as this release leaves it, for all later ones to open: `make stored-release`.

A journal's hashes cover its paths, so the home is made, and later unpacked, in a fixed folder.
There are two archives for a schema. That for PostgreSQL has the database as a dump in plain SQL.
"""

import fcntl
import json
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from loopd.storage.revision import REVISION
from support import forking, plans, postgres_server
from support.project import WAIT_FOR_RELEASE, Project, answer, approve, reject, wait_until
from support.team import Team

FOLDER = Path("/tmp/loopd-stored-release")
RELEASES = Path(__file__).with_name("releases")
ARCHIVED = ("state", "repo", "control", "tasks", "expected.json")
DUMP = FOLDER / "state/database.sql"
POSTGRESQL = "-postgresql"
# While `$CONTROL/later` is missing, a task's lines that start with "$ " say what its coder does.
CODER = """echo "$LOOPD_RUN_ID $LOOPD_PHASE" >> "$CONTROL/turns"
echo "$LOOPD_PHASE $LOOPD_SCOPE" >> work.txt
[ -e "$CONTROL/later" ] || eval "$(sed -n 's/^\\$ //p' "$LOOPD_RUN_DIR/task.md")"
"""
REVIEWER = f"""echo "$LOOPD_RUN_ID $LOOPD_PHASE" >> "$CONTROL/verdicts"
if grep -q slowly "$LOOPD_RUN_DIR/task.md"; then {WAIT_FOR_RELEASE}; fi
if grep -q contested "$LOOPD_RUN_DIR/task.md" && [ ! -e "$CONTROL/later" ]
then {reject()}; else {approve()}; fi"""
LIMIT = """echo '{"retry_at": "2020-01-01T00:00:00Z"}' > $LOOPD_RESULT_FILE; exit 75"""


@contextmanager
def place(postgres=None):
    """Yield a project in the fixed folder, which is locked against other test processes."""
    with FOLDER.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(FOLDER, ignore_errors=True)
        project = Team(FOLDER, postgres, "empty") if postgres else Project(FOLDER)
        try:
            yield project
        finally:
            project.reboot()
            project.closing.close()
            shutil.rmtree(FOLDER)


def unpack(archive):
    for name in ARCHIVED:
        shutil.rmtree(FOLDER / name, ignore_errors=True)
    subprocess.run(["tar", "-xf", archive, "--no-same-owner", "-C", FOLDER], check=True)


def pack(archive):
    """Write the archive. A review's proof needs the files' exact times, which `tarfile` rounds."""
    options = ("--format=posix", "--owner=0", "--group=0", "--numeric-owner")
    with archive.open("xb") as file:
        subprocess.run(["tar", "-cJ", *options, *ARCHIVED], cwd=FOLDER, stdout=file, check=True)


def postgres_program(name):
    return (postgres_server.programs() / "initdb").resolve().with_name(name)


def load_dump(project):
    options = ("--quiet", "--no-psqlrc", "--set=ON_ERROR_STOP=1", f"--file={DUMP}")
    subprocess.run([postgres_program("psql"), *options, project.database], check=True)


def hide_host_name():
    socket.gethostname = lambda: "localhost"


def create_runs(project):
    """Leave a run in each state that a later release must be able to continue from."""

    def start_loopd(*args):
        log = FOLDER / "log"
        options = {
            "env": project.env | {"USER": "user"},
            "cwd": project.repo,
            "prelude": hide_host_name,
        }
        process = forking.Background(forking.start(args, stdout=log, stderr=log, **options))
        process.log = log
        project.started.append(process)
        return process

    def start_run(name, task="Add a line.", *args):
        return start_loopd("run", "-n", name, "-t", task, "-y", "--no-wait", *args)

    shutil.rmtree(project.repo / ".git/hooks", ignore_errors=True)
    project.configure(phases=["implement", "gate", "review", "address"], max_rounds=1)
    project.configure(prove_tests=True, test_paths=["work.txt"])
    project.script(implement=CODER, address=CODER, review=REVIEWER, gate="echo passed")
    project.script(plan=answer(plans.queue(None, None)), plan_review=approve())
    start_run("done").wait()
    start_run(
        "blocked", "A contested change, with https://me:a-dummy-password@localhost in it."
    ).wait()
    for name, stop in {"paused": ("pause", "--now"), "cancelled": ("cancel",)}.items():
        process = project.wait_for_step(start_run(name, f"$ {WAIT_FOR_RELEASE}"))
        start_loopd(*stop, name).wait()
        process.wait()
    project.wait_for_step(
        start_run("rebooted", f"$ [ $LOOPD_SCOPE = 1 ] || {{ {WAIT_FOR_RELEASE}; }}", "--plan")
    )
    project.reboot()
    project.wait_for_step(start_run("running", f"$ {WAIT_FOR_RELEASE}")).kill()
    project.release()
    wait_until(lambda: not project.processes())
    leave_side_steps_open(project, start_run)
    start_run("waiting", f"$ {LIMIT}").wait()
    tasks = FOLDER / "tasks"
    members = {f"{name}.md": f"$ echo {name} > {name}.txt" for name in ("first", "second")}
    project.write(members, FOLDER / "night")
    start_loopd("batch", FOLDER / "night", "--integrate").wait()
    project.write({"queued.md": "Add a line."}, tasks)
    start_loopd(
        "schedule", "add", "yearly", "--cron", "0 0 1 1 *", "--tz", "UTC", "--batch", tasks
    ).wait()
    start_loopd("schedule", "trigger", "yearly").wait()
    start_loopd("schedule", "pause", "yearly").wait()
    runs = project.loopd("status", "--json").json
    expected = {run["name"]: {"run": run, "history": project.history(run["id"])} for run in runs}
    (FOLDER / "expected.json").write_text(json.dumps(expected))


def leave_side_steps_open(project, start_run):
    """Kill a run's driver during two reviews and a clean check, which then end without it."""
    for name in ("waiting", "released"):
        (project.control / name).unlink(missing_ok=True)
    before = dict(project.config)
    phases = ["implement", "gate", "review", "security", "address"]
    project.configure(parallel_checks=True, prove_tests=False, phases=phases)
    project.configure(phase={"security": {"kind": "review"}})
    project.script(security=REVIEWER)
    gates = project.calls().count("gate")
    process = start_run("reviewing", "Add a line, which is reviewed slowly.")
    wait_until(lambda: (project.control / "verdicts").read_text().count("security"))
    wait_until(lambda: project.calls().count("gate") == gates + 2)  # the second is the clean check
    process.kill()
    project.release()
    wait_until(lambda: not project.processes())
    project.configure(**{"phase": None} | before)


def store(name, postgres=None):
    with place(postgres) as project:
        if postgres:
            project.write({"host": "stored\n"}, project.home)
        create_runs(project)
        if postgres:
            options = ("--no-owner", "--no-privileges", f"--file={DUMP}")
            subprocess.run([postgres_program("pg_dump"), *options, project.database], check=True)
        else:
            project.sql("PRAGMA wal_checkpoint(TRUNCATE)")
        (project.home / "reserve").unlink(missing_ok=True)
        pack(RELEASES / f"{name}.tar.xz")


if __name__ == "__main__":
    store(REVISION)
    with postgres_server.Postgres() as server:
        store(f"{REVISION}{POSTGRESQL}", server)
