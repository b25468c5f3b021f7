"""The parts of `loopd eval` that need no run: its statistics, and its choice of tasks."""

from itertools import product
from math import comb

import pytest

from loopd.common.errors import InputError
from loopd.scheduler.evaluation import commits, task_set
from loopd.scheduler.evaluation.paired import FEWEST_TO_DIFFER, PairedDifference
from loopd.scheduler.evaluation.records import EvalTask


def difference(tasks, more, fewer):
    same = [(True, True)] * (tasks - more - fewer)
    return PairedDifference.of([(True, False)] * more + [(False, True)] * fewer + same)


def test_the_p_value_is_that_of_the_sign_test():
    assert difference(20, 8, 2).p_value == pytest.approx(2 * (1 + 10 + 45) / 1024)
    assert difference(20, 3, 3).p_value == difference(20, 0, 0).p_value == 1
    assert difference(40, FEWEST_TO_DIFFER, 0).significant
    assert not difference(40, FEWEST_TO_DIFFER - 1, 0).significant
    # With no task that differs, the interval is the exact one for a share of 0 in 20.
    assert difference(20, 0, 0).high == pytest.approx(1 - 0.025 ** (1 / 20), abs=0.005)


def test_the_interval_agrees_with_the_test_and_covers_the_truth():
    tasks = 9
    counts = [pair for pair in product(range(tasks + 1), repeat=2) if sum(pair) <= tasks]
    found = {pair: difference(tasks, *pair) for pair in counts}
    for each in found.values():
        assert each.low - 0.003 <= each.difference <= each.high + 0.003
        assert each.significant == (each.low > 0 or each.high < 0)
    for up, down in [(0.1, 0.1), (0.3, 0.05), (0.5, 0.4), (0.05, 0.7), (0.9, 0), (0.02, 0)]:
        covered = sum(
            comb(tasks, more) * comb(tasks - more, fewer)
            * up**more * down**fewer * (1 - up - down) ** (tasks - more - fewer)
            for (more, fewer), each in found.items()
            if each.low <= up - down <= each.high
        )  # fmt: skip
        assert covered >= 0.95
    assert difference(60, 20, 2).high - difference(60, 20, 2).low < 0.35


@pytest.mark.parametrize(
    ("message", "is_enough"),
    [
        ("Add a subtract function", True),
        ("fix: parse negative numbers (#12)", True),
        ("wip\n\nDates before 1970 raised OverflowError.", True),
        ("修复负数的解析错误", True),
        ("wip", False),
        ("Fix the parser", False),
        ("Address review comments, and update the tests", False),
        ("Fixes #12, PROJ-7 and 1a2b3c4d: see https://example.com/issues/12", False),
        ("Fix it\n\nSigned-off-by: Some Body <some@example.com>\nChange-Id: Iabc", False),
        ("", False),
    ],
)
def test_a_message_must_say_what_changed(message, is_enough):
    text = commits.PastCommit("a", ["b"], message, []).task_text
    assert commits.says_too_little(text) != is_enough


@pytest.mark.parametrize("name", ["tasks.toml", "tasks.json"])
def test_saved_tasks_come_back_as_they_were_and_an_edit_is_never_overwritten(tmp_path, name):
    text = '"""Quote""" \'\'\' C:\\new\\u00e9 é \x1b[31m\n\n[[task]]\n\tend\\'
    tasks, path = [EvalTask(name="a", commit="1234", parent="0", text=text)], tmp_path / name
    task_set.save(path, tasks)
    task_set.save(path, tasks)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert task_set.read(path) == [task_set.SavedTask(commit="1234", name="a", task=text)]
    with pytest.raises(InputError, match="exists, and has other tasks"):
        task_set.save(path, tasks)


@pytest.mark.parametrize(
    ("name", "text", "error"),
    [
        ("a.toml", "", "a list named `task`"),
        ("a.toml", '[task]\ncommit = "a"', "a list named `task`"),
        ("a.toml", '[[task]]\ntask = "Do it"', "task 1 has no `commit`"),
        ("a.toml", '[[task]]\ncomit = "a"', "Did you mean `commit`"),
        ("a.toml", "[[task]]\ncommit = 1234567", "`commit` should be a valid string"),
        ("a.json", "{", "is not valid JSON"),
    ],
)
def test_a_wrong_task_file_is_explained(tmp_path, name, text, error):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=error):
        task_set.read(tmp_path / name)
