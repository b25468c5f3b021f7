"""The measures of `make chaos` find what they are meant to find. The night itself is not here."""

import pytest

from chaos import faults, measures, night, timetable
from chaos.model import ModelRequest
from chaos.timetable import Fault, Group
from chaos.world import JournalEntry


def group(*kinds):
    return Group([Fault(kind, 5, 0, began=10 + n, ended=19 + n) for n, kind in enumerate(kinds)], 0)


def test_work_has_gone_on_only_when_a_step_has_used_each_resource():
    journal = [
        JournalEntry("a", 1, "step_started", "gate", "gate"),
        JournalEntry("b", 2, "step_started", "implement", "implement"),
        JournalEntry("c", 3, "run_created", "", "queued"),
        JournalEntry("a", 21, "step_failed", "gate", "gate"),
        JournalEntry("a", 22, "phase_completed", "gate", "review"),
        JournalEntry("b", 60, "phase_completed", "implement", "gate"),
    ]
    assert measures.runs_at_work(journal, 10) == {"a", "b"}
    assert measures.recovery(group("home-disk"), journal) == 3
    assert measures.recovery(group("model", "home-disk"), journal) == 40
    assert measures.recovery(group("home-disk", "remote"), journal) is None
    assert measures.slowest_run(group("home-disk"), journal) == 41
    assert measures.slowest_run(group("home-disk"), journal[:-1]) is None


@pytest.mark.parametrize(
    ("killed_at", "lost_runs", "excused"),
    [(6, {"a"}, True), (6, {"b"}, False), (2, {"a"}, False), (10, {"a"}, False)],
)
def test_only_a_kill_of_its_own_step_excuses_a_repeated_call(killed_at, lost_runs, excused):
    turns = [
        ModelRequest("chore-1", "coder", 1),
        ModelRequest("chore-1", "coder", 4, answered_at=5),
        ModelRequest("chore-1", "reviewer", 7, answered_at=8),
        ModelRequest("chore-1", "coder", 9),
    ]
    kill = Fault("kill-all", 5, 0, began=killed_at, lost_runs=lost_runs)
    [repeat] = measures.repeats(turns, [kill], {"chore-1": "a"})
    assert (repeat.answer.at, repeat.again.at, bool(repeat.excuse)) == (4, 9, excused)


def test_a_seed_fixes_a_night_with_every_kind_of_fault():
    first, again, other = (night.parse_options(["--seed", seed]) for seed in "112")
    groups = timetable.draw(first)
    assert groups == timetable.draw(again) != timetable.draw(other)
    assert sorted(group.faults[0].kind for group in groups) == sorted(faults.KINDS)
    assert any(len(group.faults) > 1 for group in groups)
    for fault in (fault for group in groups for fault in group.faults):
        assert (first.timeout if fault.kind == "freeze" else 5) < fault.seconds <= 30
