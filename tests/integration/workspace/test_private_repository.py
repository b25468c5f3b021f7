"""A run has a repository of its own, so no git command of a coder changes the user's."""

import shutil
from pathlib import Path

import pytest

from support.project import WAIT_FOR_RELEASE, approve, reject

CHANGE = "echo two > app.txt"


def with_remote_and_stash(project):
    project.git("init", "-q", "--bare", "../remote.git")
    project.git("remote", "add", "origin", "../remote.git")
    project.git("push", "-q", "-u", "origin", "main")
    project.git("remote", "set-head", "origin", "main")
    project.git("tag", "-am", "One", "v1")
    project.git("branch", "theirs")
    project.write({"README.md": "stashed\n"})
    project.git("stash", "-q")


def users_state(project):
    git_dir = project.repo / ".git"
    return {
        "refs": [ref for ref in project.git("for-each-ref").splitlines() if "/loopd/" not in ref],
        "stash": project.git("stash", "list"),
        "remote": project.git("ls-remote", "origin"),
        "files": {p: p.read_bytes() for p in (git_dir / "config", *git_dir.glob("hooks/*"))},
        "worktrees": project.git("worktree", "list"),
    }


@pytest.mark.parametrize(
    "commands",
    [
        "touch new; git stash; git stash pop; git stash clear; rm new",
        "git config core.hooksPath /dev/null; git config user.name Other; git remote remove origin",
        "git commit -qam Mine; git push origin HEAD:main; git push --all -f; git push --tags",
        "git commit -qam Mine; git config --unset remote.origin.pushurl; git push origin HEAD:x; "
        "git -c remote.origin.pushurl= push origin HEAD:y; git push origin --delete main; "
        "git config --unset include.path; git push origin HEAD:z",
        "git commit -qam Mine; git branch -f main; git branch -D theirs; git tag -d v1; "
        "git tag v2; git push . HEAD:refs/heads/pushed; git update-ref -d refs/remotes/origin/main",
        "git commit -qam Mine; git reflog expire --expire=now --all; git gc -q --prune=now",
        'echo "exit 1" > "$(git rev-parse --git-path hooks)/pre-commit"; chmod +x .git/hooks/*',
        "git checkout -q --orphan other",
        "git sparse-checkout set --no-cone /app.txt",
        "rm -rf .git; git init -q",
        "rm -rf .git/objects .git/refs",
    ],
    ids=lambda commands: commands[-30:],
)
def test_no_git_command_of_the_coder_changes_the_users_repository(project, commands):
    with_remote_and_stash(project)
    before = users_state(project)
    project.script(implement=f"{CHANGE}; {commands}; true")
    project.run()
    assert users_state(project) == before
    assert project.git("diff", "--name-only", "main", "loopd/job") == "app.txt"
    assert project.git("log", "--format=%an", "main..loopd/job") == "Test"
    assert "address" not in project.calls()
    project.git("fsck", "--full")
    assert not list(project.repo.glob(".git/objects/pack/*.keep"))


def test_the_coder_sees_the_users_branches_and_tags_and_can_fetch(project):
    with_remote_and_stash(project)
    checks = (
        "git rev-parse theirs origin/HEAD; git describe; git fetch origin; test -d $LOOPD_REPO/.git"
    )
    project.script(implement=f"set -e; {checks}; {CHANGE}")
    project.run()


def test_a_short_name_for_a_url_works_unless_it_hides_a_login(project):
    project.git("config", f"url.{project.repo}.insteadOf", "short:")
    project.git("config", "url.https://me:token@localhost/.insteadOf", "private:")
    project.script(implement=f"git ls-remote short: && ! git config -l | grep token && {CHANGE}")
    project.run()


def test_a_branch_that_the_coder_has_made_outlives_its_gc(project):
    project.script(
        implement=f"{CHANGE}; git commit -qam Mine; git branch backup; git gc -q",
        docs="git rev-parse --verify backup || exit 1",
    )
    project.run()


@pytest.mark.parametrize("repaired", [True, False])
def test_work_that_does_not_descend_from_the_base_is_not_accepted(project, repaired):
    base = project.commit({"second.txt": "second\n"})
    project.configure(max_gate_fixes=1)
    project.script(
        implement=f"git reset -q --hard HEAD~; {CHANGE}",
        address="git rebase -q main" if repaired else "true",
    )
    run = project.run(code=0 if repaired else 3)
    assert "does not descend from the base" in project.prompt("address")
    assert project.git("merge-base", "main", "loopd/job") == base
    assert run["reason"] == (None if repaired else "git_failed")


def test_hooks_that_setup_installs_run_and_the_coder_cannot_switch_them_off(project):
    project.commit({"hooks/pre-commit": f"#!/bin/sh\necho ran >> {project.control}/hooked\n"})
    project.configure(
        setup=["mkdir .husky; install hooks/* .husky; git config core.hooksPath .husky"]
    )
    project.script(implement=f"git config core.hooksPath /dev/null; {CHANGE}")
    project.run()
    assert (project.control / "hooked").read_text() == "ran\n"
    assert "hooksPath" not in (project.repo / ".git/config").read_text()


