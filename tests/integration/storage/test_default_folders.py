"""Where the home and the user's config are, on Linux and on a simulated macOS."""

import sys

import pytest

from loopd.config.loader import user_file
from loopd.storage.home import Home

OLD = "Library/Application Support/loopd"
STATE, CONFIG = ".local/state/loopd", ".config/loopd"


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("LOOPD_HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)


def folders_on(platform, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        return Home().root, user_file().parent


@pytest.mark.parametrize(
    ("platform", "present", "state", "config"),
    [
        ("darwin", [], STATE, CONFIG),
        ("darwin", [f"{OLD}/loopd.db", f"{OLD}/config.toml"], OLD, OLD),
        ("darwin", [f"{OLD}/config.toml"], STATE, OLD),
        ("darwin", [f"{OLD}/env"], STATE, OLD),
        ("darwin", [f"{OLD}/host"], OLD, CONFIG),
        ("darwin", [f"{OLD}/runs/a/plan.md", f"{STATE}/loopd.log"], OLD, CONFIG),
        ("darwin", [f"{OLD}/config.toml", f"{CONFIG}/config.toml"], STATE, CONFIG),
        ("darwin", [f"{OLD}/loopd.db", f"{STATE}/loopd.db"], STATE, CONFIG),
        ("linux", [f"{OLD}/loopd.db", f"{OLD}/config.toml"], STATE, CONFIG),
    ],
)
def test_the_old_folder_of_macos_is_used_only_if_it_is_in_use(
    tmp_path, monkeypatch, platform, present, state, config
):
    for name in present:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert folders_on(platform, monkeypatch) == (tmp_path / state, tmp_path / config)


@pytest.mark.parametrize("platform", ["darwin", "linux"])
def test_the_xdg_variables_count_unless_they_are_relative(tmp_path, monkeypatch, platform):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "s"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "c"))
    assert folders_on(platform, monkeypatch) == (tmp_path / "s/loopd", tmp_path / "c/loopd")
    monkeypatch.setenv("XDG_STATE_HOME", "relative")
    assert folders_on(platform, monkeypatch)[0] == tmp_path / STATE
