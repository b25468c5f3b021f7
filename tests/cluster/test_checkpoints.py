"""What a worker pushes after each step, so that another host can continue from it."""

import shutil

import pytest

from support.prerequisites import require
from support.project import WAIT_FOR_RELEASE
from support.team import (
    NOTE,
    SHORT_TIMEOUT,
    on_a_remote,
    on_remote,
    phases_and_hosts,
    queue,
    wait_for_step,
)

pytestmark = pytest.mark.team

SECRET = "hunter2-in-the-code"
COMMIT = "git add -Af; git commit -qm Mine"


def lose_a_host_in_a_step(project, url):
    """Queue a run, destroy the host once a script waits, and let another host finish it."""
    queue(project, "--repo", url)
    lost = project.host("lost", **SHORT_TIMEOUT).serve()
    wait_for_step(project)
    lost.destroy()
    project.release()
    project.host("other", **SHORT_TIMEOUT).loopd("serve", "--until-idle")
    run = project.status()
    assert (run["status"], run["host"]) == ("done", "other"), run["detail"]
    project.loopd("verify")


@pytest.mark.parametrize("in_base", [True, False], ids=["in the base", "first file"])
def test_a_takeover_has_the_lfs_files_of_a_checkpoint(project, in_base):
    require(shutil.which("git-lfs"), "git-lfs")
    project.git("lfs", "install", "--skip-repo")
    if in_base:
        project.commit({".gitattributes": "*.big filter=lfs diff=lfs merge=lfs -text\n"})
    project.configure(phases=["implement", "gate"], max_file_size="1KB")
    project.script(
        implement=f"{NOTE}; git lfs track '*.big'; yes new | head -c 5000 > new.big",
        gate=f"{NOTE}; {WAIT_FOR_RELEASE}; grep -qx new new.big",
    )
    url = on_a_remote(project)
    lose_a_host_in_a_step(project, url)
    on_lost, on_other = [("implement", "lost"), ("gate", "lost")], [("gate", "other")] * 2
    assert phases_and_hosts(project) == on_lost + on_other
    assert on_remote(project, "show", "loopd/job:new.big").startswith("version https://git-lfs")
    project.git("clone", "-q", "-b", "loopd/job", url, "clone", cwd=project.root)
    assert (project.root / "clone/new.big").stat().st_size == 5000


@pytest.mark.parametrize("commit", [COMMIT, "true"], ids=["committed", "uncommitted"])
@pytest.mark.parametrize(
    ("unsafe", "text"),
    [("echo $MY_TOKEN", SECRET), ("yes oversized | head -c 3000", "oversized")],
    ids=["secret", "oversized"],
)
def test_withheld_work_is_never_pushed_and_is_done_again_if_its_host_is_lost(
    project, unsafe, text, commit
):
    project.env["MY_TOKEN"] = SECRET
    project.configure(phases=["implement", "address"], max_file_size="2KB")
    project.script(
        implement=[f"{NOTE}; {unsafe} > app.txt; {commit}", f"{NOTE}; echo two > app.txt"],
        address=f"{NOTE}; {WAIT_FOR_RELEASE}",
    )
    lose_a_host_in_a_step(project, on_a_remote(project))
    expected = [("implement", "lost"), ("address", "lost"), ("implement", "other")]
    assert phases_and_hosts(project) == expected
    assert on_remote(project, "show", "loopd/job:app.txt") == "two"
    assert not project.has_object_with(text, project.remote)


@pytest.mark.parametrize("ending", ["true", "exit 1"], ids=["finished", "unfinished"])
def test_a_checkpoint_has_nothing_that_was_taken_out_of_the_commits(project, ending):
    project.env["MY_TOKEN"] = SECRET
    project.configure(phases=["implement", "gate"], max_file_size="2KB", copy=["local.ini"])
    project.script(
        implement="echo $MY_TOKEN > app.txt; yes oversized | head -c 3000 > dump.sql; "
        f"{COMMIT}; rm dump.sql; echo two > app.txt; {ending}",
        gate="false",
    )
    url = on_a_remote(project)
    project.loopd("run", "-t", "x", "--repo", url, "--dry-run", code=None)  # makes the clone
    [clone] = project.home.glob("repos/*")
    project.write({"local.ini": "only on this host\n"}, clone)
    run = project.run("--repo", url, code=3)
    assert run["reason"] == ("gate_failed" if ending == "true" else "engine_failed")
    [saved] = on_remote(project, "for-each-ref", "--format=%(refname)", "refs/loopd").split()
    assert on_remote(project, "show", f"{saved}:app.txt") == "two"
    for text in (SECRET, "oversized", "only on this host"):
        assert not project.has_object_with(text, project.remote)