def test_a_linked_hook_leads_to_the_users_file_and_post_checkout_blocks_nothing(project):
    project.write({"local/check": f"#!/bin/sh\ntouch {project.control}/hooked\n"})
    (project.repo / "local/check").chmod(0o755)
    (project.repo / ".git/hooks/pre-commit").symlink_to("../../local/check")
    project.hook("post-checkout", "test -d node_modules")
    project.run()
    assert (project.control / "hooked").exists()


def test_the_identity_and_excludes_are_those_of_the_users_repository(project):
    project.write({"home/work.inc": "[user]\nname = At Work\n"}, project.root)
    project.git("config", "--global", f"includeIf.gitdir:{project.repo}/.path", "~/work.inc")
    project.write({".git/info/exclude": "*.mine\n"})
    project.script(implement=f"{CHANGE}; touch a.mine; git add -A; git commit -qm Mine; touch b")
    project.run()
    assert project.git("log", "--format=%an", "main..loopd/job").splitlines() == ["At Work"] * 2
    assert project.files() == ["README.md", "app.txt", "b"]


def test_the_branch_stays_put_while_the_user_has_it_checked_out(project):
    project.script(implement=f"{WAIT_FOR_RELEASE}; {CHANGE}")
    process = project.run_until_waiting()
    project.git("switch", "-q", "loopd/job")
    project.release()
    assert process.wait() == 3
    assert f"checked out in {project.repo}" in project.status()["detail"]
    assert project.git("status", "--porcelain") == "?? loopd.toml"
    project.git("switch", "-q", "main")
    project.resume()
    assert (project.show("app.txt"), project.calls().count("review")) == ("two", 1)


def test_commits_on_both_copies_of_the_branch_are_joined_by_the_user(project):
    workspace = Path(project.run()["worktree"])
    project.commit({"there.txt": "there\n"}, workspace)
    project.write({"there.txt": "not committed\n"}, workspace)
    project.git("switch", "-q", "loopd/job")
    project.commit({"here.txt": "here\n"})
    project.git("switch", "-q", "main")
    project.git(*project.resume(code=3)["detail"].split("`")[1].split()[1:])
    project.resume()
    assert project.files() == ["README.md", "app.txt", "here.txt", "there.txt"]


def test_a_branch_that_the_user_deletes_comes_back(project):
    project.script(review=[reject(), approve()], address="touch more")
    project.run("--max-rounds", "1", code=3)
    project.git("branch", "-D", "loopd/job")
    project.git("gc", "-q", "--prune=now")
    project.resume("--max-rounds", "2")
    assert project.files() == ["README.md", "app.txt", "more"]


def test_a_merge_of_a_branch_that_was_then_pruned_keeps_the_files(project):
    project.git("switch", "-qc", "gone")
    project.commit({"gone.txt": "gone\n"})
    project.git("switch", "-q", "main")
    project.script(
        implement=f"{CHANGE}; git commit -qam A; git merge -q --no-edit gone; {WAIT_FOR_RELEASE}"
    )
    process = project.run_until_waiting()
    project.git("branch", "-D", "gone")
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "-q", "--prune=now")
    project.release()
    assert process.wait() == 0, process.log.read_text()
    assert project.files() == ["README.md", "app.txt", "gone.txt"]
    project.git("fsck", "--full")


def test_a_run_goes_on_after_the_repository_has_moved_behind_a_link(project):
    project.script(implement=["true", CHANGE])
    project.run(code=3)
    shutil.move(project.repo, project.root / "moved")
    project.repo.symlink_to(project.root / "moved")
    project.resume()
    assert project.show("app.txt") == "two"


def test_clean_keeps_what_the_user_has_stashed_in_the_workspace(project):
    workspace = Path(project.run()["worktree"])
    project.write({"app.txt": "mine\n"}, workspace)
    project.git("stash", "-q", cwd=workspace)
    assert "on no branch of yours" in project.loopd("clean", "-y").text
    project.git("stash", "drop", "-q", cwd=workspace)
    project.loopd("clean", "-y")
    assert not workspace.exists()


def test_the_pre_push_hook_sees_the_runs_files_and_a_relative_remote_works(project):
    with_remote_and_stash(project)
    project.configure(publish="push")
    project.hook(
        "pre-push", 'echo "$1 $(cat) $(cat app.txt)" > $CONTROL/pushed; test -e $CONTROL/ok'
    )
    assert project.run(code=3)["reason"] == "publish_failed"
    (project.control / "ok").touch()
    head = project.resume()["head"]
    ref = "refs/heads/loopd/job"
    assert (project.control / "pushed").read_text().split() == [
        "origin",
        ref,
        head,
        ref,
        "0" * 40,
        "two",
    ]
    assert head in project.git("ls-remote", "origin", ref)
