"""The files that a task file refers to come along to the agents."""

import os
import shutil

import pytest

from loopd.config import linked_files
from support import plans
from support.project import answer, approve

KEEP = 'cp -r "$LOOPD_RUN_DIR/linked" "$CONTROL/linked.$LOOPD_PHASE"'
SPEC = {
    "specs/login/tasks.md": "Make it two, as in ![the sketch](sketch.png).",
    "specs/login/design.md": "See [the API](contracts/api.yaml#top).",
    "specs/login/contracts/api.yaml": "paths: {}",
    "specs/login/sketch.png": "\x89PNG\0\0\0\x01\x02",
    "specs/login/unrelated.md": "Not for this task.",
}
RUN = ("run", "-f", "specs/login/tasks.md", "-n", "job", "-y")


def kept(project, phase):
    folder = project.control / f"linked.{phase}"
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in paths}


def read(project, task):
    name = "specs/a/task.md"
    project.write({name: task})
    return linked_files.read(task, project.repo / name, project.repo, copy=["specs/*/local"])


def test_each_role_gets_the_files_and_the_place_of_the_others(project):
    project.write(SPEC)
    project.script(
        plan=f"{KEEP}; {answer(plans.ONE_SHOT)}",
        plan_review=approve(),
        implement=f"{KEEP}; echo two > app.txt",
        review=f"{KEEP}; {approve()}",
    )
    header = project.loopd(*RUN, "--plan").out
    assert "design.md, contracts/api.yaml" in header
    for phase in ("plan", "implement", "review"):
        assert kept(project, phase).keys() == {"design.md", "contracts/api.yaml"}
        assert "linked/design.md" in project.prompt(phase)
        assert f"- {project.repo}/specs/login/sketch.png" in project.prompt(phase)
    assert f"the user's folder {project.repo}/specs/login." in project.prompt("implement")
    assert "review/code/specs/login." in project.prompt("review")


def test_a_queued_run_and_its_fork_have_the_files_as_they_were(project):
    project.write(SPEC)
    project.script(implement=f"{KEEP}; echo two > app.txt")
    project.loopd(*RUN, "--queue")
    shutil.rmtree(project.repo / "specs")
    for command in (("resume", "job", "--config", "loopd.toml"), ("fork", "job", "--at", "1")):
        project.loopd(*command)
        assert kept(project, "implement")["contracts/api.yaml"] == "paths: {}"
        shutil.rmtree(project.control / "linked.implement")


def test_a_secret_in_a_linked_file_reaches_the_coder_and_not_the_journal(project):
    design = "Use postgres://app:hunter2-hunter2@db/app, whose password is hunter2-hunter2."
    project.write(SPEC | {"specs/login/design.md": design})
    project.script(implement=f"{KEEP}; echo two > app.txt")
    project.loopd(*RUN, "--queue")
    project.resume()
    assert kept(project, "implement")["design.md"] == design
    assert "hunter2" not in str(project.sql("SELECT * FROM journal"))
    project.loopd("verify")


def test_a_link_that_a_coder_leaves_is_not_written_through(project):
    project.write(SPEC)
    swap = 'rm -r "$LOOPD_RUN_DIR/linked"; ln -s "$CONTROL" "$LOOPD_RUN_DIR/linked"'
    project.script(implement=f"{swap}; echo two > app.txt", docs=KEEP)
    project.loopd(*RUN)
    assert "design.md" in kept(project, "docs")
    assert not (project.control / "design.md").exists()


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("Follow `plan.md`.", ["plan.md"]),
        ("Input: /specs/a/plan.md.", ["plan.md"]),
        ("[x](<my notes.md>)", ["my notes.md"]),
        ("[x](my%20notes.md 'Title')", ["my notes.md"]),
        ("[x][1]\n\n[1]: ./api.json", ["api.json"]),
        ("#[[file:app.txt]] plan.md", ["app.txt", "specs/a/plan.md"]),
        ("[x](../../.kiro/steering/tech.md)", [".kiro/steering/tech.md"]),
        ("Update README.md and api.json", []),
        ("[x](https://example.com/plan.md) [y](#top) [z](gone.md) [w](%00) task.md", []),
        (f"[x]({'long' * 70})", []),
    ],
)
def test_what_counts_as_a_reference(project, task, expected):
    names = ("specs/a/my notes.md", "specs/a/api.json", ".kiro/steering/tech.md")
    project.write({"specs/a/plan.md": "Back to task.md and plan.md", **dict.fromkeys(names, "x")})
    assert list(read(project, task).texts) == expected


def test_private_files_and_special_files_stay_behind(project):
    private = [
        ".env",
        "prod.env",
        "id_rsa",
        "tls.key",
        "secrets.yaml",
        ".aws/config",
        "local/db.yml",
    ]
    folder = project.repo / "specs/a"
    project.write(dict.fromkeys([*private, "../../../outside.md"], "x"), folder)
    (folder / "link.md").symlink_to(project.root / "outside.md")
    os.mkfifo(folder / "pipe.md")
    others = ["../../../outside.md", "link.md", "pipe.md", "../../.git/config", "."]
    task = " ".join(f"[x]({name})" for name in [*private, *others, project.root / "outside.md"])
    assert read(project, task) == ({}, ())


@pytest.mark.parametrize(
    ("count", "size", "taken"), [(25, 1, 20), (6, 250_000, 4), (1, 300_000, 0)]
)
def test_the_number_and_the_size_are_limited(project, count, size, taken):
    names = [f"{number}.md" for number in range(count)]
    project.write(dict.fromkeys(names, "x" * size), project.repo / "specs/a")
    linked = read(project, " ".join(names))
    assert (len(linked.texts), len(linked.left_out)) == (taken, count - taken)
