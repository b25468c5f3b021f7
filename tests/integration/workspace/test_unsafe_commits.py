"""Secrets, copied files and oversized files never reach the user's repository."""

import shlex
import subprocess
from pathlib import Path

import pytest

from support.project import WAIT_FOR_RELEASE

SECRET = "hunter2-hunter2"
LEAK = "grep KEY .env > settings.py; echo two > app.txt"
DUMP = "yes oversized | head -c 3000 > dump.sql; echo two > app.txt"


@pytest.fixture
def project(project):
    project.write({".env": f"API_KEY={SECRET}\n"})
    project.configure(copy=[".env"], max_file_size="2KB", max_gate_fixes=1)
    return project


def is_anywhere(project, text):
    """Return whether any object of the user's repository has the text, even an unreachable one."""
    command = ["git", "cat-file", "--batch-all-objects", "--batch"]
    done = subprocess.run(
        command, cwd=project.repo, env=project.env, capture_output=True, check=True
    )
    return text.encode() in done.stdout


def subjects(project):
    return project.git("log", "--reverse", "--format=%s", "main..loopd/job").splitlines()


@pytest.mark.parametrize("then", ["true", "git rm -q --cached .env; git commit -qm Untrack"])
def test_a_copied_file_is_taken_out_of_the_coders_commits(project, then):
    project.script(
        implement="echo two > app.txt; git add -Af; "
        f"git commit -qm Mine --author 'A <a@b.c>'; {then}",
        gate="test -f .env",
    )
    assert "left out of the commits: .env" in project.loopd("run", "-t", "x", "-n", "job", "-y").out
    assert not is_anywhere(project, SECRET)
    assert project.git("log", "--format=%an %s", "main..loopd/job") == "A Mine"
    assert "address" not in project.calls()


def test_a_gitignore_cannot_bring_a_copied_file_in(project):
    project.script(implement="echo '!.env' > .gitignore", gate="test -f .env")
    project.run()
    assert not is_anywhere(project, SECRET)
    assert "changes_adopted" not in project.events()


def test_a_new_file_in_a_copied_folder_is_the_coders_own(project):
    project.commit({"conf/shared.ini": "a\n"})
    project.write({"conf/local.ini": "mine\n"})
    project.configure(copy=["conf"])
    project.script(implement="echo b > conf/shared.ini; touch conf/new.ini; git add -Af conf")
    project.run()
    assert project.files() == ["README.md", "app.txt", "conf/new.ini", "conf/shared.ini"]


@pytest.mark.parametrize(
    ("implement", "said", "text", "path"),
    [
        (
            LEAK,
            "settings.py has the value of one of the user's secrets in line 1",
            SECRET,
            "settings.py",
        ),
        (DUMP, "dump.sql has 3 KB, and `max_file_size` is 2 KB", "oversized", "dump.sql"),
    ],
    ids=["secret", "oversized"],
)
@pytest.mark.parametrize("resolution", ["coder", "hand", "allow"])
def test_unsafe_work_is_withheld_until_it_is_fixed(
    project, implement, said, text, path, resolution
):
    project.script(
        implement=f"{implement}; git add -A; git commit -qm Mine",
        address=f"echo safe > {path}" if resolution == "coder" else "true",
    )
    run = project.run(code=0 if resolution == "coder" else 3)
    assert said in project.prompt("address")
    if resolution != "coder":
        assert (run["reason"], run["head"]) == ("unsafe_commit", run["base"])
        assert f"--allow={path}" in run["detail"] and not run["edited"]
        assert not is_anywhere(project, text) and not is_anywhere(project, "two")
    if resolution == "hand":
        project.write({path: "safe\n"}, Path(run["worktree"]))
        project.resume()
    elif resolution == "allow":
        description = Path(project.resume("--allow", path)["pr_description"]).read_text()
        assert f"allowed {path} to be committed" in description
    assert is_anywhere(project, text) == (resolution == "allow")
    assert (subjects(project)[0], project.show("app.txt")) == ("Mine", "two")
    assert project.calls().count("address") == 1
    assert SECRET not in str(project.history())
    project.loopd("verify")


