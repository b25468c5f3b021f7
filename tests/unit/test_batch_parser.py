"""Task folders and batch files as people write them: nothing is silently ignored."""

import pytest

from loopd.scheduler.batches import parse
from loopd.scheduler.batches.model import Keys


def read(folder, front):
    (folder / "a.md").write_text(f"{front}\nDo it.\n")
    return parse.read(folder)


@pytest.mark.parametrize(
    "front",
    ["---\nafter: b\n", "---\n  title: x\n  after: b\n---", '+++\nafter = "b"\n+++'],
)
def test_a_key_in_front_matter_that_cannot_be_read_is_refused(tmp_path, front):
    [problem] = read(tmp_path, front).problems
    assert "`after` is in front matter that loopd cannot read" in problem


def test_null_is_no_value_and_a_key_may_have_spaces(tmp_path):
    [task] = read(tmp_path, "---\nbranch: null\nmodel: ~\nMax rounds : 5\n---").tasks
    assert task.keys == Keys(max_rounds=5)


def test_a_file_that_is_left_out_is_named(tmp_path):
    for name in ("b.md.txt", "a.md~", ".a.md.swp", "README.md"):
        (tmp_path / name).touch()
    assert read(tmp_path, "").warnings == ["only .md files are tasks, so this leaves out b.md.txt."]


def test_a_key_in_a_task_does_not_become_its_name(tmp_path):
    (path := tmp_path / "night.toml").write_text(f'[[task]]\ntask = "Revoke ghp_{"a" * 36} now"')
    assert parse.read(path).tasks[0].name == "revoke-now"


def test_a_name_is_the_same_however_its_accents_are_stored(tmp_path):
    (tmp_path / "cafe\u0301.md").write_text("Do it.")
    child, parent = read(tmp_path, "---\nafter: caf\u00e9\n---").tasks
    assert child.keys.after == [parent.name]
