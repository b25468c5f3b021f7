"""A home as this release leaves it, for all later ones to open: `make stored-release`.

A journal has its paths under its hashes, so the home is made, and later unpacked, at a fixed place.
"""

import fcntl
import json
import shutil
import socket
import tarfile
from contextlib import contextmanager
from pathlib import Path

from loopd.storage.revision import REVISION
from support import forking, plans
from support.project import WAIT_FOR_RELEASE, Project, answer, approve, reject, wait_until

PLACE, RELEASES = Path("/tmp/loopd-stored-release"), Path(__file__).with_name("releases")
KEPT = ("state", "repo", "control", "tasks", "expected.json")
# While `$CONTROL/later` is missing, a task's lines that start with "$ " say what its coder does.
CODER = """echo "$LOOPD_RUN_ID $LOOPD_PHASE" >> "$CONTROL/turns"
echo "$LOOPD_PHASE $LOOPD_SCOPE" >> work.txt
[ -e "$CONTROL/later" ] || eval "$(sed -n 's/^\\$ //p' "$LOOPD_RUN_DIR/task.md")"
"""
REVIEWER = f"""if grep -q contested "$LOOPD_RUN_DIR/task.md" && [ ! -e "$CONTROL/later" ]
then {reject()}; else {approve()}; fi"""
LIMIT = """echo '{"retry_at": "2020-01-01T00:00:00Z"}' > $LOOPD_RESULT_FILE; exit 75"""


@contextmanager
def place():
    with PLACE.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(PLACE, ignore_errors=True)
        project = Project(PLACE)
        try:
            yield project
        finally:
            project.reboot()
            shutil.rmtree(PLACE)


def unpack(archive):
    for name in KEPT:
        shutil.rmtree(PLACE / name, ignore_errors=True)
    with tarfile.open(archive) as files:
        files.extractall(PLACE, filter="tar")


def anonymous():
    socket.gethostname = lambda: "localhost"


def make(project):
    def begin(*args):
        log = PLACE / "log"
        how = {"env": project.env | {"USER": "user"}, "cwd": project.repo, "prelude": anonymous}
        project.started.append(
            forking.Background(forking.start(args, stdout=log, stderr=log, **how))
        )
        project.started[-1].log = log
        return project.started[-1]

    def run(name, task="Add a line.", *args):
        return begin("run", "-n", name, "-t", task, "-y", "--no-wait", *args)

    shutil.rmtree(project.repo / ".git/hooks", ignore_errors=True)
    project.configure(phases=["implement", "gate", "review", "address"], max_rounds=1)
    project.script(implement=CODER, address=CODER, review=REVIEWER, gate="echo passed")
    project.script(plan=answer(plans.queue(None, None)), plan_review=approve())
    run("done").wait()
    run("blocked", "A contested change, with https://me:a-dummy-password@localhost in it.").wait()
    for name, stop in {"paused": ("pause", "--now"), "cancelled": ("cancel",)}.items():
        process = project.wait_for_step(run(name, f"$ {WAIT_FOR_RELEASE}"))
        begin(*stop, name).wait()
        process.wait()
    project.wait_for_step(
        run("rebooted", f"$ [ $LOOPD_SCOPE = 1 ] || {{ {WAIT_FOR_RELEASE}; }}", "--plan")
    )
    project.reboot()
    project.wait_for_step(run("running", f"$ {WAIT_FOR_RELEASE}")).kill()
    project.release()
    wait_until(lambda: not project.processes())
    run("waiting", f"$ {LIMIT}").wait()
    project.write({"queued.md": "Add a line."}, tasks := PLACE / "tasks")
    begin(
        "schedule", "add", "yearly", "--cron", "0 0 1 1 *", "--tz", "UTC", "--batch", tasks
    ).wait()
    begin("schedule", "trigger", "yearly").wait()
    begin("schedule", "pause", "yearly").wait()
    runs = project.loopd("status", "--json").json
    expected = {run["name"]: {"run": run, "history": project.history(run["id"])} for run in runs}
    (PLACE / "expected.json").write_text(json.dumps(expected))
    project.sql("PRAGMA wal_checkpoint(TRUNCATE)")


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with place() as project, tarfile.open(RELEASES / f"{REVISION}.tar.xz", "x:xz") as archive:
        make(project)
        for name in KEPT:
            archive.add(PLACE / name, name, filter=without_owner)
