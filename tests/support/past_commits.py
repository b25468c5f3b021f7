"""Gives a project a history of which `loopd eval` can make tasks."""

GATE = "for test in tests/*.sh; do sh $test || exit; done"


def start(project):
    project.configure(gate=["sh check.sh"])
    commit(project, "Start", {"check.sh": GATE, "tests/start.sh": "grep -q one app.txt"})


def commit(project, message, files):
    project.write(files)
    project.git("add", "--", *files)
    project.git("-c", "maintenance.auto=false", "commit", "-qm", message)
    return project.git("rev-parse", "HEAD")


def feature(project, name):
    """Commit a file that says its name, with a test of that."""
    files = {f"{name}.txt": f"{name}\n", f"tests/{name}.sh": f"grep -qx {name} {name}.txt"}
    return commit(project, f"Write the word {name}\n\nSigned-off-by: Test <test@localhost>", files)


def totals(found, *keys):
    return {each["config"]: tuple(each[key] for key in keys) for each in found["configs"]}
