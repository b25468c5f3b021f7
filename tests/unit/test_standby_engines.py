"""The entries `escalation` and `consultant` of [engines]."""

import pytest

from loopd.config import engine_flags
from loopd.config.pipelines import ROLES, pipeline_of, standby_phases
from loopd.config.schema import Config

OTHERS = {"default": {"name": "gemini"}, "coder": {"name": "claude"}, "review": {"name": "codex"}}


def standby(product="branch", **values):
    config = Config.model_validate(values)
    choices = {
        phase.name: config.choice(phase.name, ROLES[phase.kind])
        for phase in standby_phases(pipeline_of(config, product))
    }
    return {name: (choice.name, choice.model) for name, choice in choices.items()}


def test_each_is_off_until_its_own_entry_sets_something():
    assert standby(engines=OTHERS) == {}
    assert standby(engines=OTHERS | {"escalation": {}, "consultant": {}}) == {}


def test_an_entry_with_only_a_model_takes_the_engine_of_its_role():
    engines = OTHERS | {"escalation": {"model": "big"}, "consultant": {"model": "wise"}}
    both = {"escalation": ("claude", "big"), "consultant": ("codex", "wise")}
    assert standby(engines=engines) == both
    assert list(standby("integration", engines=engines)) == ["escalation"]
    assert standby("review", engines=engines) == standby("plan", engines=engines) == {}
    assert list(standby(engines=engines, phases=["implement", "review"])) == ["consultant"]


@pytest.mark.parametrize(
    ("name", "kind", "engine"),
    [("escalation", "review", "gemini"), ("consultant", "agent", "claude")],
)
def test_a_custom_phase_of_that_name_keeps_its_entry(name, kind, engine):
    values = {
        "phases": ["implement", name, "address"],
        "phase": {name: {"kind": kind}},
        "engines": OTHERS | {name: {"model": "own"}},
    }
    assert standby(**values) == {}
    choice = Config.model_validate(values).choice(name, ROLES[kind])
    assert (choice.name, choice.model) == (engine, "own")


def test_a_flag_sets_each_and_is_warned_of_only_in_a_run_that_has_no_use_for_it():
    given = engine_flags.parse({"engine": "escalation=codex", "model": "consultant=wise"})
    entries = engine_flags.checked(given, [])
    assert entries == {"escalation": {"name": "codex"}, "consultant": {"model": "wise"}}
    config = Config.model_validate({"engines": OTHERS | entries})
    for flag in engine_flags.each(entries):
        assert engine_flags.why_ignored(flag, config, pipeline_of(config)) is None
        assert "nothing" in engine_flags.why_ignored(flag, config, pipeline_of(config, "review"))
