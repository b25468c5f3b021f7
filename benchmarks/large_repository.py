"""A further round of address, gate and review among 50,000 files, against `git status` there."""

import os
import subprocess
import time

from measuring import Measurement, medians

from support.project import Project, approve, reject, wait_until

FILES, ROUNDS = 50_000, 7
# Each review waits for a line, so the baseline is taken between the rounds, while loopd is idle.
PAUSE = 'touch "$CONTROL/waiting"; read -r _ < "$CONTROL/pipe"'


def measure(folder):
    project = create_project(folder)
    pipe = project.control / "pipe"
    os.mkfifo(pipe)
    with pipe.open("r+b", buffering=0) as go:
        try:
            run = project.fork("run", "-t", "Make it two", "-y")
            wait_until(lambda: "review" in project.calls() or run.poll() is not None, 600)
            project.wait_for_step(run)
            project.git("status")  # refreshes the index, so that later calls read no file
            began = time.time_ns()

            def further_round():
                go.write(b"\n")
                project.wait_for_step(run)

            taken, status = medians(further_round, lambda: project.git("status"), times=ROUNDS)
            go.write(b"\n")
            assert run.wait(300) == 0, run.log.read_text()
        finally:
            project.reboot()
    figures = f"{taken:.2f} s, against {status:.3f} s for `git status`"
    yield Measurement(f"A further review round among {FILES:,} files", figures, taken / status)
    copies = list(project.home.glob("**/src/*/*/*.py"))
    rewritten = sum(path.stat().st_ctime_ns > began for path in copies)
    figures = f"{rewritten} of {len(copies):,} in the workspace and the reviewer's export"
    yield Measurement("Unchanged files that those rounds wrote again", figures, rewritten, 0)


def create_project(folder):
    project = Project(folder)
    # Packed, as in a clone, and far quicker than `git add`.
    files = "".join(
        f"M 644 inline src/{n // 1000}/{n // 20 % 50}/file_{n}.py\ndata <<END\nNUMBER = {n}\nEND\n"
        for n in range(FILES)
    )
    commit = "commit refs/heads/main\ncommitter Test <test@localhost> 0 +0000\ndata 0\n"
    subprocess.run(
        ["git", "fast-import", "--quiet"],
        input=f"{commit}from refs/heads/main^0\n{files}".encode(),
        cwd=project.repo,
        env=project.env,
        check=True,
    )
    project.git("reset", "-q", "--hard")
    project.configure(max_rounds=ROUNDS + 1, stuck_rounds=ROUNDS + 1)
    verdicts = [*(reject(f"Flaw {n}.") for n in range(ROUNDS)), approve()]
    project.script(
        review=[f"{PAUSE}; {verdict}" for verdict in verdicts], address="echo more >> app.txt"
    )
    return project
