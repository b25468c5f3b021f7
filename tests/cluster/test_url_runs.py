"""Runs on a git URL, on one machine."""

import shutil

import pytest

from support.project import WAIT_FOR_RELEASE
from support.team import on_a_remote, on_remote


@pytest.fixture
def url(project):
    project.configure(phases=["implement", "address"])
    return on_a_remote(project)


def test_the_config_comes_from_the_remote_and_the_branch_goes_there(project, url):
    project.commit({"app.txt": "side\n", "side.txt": "side\n"})
    project.git("push", "-q", url, "main:side")
    project.write({"loopd.toml": "not even TOML"})
    run = project.run("--repo", f"{url}/", "--base-branch", "side")
    assert run["repo"] == url
    assert on_remote(project, "show", "loopd/job:side.txt", "loopd/job:app.txt") == "side\ntwo"
    assert "refs/loopd" not in on_remote(project, "for-each-ref")
    assert project.git("branch", "--format=%(refname:short)") == "main"
    assert len(project.loopd("status", "--repo", url, "--json").json) == 1
    assert f"git fetch {url} loopd/job:loopd/job" in project.loopd("status", "job").out
    assert project.run("--repo", url)["branch"] == "loopd/job-2"
    project.loopd("fork", run["id"], "--at", "4", "-y")
    project.loopd("verify")


def test_a_done_run_adopts_what_was_pushed_to_its_branch_even_without_its_clone(project, url):
    project.run("--repo", url)
    project.git("fetch", "-q", url, "loopd/job:loopd/job")
    project.git("switch", "-q", "loopd/job")
    fixed = project.commit({"fix.txt": "by hand\n"})
    project.git("push", "-q", url, "loopd/job")
    shutil.rmtree(project.home / "repos")
    assert project.resume()["head"] == fixed


def test_a_batch_file_may_name_urls_of_any_form(project, night):
    project.git("config", "--global", f"url.{on_a_remote(project)}.insteadOf", "git@forge:a/b.git")
    project.write(
        {"batch.toml": 'repo = "git@forge:a/b.git"\n[[task]]\nname = "job"\ntask = "Do it"'}
    )
    [run] = project.loopd("batch", "batch.toml", "--json").json
    assert on_remote(project, "rev-parse", "loopd/job") == run["head"]


def test_a_bad_url_is_refused_before_anything_starts(project, url):
    project.git("init", "-q", "--bare", str(project.root / "empty.git"))
    for bad, expected in {
        f"{url}-missing": "Check the URL",
        (project.root / "empty.git").as_uri(): "no default branch",
        "https://me:hunter2@git.localhost/a.git": "credential helper",
        "https://hunter2@git.localhost/a.git": "credential helper",
    }.items():
        output = project.loopd("run", "-t", "x", "-y", "--repo", bad, code=2).err
        assert expected in output
        assert "hunter2" not in output
    assert not list(project.home.glob("repos/*"))
    assert "local path" in project.loopd("review", "--last", "1", "--repo", url, code=2).err


def test_workers_lists_the_daemon_of_a_single_machine(project, night):
    assert project.loopd("workers", "--json").json == []
    project.script(implement=f"{WAIT_FOR_RELEASE}; echo two > app.txt")
    project.loopd("run", "-t", "x", "-n", "job", "--queue")
    daemon = project.wait_for_step(night.daemon("--jobs", "3"))
    [worker] = project.loopd("workers", "--json").json
    assert (worker["pid"], worker["load"], worker["jobs"]) == (daemon.pid, 1, 3)
    project.reboot()
    assert "No worker is alive" in project.loopd("workers").out