def test_what_the_coder_has_deleted_again_is_taken_out_of_the_history(project):
    project.git("branch", "side")
    project.script(
        implement=f"{DUMP}; {LEAK}; git add -A; git commit -qm First; "
        "git switch -qc work side; touch side.txt; git add side.txt; git commit -qm Side; "
        "git switch -q -; git merge -q work -m Merge; git rm -q dump.sql; echo safe > settings.py; "
        f"git commit -qam 'Drop {SECRET}'"
    )
    project.run()
    assert not is_anywhere(project, SECRET) and not is_anywhere(project, "oversized")
    assert sorted(subjects(project)) == ["Drop ***", "First", "Merge", "Side"]
    assert project.git("rev-list", "--merges", "--count", "main..loopd/job") == "1"
    assert "address" not in project.calls()


def test_a_secret_in_a_files_name_is_found_and_can_be_allowed_by_its_label(project):
    project.script(implement=f"touch {SECRET}.log")
    run = project.run(code=3)
    assert run["reason"] == "unsafe_commit" and not is_anywhere(project, SECRET)
    project.resume(*shlex.split(run["detail"].rpartition("accept it with ")[2]))
    assert f"{SECRET}.log" in project.files()


def test_a_file_is_safe_once_its_name_is(project):
    project.script(implement=f"echo text > {SECRET}.log", address="git mv *.log plain.log")
    project.run()
    assert "plain.log" in project.files() and not is_anywhere(project, SECRET)


def test_a_commit_on_the_workspaces_own_main_is_screened(project):
    project.script(implement=f"git switch -q main; {LEAK}; git add -A; git commit -qm Mine")
    assert project.run(code=3)["reason"] == "unsafe_commit"
    assert not is_anywhere(project, SECRET)


def test_the_runs_own_files_stay_its_own_when_the_user_has_them_too(project):
    project.git("init", "-q", "--bare", "../remote.git")
    project.git("remote", "add", "origin", "../remote.git")
    project.write({"conf/local.ini": "mine\n"})
    project.configure(copy=["conf", "local.env"])
    project.script(
        implement="echo new > conf/new.ini; echo SOME_LONG_NAME=example > example.env",
        address="echo edited > conf/new.ini",
    )
    project.run()
    project.git("switch", "-qc", "trying", "loopd/job")
    project.write({"local.env": "SOME_LONG_NAME=example\n"})
    project.configure(publish="push")
    project.resume("--message", "More", "--config", "loopd.toml")
    assert project.show("conf/new.ini") == "edited"


def test_a_value_that_the_base_has_is_no_secret(project):
    project.commit({".env.example": f"API_KEY={SECRET}\n"})
    project.script(implement=LEAK)
    project.run()
    assert "address" not in project.calls()


def test_what_comes_from_the_base_branch_is_not_the_runs_fault(project):
    project.script(implement="echo two > app.txt", address="git merge -q --no-edit main")
    project.run()
    upstream = project.commit({"big.txt": "x" * 3000})
    project.resume("--message", "Merge main")
    project.git("merge-base", "--is-ancestor", upstream, "loopd/job")


def test_unfinished_work_with_a_secret_stays_in_the_workspace(project):
    project.script(implement=[f"{LEAK}; {WAIT_FOR_RELEASE}", "echo safe > settings.py"])
    process = project.run_until_waiting()
    project.loopd("pause", "job", "--now")
    process.wait()
    assert not is_anywhere(project, SECRET)
    project.resume()
    assert "was cut short" in project.prompt("implement", 2)
    assert project.show("app.txt") == "two" and not is_anywhere(project, SECRET)


def test_withheld_work_is_done_again_in_a_fork(project):
    project.script(implement=[LEAK, "echo two > app.txt"])
    project.run(code=3)
    fork = project.loopd("fork", "job", "--at", str(len(project.history())), "--json").json
    assert project.show("app.txt", fork["branch"]) == "two"
    assert project.calls().count("implement") == 2


