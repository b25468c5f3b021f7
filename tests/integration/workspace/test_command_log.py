"""The debug log has a line for each command that `Git` runs."""

import logging
import re

import pytest

from loopd.workspace.git import Git, GitTimeout


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.DEBUG, "loopd.workspace.git")
    return lambda: [re.sub(r"\d+\.\d{3} s$", "N s", message) for message in caplog.messages]


def test_a_command_is_logged_without_its_settings_input_or_environment(project, log):
    git = Git(project.repo, project.env)
    git("hash-object", "--stdin", stdin="private")
    git.ask("config", "not.set")
    assert log() == [
        f"git hash-object --stdin (in {project.repo}): exit 0 after N s",
        f"git config not.set (in {project.repo}): exit 1 after N s",
    ]


@pytest.mark.parametrize("login", ["token", "me:pass@word"])
def test_the_login_of_a_url_is_left_out(project, log, login):
    Git(project.repo, project.env)("config", "a.url", f"https://{login}@example.invalid/app")
    [line] = log()
    assert line.startswith("git config a.url https://example.invalid/app (in ")


def test_another_program_is_logged_also_when_it_times_out(project, log):
    with pytest.raises(GitTimeout):
        Git(project.repo, project.env, timeout=0.01).run_program("sleep", ["sleep", "300"])
    assert log() == [f"sleep 300 (in {project.repo}): exit -15 after N s"]
