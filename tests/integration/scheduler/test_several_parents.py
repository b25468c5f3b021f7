"""`after` as a list: how it is written, and what a run with several parents waits for."""

import pytest

from support.night import wait_for_release


def test_after_is_a_name_or_a_list_in_front_matter_and_in_toml(night, project):
    night.task("a")
    night.task("b")
    written = {"flow": "[b, a, b]", "block": "\n  - b\n  - a", "one": "b", "none": "[]"}
    for name, value in written.items():
        (night.tasks / f"{name}.md").write_text(f"---\nafter: {value}\n---\nDo it.\n")
    tasks = night.batch("--dry-run")
    assert {name: (tasks[name]["after"], tasks[name]["after_all"]) for name in written} == {
        "flow": ("b", ["b", "a"]),
        "block": ("b", ["b", "a"]),
        "one": ("b", ["b"]),
        "none": (None, []),
    }
    assert "b, a" in project.loopd("batch", night.tasks, "--dry-run").out

    start = '[[task]]\nname="a"\ntask="x"\nafter="b"\n[[task]]\nname="z"\ntask="x"\n[[task]]\n'
    for value, message in {
        '["z", "a"]': "cycle: a → b → a",
        '["z", "b"]': "`after` names the task itself",
        '["z", "gone"]': "`after` names 'gone', and there is no such task",
        '"z, a"': "Write several as a list",
        '["z", 3]': "`after` names '3', and there is no such task",
        '["z", true]': "`after` should be a task's name in quotes, or a list",
    }.items():
        project.write({"night.toml": f'{start}name="b"\ntask="x"\nafter={value}\n'})
        assert message in project.loopd("batch", "night.toml", code=2).err


@pytest.mark.each_database
def test_a_run_waits_for_all_its_parents_and_says_for_which(night, project):
    def queue(name, *args, task="Do it"):
        return project.loopd("run", "-t", task, "-n", name, "--queue", "--json", *args).json

    good = queue("good")["id"]
    bad = queue("bad", task="Do it\n$ [ -e $CONTROL/fixed ] || exit 1")["id"]
    child = queue("child", "--after", "good", "--after", "bad", "--after", good, "--priority", "9")
    assert (child["after"], child["after_all"]) == (good, [good, bad])
    assert child["detail"] == f"it starts when good ({good}), bad ({bad}) are done"

    night.serve()
    child = project.status("child")
    assert child["detail"] == f"it starts when bad ({bad}) is done, and that run is blocked"
    (project.control / "fixed").touch()
    project.loopd(*child["next"].split()[1:])
    night.serve()
    assert set(night.states().values()) == {"done"}
    assert night.started()[-1] == "child"
    report = project.loopd("report").out
    assert "after     good, bad" in report


def test_a_run_that_is_queued_again_waits_for_a_parent_only_while_that_goes_on(night, project):
    again = f"[ ! -e $CONTROL/again ] || {{ {wait_for_release('parent')}; exit 1; }}"
    night.task("parent", again)
    night.task("child", after="parent")
    parent = night.batch()["parent"]["id"]
    (project.control / "again").touch()
    project.loopd("resume", "child", "parent", "--message", "Once more", "--queue")
    daemon = night.daemon("--until-idle")
    night.wait_until_in("parent")
    child = project.status("child")
    assert (child["status"], child["reason"], child["next"]) == ("queued", "dependency", None)
    assert child["detail"] == f"it continues when parent ({parent}) has finished"
    night.release("parent")
    assert daemon.wait() == 0
    assert night.states() == {"parent": "blocked", "child": "done"}
