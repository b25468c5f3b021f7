"""What passes between an engine's home and the user's files, whatever an agent has done there."""

import json
import os
import subprocess
import sys

import pytest

from loopd.providers.engine import SandboxNeeds
from loopd.providers.logins import ClaudeLogin, CodexLogin
from loopd.runner.base import engine_home
from loopd.runner.base.engine_home import EngineHome
from loopd.runner.phases.agent_sandbox import _linking
from support.fake_vendor import claude_login, codex_login

LATER = 7200
# As much of macOS's `security` as loopd uses, with one item.
SECURITY = """#!{python}
import pathlib, shlex, sys
item = pathlib.Path({item!r})
words = shlex.split(sys.stdin.read()) if sys.argv[1] == "-i" else sys.argv[1:]
assert words[words.index("-s") + 1] == "Claude Code-credentials"
if words[0] == "find-generic-password":
    print(item.read_text())
else:
    item.write_bytes(bytes.fromhex(words[words.index("-X") + 1]))
"""


class Step:
    """A login, and its copy in the home of a step that is running."""

    def __init__(self, folder, kind, saved, name="home", keychain=None):
        self.users = folder / "login.json"
        self.users.write_text(json.dumps(saved))
        self.users.chmod(0o600)
        self.home = EngineHome(folder / "engines" / name)
        self.home.fill(SandboxNeeds(login=kind(str(self.users), keychain)))
        self.login = self.home.login()
        self.login.create()

    def leave(self, copy):
        self.login.path.write_text(json.dumps(copy))

    def saved(self):
        return json.loads(self.users.read_text())


def test_after_a_crash_only_the_tokens_and_their_expiry_are_written_back(tmp_path):
    step = Step(tmp_path, ClaudeLogin, claude_login() | {"mcpOAuth": "private"})
    assert "private" not in step.login.path.read_text()
    renewed = claude_login(1, LATER)
    step.leave({"claudeAiOauth": renewed["claudeAiOauth"] | {"scopes": []}, "mcpOAuth": "changed"})
    engine_home.clear_all(tmp_path / "engines")
    assert step.saved() == renewed | {"mcpOAuth": "private"}
    assert step.users.stat().st_mode & 0o777 == 0o600
    assert [path for path in (tmp_path / "engines").rglob("*") if path.is_file()] == []


@pytest.mark.parametrize(
    ("kind", "login", "copy"),
    [
        (ClaudeLogin, claude_login, lambda: claude_login(1, 60)),
        (ClaudeLogin, claude_login, lambda: claude_login(1, 10**9)),
        (ClaudeLogin, claude_login, lambda: claude_login("1\nX-Header: 1", LATER)),
        (ClaudeLogin, claude_login, lambda: {"claudeAiOauth": {"expiresAt": 2e12}}),
        (ClaudeLogin, claude_login, list),
        (CodexLogin, codex_login, lambda: codex_login(1, LATER, account="bob")),
    ],
    ids=["older", "endless", "malformed", "emptied", "no object", "another account"],
)
def test_what_is_no_renewal_is_not_written_back(tmp_path, kind, login, copy):
    saved = login()
    step = Step(tmp_path, kind, saved)
    step.leave(copy())
    step.home.clear()
    assert step.saved() == saved


@pytest.mark.parametrize("meanwhile", [{}, claude_login(9)], ids=["logged out", "logged in anew"])
def test_what_the_user_has_done_meanwhile_stands(tmp_path, meanwhile):
    step = Step(tmp_path, ClaudeLogin, claude_login())
    step.users.write_text(json.dumps(meanwhile))
    step.leave(claude_login(1, 10 * LATER))
    step.home.clear()
    assert step.saved() == meanwhile


def test_a_renewal_restores_a_login_that_the_users_cli_has_found_spent(tmp_path):
    step = Step(tmp_path, ClaudeLogin, claude_login())
    step.users.write_text(json.dumps({"claudeAiOauth": {"refreshToken": "", "expiresAt": 0}}))
    step.leave(claude_login(1, LATER))
    step.login.synchronise()
    assert step.saved()["claudeAiOauth"]["refreshToken"] == "dummy-refresh-1"


def test_two_running_steps_each_get_the_others_renewal(tmp_path):
    saved = codex_login()
    first, second = (Step(tmp_path, CodexLogin, saved, name) for name in "ab")
    for serial, (renewing, other) in enumerate([(first, second), (second, first)], start=1):
        renewed = codex_login(serial, serial * LATER)
        renewing.leave(renewed)
        renewing.login.synchronise()
        assert not other.home.login_was_renewed_elsewhere
        other.login.synchronise()
        assert other.login.read()["tokens"] == renewed["tokens"] == other.saved()["tokens"]
        assert other.home.login_was_renewed_elsewhere


@pytest.mark.parametrize("left", ["link", "pipe"])
def test_a_copy_that_is_no_regular_file_is_not_read(tmp_path, left):
    saved = claude_login()
    step = Step(tmp_path, ClaudeLogin, saved)
    (tmp_path / "other.json").write_text(json.dumps(claude_login(1, LATER)))
    step.login.path.unlink()
    if left == "link":
        step.login.path.symlink_to(tmp_path / "other.json")
    else:
        os.mkfifo(step.login.path)
    step.home.clear()
    assert step.saved() == saved
    assert (tmp_path / "other.json").exists()


def test_no_link_in_the_home_leads_a_copy_or_its_removal_out(tmp_path):
    home, outside = EngineHome(tmp_path / "engines/home"), tmp_path / "outside"
    outside.mkdir()
    (outside / "settings.json").write_text("the user's")
    needs = SandboxNeeds(files={"own/settings.json": "a copy"})
    for then in (home.clear, lambda: home.fill(needs)):
        home.fill(needs)
        (home.folder / "own/settings.json").unlink()
        (home.folder / "own").rmdir()
        (home.folder / "own").symlink_to(outside)
        then()
        assert (outside / "settings.json").read_text() == "the user's"
    assert (home.folder / "own/settings.json").read_text() == "a copy"


def test_a_login_in_the_keychain_is_copied_and_renewed_there(tmp_path, monkeypatch):
    item, program = tmp_path / "item", tmp_path / "security"
    item.write_text(json.dumps(claude_login(5)))
    program.write_text(SECURITY.format(python=sys.executable, item=str(item)))
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    step = Step(tmp_path, ClaudeLogin, {}, keychain="Claude Code-credentials")
    assert "dummy-refresh-5" in step.login.path.read_text()
    renewed = claude_login(6, LATER)
    step.leave(renewed)
    step.home.clear()
    assert (json.loads(item.read_text()), step.saved()) == (renewed, {})


def test_linking_an_engines_files_spares_a_folder_that_the_user_has_listed(tmp_path):
    users, home = tmp_path / "user/.tool", tmp_path / "home"
    for folder in (users, home):
        folder.mkdir(parents=True)
    (users / "settings").write_text("mine")
    (home / ".tool").symlink_to(users)
    command = [*_linking(tmp_path / "engine", [".tool/settings"]), "true"]
    subprocess.run(command, env={"HOME": str(home), "PATH": os.defpath}, check=True)
    assert (home / ".tool/settings").readlink() == tmp_path / "engine/.tool/settings"
    assert (users / "settings").read_text() == "mine"