def test_a_secret_in_an_edit_by_hand_blocks_without_an_agent(project):
    workspace = Path(project.run()["worktree"])
    project.write({"settings.py": SECRET}, workspace)
    assert project.resume(code=3)["reason"] == "unsafe_commit"
    project.write({"settings.py": "safe"}, workspace)
    project.resume()
    assert not is_anywhere(project, SECRET) and "address" not in project.calls()


@pytest.mark.parametrize("resolution", ["allow", "reset", "reword"])
def test_the_users_own_commit_on_the_branch_is_refused_and_never_rewritten(project, resolution):
    project.run()
    project.git("switch", "-q", "loopd/job")
    project.commit({"dump.sql": "x" * (3 if resolution == "reword" else 3000)})
    if resolution == "reword":
        project.git("commit", "-q", "--amend", "-m", SECRET)
    mine = project.git("rev-parse", "HEAD")
    project.git("switch", "-q", "main")
    run = project.resume(code=3)
    assert (run["reason"], project.git("rev-parse", "loopd/job")) == ("unsafe_commit", mine)
    if resolution == "allow":
        assert project.resume("--allow", "dump.sql")["head"] == mine
    else:
        project.git("branch", "-f", "loopd/job", f"{mine}~")
        assert project.resume()["head"] == run["head"]


def test_a_secret_stays_one_when_the_next_shell_lacks_its_variable(project):
    project.env["MY_TOKEN"] = "only-in-this-shell"
    project.script(implement="echo $MY_TOKEN > settings.py")
    project.run(code=3)
    del project.env["MY_TOKEN"]
    assert project.resume(code=3)["reason"] == "unsafe_commit"
    assert not is_anywhere(project, "only-in-this-shell")


def test_withheld_work_is_not_left_behind_by_a_rebase(project):
    project.script(implement=LEAK)
    project.run(code=3)
    project.commit({"later.txt": "later\n"})
    assert "only in its workspace" in project.loopd("resume", "job", "--onto", "main", code=2).err


@pytest.mark.parametrize(
    ("implement", "said"),
    [
        ("cp local.json backup.json", "backup.json is a copy of local.json"),
        ('ln -s "$PWD/app.txt" link', "link links to the workspace"),
    ],
)
def test_a_copy_of_a_copied_file_and_a_link_into_the_workspace_are_refused(
    project, implement, said
):
    project.write({"local.json": '{"password": "unknown to loopd"}'})
    project.configure(copy=["local.json"])
    project.script(implement=implement)
    assert said in project.run(code=3)["detail"]


def test_a_large_file_may_move_and_a_secret_may_be_in_the_authors_address(project):
    project.commit({"big.txt": "x" * 3000})
    project.git("config", "user.email", f"me@{SECRET}.example")
    project.script(implement="git mv big.txt large.txt")
    project.run()
    assert "address" not in project.calls()


def test_what_the_coder_pulls_from_a_remote_is_not_its_fault(project):
    project.git("clone", "-q", ".", "../upstream")
    project.git("remote", "add", "origin", "../upstream")
    upstream = project.commit({"big.txt": "x" * 3000}, project.root / "upstream")
    project.script(implement="git pull -q origin main; echo two > app.txt")
    project.run()
    project.git("merge-base", "--is-ancestor", upstream, "loopd/job")


def test_the_whole_branch_is_screened_before_it_is_pushed(project):
    project.git("init", "-q", "--bare", "../remote.git")
    project.git("remote", "add", "origin", "../remote.git")
    project.script(implement="echo known-only-later > settings.py")
    project.run()
    project.env["MY_TOKEN"] = "known-only-later"
    project.configure(publish="push")
    assert (
        project.resume("--from", "git", "--config", "loopd.toml", code=3)["reason"]
        == "unsafe_commit"
    )
    assert project.git("ls-remote", "origin") == ""


def test_what_a_gate_commits_is_checked_too(project):
    project.script(gate="git add -f .env; git commit -qm Gate")
    project.run()
    assert not is_anywhere(project, SECRET)


@pytest.mark.parametrize("size", ["big", 0, "20 XB"])
def test_a_size_that_makes_no_sense_is_refused(project, size):
    project.configure(max_file_size=size)
    assert '"20MB"' in project.loopd("run", "-t", "x", "-y", code=2).err
