"""What the daemon removes with `auto_clean`, and what it must leave."""

import os
import signal
from pathlib import Path

import pytest

from loopd.runner.base.observer import Observer
from loopd.scheduler.clean_passes import CleanPasses
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.workspace import files
from support import team
from support.branches import squash_merge
from support.project import wait_until

NEXT_WEEK = "2030-03-12T22:00:00Z"


def with_workspace(runs):
    return {name for name, run in runs.items() if Path(run["worktree"]).exists()}


def test_merged_and_old_runs_go_and_all_that_is_the_users_stays(night, project):
    project.commit({".gitignore": "*.local\n__pycache__\n"})
    for name in ("merged", "open", "old", "dirty", "ignored", "parent"):
        night.task(name, "echo made > by-the-coder.local")
    night.task("child", "exit 1", after="parent")
    runs = night.batch(code=3)
    folders = {name: Path(run["worktree"]) for name, run in runs.items()}
    project.write({"app.txt": "mine"}, folders["dirty"])
    project.write({"notes.local": "mine"}, folders["ignored"])
    project.write({"__pycache__/app.pyc": ""}, folders["old"])
    set_aside = project.home / "runs" / runs["old"]["id"] / "steps/001/aside/app.txt"
    files.write(set_aside, "mine")
    squash_merge(project, "loopd/merged")
    squash_merge(project, "loopd/open")
    project.git("worktree", "add", "-q", str(project.root / "open"), "loopd/open")
    assert "auto_clean" not in night.serve()
    assert with_workspace(runs) == set(runs)
    assert 'auto_clean = "7d"' in disk_check(project)

    project.configure(auto_clean="7d")
    log = night.serve()
    assert f"the branch loopd/merged of {runs['merged']['id']} merged, which is merged" in log
    assert with_workspace(runs) == set(runs) - {"merged", "open"}

    night.set_clock(NEXT_WEEK)
    log = night.serve()
    assert with_workspace(runs) == {"dirty", "ignored", "parent", "child"}
    for reason in ("ended on 2030-03-04", "uncommitted work", "notes.local", "child still needs"):
        assert log.count(reason) == 1
    branches = project.git("branch", "--format=%(refname:lstrip=3)", "--list", "loopd/*").split()
    assert set(branches) == set(runs) - {"merged"}
    assert set_aside.read_text() == "mine"
    assert project.history("old")[-1]["actor"] == "auto_clean"

    project.loopd("resume", "old", "merged", "--message", "One more line")
    project.loopd("verify")


def disk_check(project):
    checks = project.loopd("doctor", "--json", code=None).json["checks"]
    [detail] = [check["detail"] for check in checks if check["name"] == "disk"]
    assert "for workspaces" in detail
    return detail


def die_while_removing():
    remove = files.remove

    def remove_or_die(path):
        if path.name == "steps":
            os.kill(os.getpid(), signal.SIGKILL)
        remove(path)

    files.remove = remove_or_die


def test_a_removal_that_was_killed_is_completed_and_a_later_merge_is_noticed(night, project):
    project.configure(auto_clean="7d")
    night.task("job")
    run = night.batch()["job"]
    cache = files.write(project.home / "caches/0123456789abcdef/wheel", "unused").parent
    night.set_clock(NEXT_WEEK)

    assert project.fork("serve", prelude=die_while_removing).wait() == -signal.SIGKILL
    assert list((project.home / "worktrees").iterdir())
    daemon = night.daemon()
    project.daemons.append(daemon)
    wait_until(lambda: "unused caches" in daemon.log.read_text())
    assert not list((project.home / "worktrees").iterdir())
    assert not (project.home / "runs" / run["id"] / "steps").exists()
    assert not cache.exists()

    squash_merge(project, "loopd/job")
    night.set_clock("2030-03-13T22:00:00Z")
    wait_until(lambda: "removed the branch loopd/job" in daemon.log.read_text())
    project.loopd("verify")


def test_a_repository_that_turns_it_off_keeps_a_run_with_another_config(night, project):
    project.write({"home/.config/loopd/config.toml": 'auto_clean = "7d"\n'}, project.root)
    config = files.write(project.root / "other.toml", (project.repo / "loopd.toml").read_text())
    project.configure(auto_clean=False)
    workspace = Path(project.run("--config", str(config))["worktree"])
    night.set_clock(NEXT_WEEK)
    night.serve()
    assert workspace.exists()

    config.write_text('auto_clean = "1d"\n')
    night.serve()
    assert not workspace.exists()


def test_a_branch_that_the_user_makes_again_under_a_cleaned_runs_name_stays(night, project):
    project.configure(auto_clean="7d")
    project.run()
    project.git("merge", "-q", "--no-ff", "-m", "Merge", "loopd/job")
    assert "the branch loopd/job" in night.serve()
    for start in ("main^2", "main"):
        project.git("branch", "--force", "loopd/job", start)
        night.serve()
        assert project.git("branch", "--list", "loopd/job")


def test_a_pass_asks_git_only_once_if_nothing_has_changed(project, monkeypatch):
    project.configure(auto_clean="7d", phases=["implement"])
    project.run()
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    database = Database(Home(project.home))
    passes = CleanPasses(database, Observer(), give_up=lambda: False)
    passes.run()
    trace = project.root / "trace"
    monkeypatch.setenv("GIT_TRACE", str(trace))
    passes.run()
    database.close()
    assert trace.read_text().count("built-in: git") == 1


@pytest.mark.team
def test_each_host_cleans_its_own_runs(project):
    project.configure(auto_clean="1d", phases=["implement"])
    url = team.on_a_remote(project)
    other = project.host("other")
    workspace = Path(other.run("--repo", url)["worktree"])
    project.write({"clock": str(2 * 24 * 3600)}, project.root)
    for host in (project, other):
        assert workspace.exists()
        host.env["LOOPD_CLOCK"] = str(project.root / "clock")
        host.loopd("serve", "--until-idle")
    assert not workspace.exists()
    assert project.status()["cleaned"]


@pytest.mark.parametrize("value", [7, "7", True, "soon"])
def test_a_time_needs_its_unit(project, value):
    project.configure(auto_clean=value)
    refusal = project.loopd("run", "-t", "x", "--dry-run", code=2).err
    assert "auto_clean" in refusal and '"7d"' in refusal
