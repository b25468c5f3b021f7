"""One more step of an instant agent, against a shell loop that calls the agent and commits."""

import subprocess

from measuring import Measurement, medians

from support.project import Project

EXTRA_STEPS = 30
AGENT = "#!/bin/sh\necho more >> app.txt\n"
LOOP = (
    'for _ in $(seq "$1"); do "$0" < README.md && git add -A && git commit -qm More || exit; done'
)


def measure(folder):
    few, many, shell = (
        create_project(folder / str(n), steps) for n, steps in enumerate((0, EXTRA_STEPS, 0))
    )
    loop = ["sh", "-c", LOOP, shell.agent_script, str(EXTRA_STEPS)]
    short, long, looped = medians(
        few.run, many.run, lambda: subprocess.run(loop, cwd=shell.repo, env=shell.env, check=True)
    )
    step, turn = (long - short) / EXTRA_STEPS, looped / EXTRA_STEPS
    figures = f"{step * 1000:.1f} ms, against {turn * 1000:.1f} ms for a turn of a shell loop"
    yield Measurement("One more agent step", figures, step / turn)


def create_project(root, further_steps):
    project = Project(root)
    project.agent_script.write_text(AGENT)
    custom = {f"more-{n}": {"kind": "agent", "prompt": "more.md"} for n in range(further_steps)}
    project.commit({"more.md": "Add a line.\n"})
    project.configure(phases=["implement", *custom], phase=custom)
    return project
