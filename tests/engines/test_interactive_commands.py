"""The commands with which `loopd attach` opens each CLI in a conversation."""

import os
from unittest import mock

import pytest

from loopd.providers import registry
from loopd.providers.engine import Adapter, Call

HEADLESS = {"-p", "exec", "-", "acp", "--acp", "--output-format=stream-json", "loopd.providers.acp"}


@pytest.mark.parametrize(
    ("name", "model", "expected"),
    [
        ("claude", "m", ["--model=m", "--resume=ID"]),
        ("codex", "m", ["resume", "ID"]),
        ("gemini", "m", ["--model=m", "--resume=ID", "--approval-mode=yolo"]),
        ("opencode", "maker/m", ["opencode", "--model=maker/m", "--session=ID"]),
        ("opencode", "m", ["opencode", "--session=ID"]),
        ("qwen", "m", ["--model=m", "--resume=ID"]),
    ],
)
def test_a_cli_continues_its_conversation_and_is_not_headless(project, name, model, expected):
    folders = dict.fromkeys(
        ("cwd", "exchange", "state", "prompt_file", "result_file"), project.repo
    )
    call = Call(
        role="coder",
        base="",
        model=model,
        conversation="ID",
        interactive=True,
        user_checkouts=[project.repo],
        **folders,
    )
    with mock.patch.dict(os.environ, project.env, clear=True):
        engine = registry.resolve(name, "coder", {})
        argv = engine.command(call).argv
    assert engine.has_interactive_mode
    assert (argv[0], argv[-len(expected) :]) == (name, expected)
    assert HEADLESS.isdisjoint(argv)


def test_a_command_of_the_users_own_has_no_known_interactive_mode():
    adapters = {"mine": Adapter(kind="acp", command=["opencode", "acp"])}
    assert not registry.resolve("mine", "coder", adapters).has_interactive_mode
