"""A reviewer cannot write, and a verdict is void if it did."""

import pkgutil

import pytest

from loopd.common.errors import InputError
from loopd.config import loader
from loopd.config.schema import Config, EngineConfig
from loopd.providers import registry
from loopd.providers.claude import Claude
from loopd.providers.engine import CODER
from loopd.runner.base import engine_choice
from support import harnesses
from support.project import approve, reject

# Engines with a harness are proven by `test_conformance`, which runs with every harness.
OTHER_PROOFS = {
    "agy": "engines.test_agy:test_as_a_reviewer_it_is_sandboxed",
    "command": f"{__name__}:test_a_custom_reviewer_is_sandboxed",
}


@pytest.mark.parametrize("kind", registry.KINDS)
def test_every_engine_has_a_proof_that_its_reviewer_cannot_write(kind):
    capability = registry.OutputParser(kind).engine.capabilities["reviewer"]
    assert (capability.write, capability.shell) == (False, False)
    if kind not in harnesses.HARNESSES:
        assert capability.needs_jail, "give it a harness, or have it run in the sandbox"
        assert callable(pkgutil.resolve_name(OTHER_PROOFS[kind]))


def test_an_engine_whose_reviewer_could_write_is_refused(monkeypatch):
    monkeypatch.setattr(Claude, "capabilities", {"coder": CODER, "reviewer": CODER})
    with pytest.raises(InputError, match="cannot be a reviewer"):
        registry.resolve("claude", "reviewer", {})


def test_without_a_sandbox_a_custom_reviewer_is_refused_unless_the_user_trusts_it(monkeypatch):
    monkeypatch.setattr("loopd.workspace.sandbox.landlock.is_available", lambda: False)
    values = {"adapters": {"mine": {"command": ["sh"]}}}
    with pytest.raises(InputError, match=r'sandbox\.reviewer = "off"'):
        engine_choice.selection(Config(**values), EngineConfig(name="mine"), "reviewer")
    trusting = Config(**values, sandbox={"reviewer": "off"})
    assert not engine_choice.selection(trusting, EngineConfig(name="mine"), "reviewer").sandboxed


def test_a_custom_reviewer_is_sandboxed(project, sandbox):
    project.write({"home/canary": "private"}, project.root)
    attempts = {
        "export": "echo x >> app.txt",
        "worktree": 'echo x >> "$LOOPD_HOME/worktrees/$LOOPD_RUN_ID/app.txt"',
        "checkout": f"cat {project.repo}/app.txt",
        "home": 'cat "$HOME/canary"',
        "database": 'cat "$LOOPD_HOME/loopd.db"',
        "code": "cat app.txt",
        "scratch": 'touch "$TMPDIR/note"',
    }
    tries = "\n".join(
        f"({command}) && echo {name} >> $CONTROL/worked" for name, command in attempts.items()
    )
    project.script(review=f"{tries}\n{approve()}")
    project.run()
    assert (project.control / "worked").read_text().split() == ["code", "scratch"]


WORKTREE = '"$LOOPD_HOME/worktrees/$LOOPD_RUN_ID"'


@pytest.mark.parametrize(
    "tampering",
    [
        "echo x >> app.txt",
        "chmod 600 app.txt",
        f"echo x >> {WORKTREE}/app.txt",
        f"touch {WORKTREE}/new.txt",
        f"cd {WORKTREE}; echo x >> app.txt; git commit -qam mine",
    ],
)
def test_a_verdict_is_void_if_anything_changed(project, tampering):
    project.configure(sandbox={"reviewer": "off"})
    project.script(review=[f"{approve()}; {tampering}", f"grep -qx x app.txt || {approve()}"])
    run = project.run(code=3)
    assert (run["reason"], run["round"]) == ("reviewer_wrote", 0)
    assert project.resume()["head"] == run["head"]
    assert project.show("app.txt") == "two"


@pytest.mark.parametrize("interpreter", [["sh"], ["/bin/sh", "-eu"]])
def test_a_coder_cannot_rewrite_its_reviewers_script(project, interpreter):
    project.commit({"review.sh": reject()})
    adapter = project.config["adapters"]["scripted"] | {
        "review_command": [*interpreter, "review.sh"]
    }
    project.configure(adapters={"scripted": adapter}, max_rounds=1)
    project.script(implement="cp $CONTROL/review.last.sh review.sh")
    assert project.run(code=3)["reason"] == "round_limit"


@pytest.mark.parametrize("program", [["python3", "-m", "linter"], ["linter", "--strict"]])
def test_a_file_that_a_reviewer_is_to_judge_is_not_taken_from_the_checkout(project, program):
    project.configure(adapters={"scripted": {"command": [*program, "app.txt"]}})
    values = loader.from_files(project.repo, project.repo / "loopd.toml")
    assert "review_command" not in values["adapters"]["scripted"]


def test_a_reviewer_that_fails_in_the_sandbox_gets_advice_on_allowing_paths(project, sandbox):
    project.write({"home/settings": "mine"}, project.root)
    project.script(review=f'cat "$HOME/settings" || exit 1; {approve()}')
    assert "under [adapters.scripted] in `read`" in project.run(code=3)["detail"]
    adapter = project.config["adapters"]["scripted"] | {"read": [f"{project.root}/home/settings"]}
    project.configure(adapters={"scripted": adapter})
    assert project.resume("--config", "loopd.toml")["status"] == "done"
