"""The user's repository: what loopd does in it, and what it leaves alone."""

import shutil
from pathlib import Path

import pytest

from loopd.workspace.branch import Branch
from loopd.workspace.git import Git, cached_queries
from loopd.workspace.repository import Repository
from loopd.workspace.workspace import Workspace
from support.project import WAIT_FOR_RELEASE, approve, reject, wait_until


def blocked_at_review(project):
    project.script(review=[reject(), approve()], address="echo a > addressed.txt")
    return Path(project.run("--max-rounds", "1", code=3)["worktree"])


def test_twenty_runs_at_once_all_succeed_with_no_stray_branch(project):
    project.script(implement="echo $LOOPD_RUN_ID > app.txt")
    command = ("run", "-t", "x", "-n", "same", "-y", "--phases", "implement")
    for process in [project.fork(*command) for _ in range(20)]:
        assert process.wait() == 0, process.log.read_text()
    runs = project.loopd("status", "--json").json
    branches = project.git("for-each-ref", "--format=%(refname:short)", "refs/heads").split()
    assert sorted(branches) == sorted(["main", *(run["branch"] for run in runs)])
    assert len(branches) == 21
    assert all(project.show("app.txt", run["branch"]) == run["id"] for run in runs)


def test_a_dirty_checkout_is_mentioned_and_left_alone(project):
    project.write({"README.md": "staged\n"})
    project.git("add", "README.md")
    project.write({"README.md": "unstaged\n", "new.txt": "new\n"})
    watched = [
        project.repo / name for name in (".git/index", ".git/config", ".git/HEAD", "README.md")
    ]
    before = [path.read_bytes() for path in watched]
    assert "uncommitted changes" in project.loopd("run", "-t", "x", "-n", "job", "-y").err
    assert [path.read_bytes() for path in watched] == before
    assert (project.show("README.md"), project.files()) == ("# App", ["README.md", "app.txt"])


def test_git_variables_from_a_hook_do_not_lead_into_the_checkout(project):
    head = project.git("rev-parse", "HEAD")
    project.env |= {
        "GIT_DIR": str(project.repo / ".git"),
        "GIT_INDEX_FILE": str(project.repo / ".git/index"),
    }
    project.script(implement="echo two > app.txt; git commit -qam mine")
    project.run()
    assert project.git("rev-parse", "main") == head
    assert project.git("diff", "--cached", "--name-only") == ""


def test_the_same_name_twice_gives_two_runs_and_two_branches(project):
    first, second = project.run(), project.run()
    assert (first["branch"], second["branch"]) == ("loopd/job", "loopd/job-2")
    assert project.status("job")["id"] == second["id"] != first["id"]


def test_a_branch_named_loopd_is_no_obstacle(project):
    project.git("branch", "loopd")
    assert project.run()["branch"] == "loopd-job"


def test_base_branch_and_branch_flags(project):
    project.git("switch", "-qc", "develop")
    base = project.commit({"dev.txt": "dev\n"})
    project.git("switch", "-q", "main")
    run = project.run("--base-branch", "develop", "-b", "feature/x")
    assert (run["base"], project.show("dev.txt", "feature/x")) == (base, "dev")


def test_a_coder_that_switches_branch_commits_on_no_branch_of_the_user(project):
    project.git("branch", "theirs")
    project.script(implement="git switch -q theirs; echo two > app.txt")
    project.run()
    assert project.git("rev-parse", "theirs") == project.git("rev-parse", "main")
    assert project.show("app.txt") == "two"


def test_a_fix_that_the_user_commits_on_the_branch_stays(project):
    blocked_at_review(project)
    project.git("switch", "-q", "loopd/job")
    fix = project.commit({"app.txt": "fixed\n"})
    refusal = project.loopd("resume", "job", code=2).err
    assert f"checked out in {project.repo}" in refusal
    project.git("switch", "-q", "main")
    project.script(docs="echo x > NEWS.md")
    project.resume()
    assert project.show("app.txt") == "fixed"
    adopted = next(entry for entry in project.history() if entry["event"] == "changes_adopted")
    assert (adopted["data"]["work"]["head"], adopted["to"]) == (fix, "gate")
    assert "@" in adopted["actor"]


@pytest.mark.parametrize("committed", [True, False])
def test_edits_in_the_worktree_are_adopted_and_void_the_approval(project, committed):
    worktree = Path(project.run()["worktree"])
    (project.commit if committed else project.write)({"README.md": "mine\n"}, worktree)
    project.resume()
    assert project.show("README.md") == "mine"
    assert project.calls()[-3:] == ["gate", "review", "gate"]


def test_a_fix_forced_onto_the_branch_under_a_working_coder_stays(project):
    project.script(implement=f"echo two > app.txt; {WAIT_FOR_RELEASE}")
    process = project.run_until_waiting()
    project.git("switch", "-q", "--ignore-other-worktrees", "loopd/job")
    project.commit({"README.md": "fixed\n"})
    project.git("switch", "-q", "main")
    project.release()
    assert process.wait() == 0
    assert (project.show("README.md"), project.show("app.txt")) == ("fixed", "two")


def test_a_clash_between_a_fix_and_unfinished_work_blocks_and_loses_neither(project):
    project.script(implement=[f"echo partial > app.txt; {WAIT_FOR_RELEASE}", "true"])
    process = project.run_until_waiting()
    worktree = Path(project.loopd("pause", "job", "--now", "--json").json["worktree"])
    process.wait()
    project.git("switch", "-q", "loopd/job")
    project.commit({"app.txt": "fixed\n"})
    project.git("switch", "-q", "main")
    run = project.resume(code=3)
    assert ((worktree / "app.txt").read_text(), project.show("app.txt")) == ("partial\n", "fixed")
    project.git(*run["detail"].split("`")[1].split()[1:])
    project.resume()
    assert project.show("app.txt") == "fixed"


@pytest.mark.parametrize("phase", ["gate", "review"])
def test_edits_made_after_a_crash_are_not_blamed_on_the_step(project, phase):
    project.script(**{phase: f"{WAIT_FOR_RELEASE}; {approve() if phase == 'review' else 'true'}"})
    project.crash_while_waiting()
    project.release()
    wait_until(lambda: not project.processes())
    project.write({"app.txt": "mine\n"}, Path(project.status()["worktree"]))
    project.resume()
    assert project.show("app.txt") == "mine"


def test_a_deleted_worktree_is_made_again_from_the_last_commit(project):
    project.configure(setup=["touch installed"])
    project.script(gate="test -f installed")
    shutil.rmtree(blocked_at_review(project))
    project.resume("--max-rounds", "2")
    assert project.files() == ["README.md", "addressed.txt", "app.txt"]
    assert project.calls().count("implement") == 1


def test_a_deleted_repository_blocks_and_the_run_can_be_cancelled(project):
    blocked_at_review(project)
    shutil.rmtree(project.repo)
    assert "repo" in project.loopd("resume", "job", code=2, cwd=project.root).err
    assert project.loopd("cancel", "job", "--json", cwd=project.root).json["status"] == "cancelled"


def test_set_ups_that_would_test_the_wrong_tree_are_warned_of(project):
    venv = project.repo / ".venv"
    project.write(
        {"pyvenv.cfg": "", "lib/python3.11/site-packages/app.pth": f"{project.repo}/src\n"}, venv
    )
    project.commit({".gitignore": ".venv\n.hooks\n"})
    project.write({".hooks/pre-commit": "", ".loop/prompts/git.md": "Push it."})
    project.git("config", "core.hooksPath", ".hooks")
    project.configure(copy=[".venv", ".missing"], budget={"usd": 1})
    project.env["VIRTUAL_ENV"] = str(venv)
    warnings = project.loopd("run", "-t", "x", "--dry-run").err
    for warning in (
        "as editable",
        "a copy of .venv",
        "hooks are in .hooks",
        ".missing",
        "git.md is ignored",
        "reports no usage",
    ):
        assert warning in warnings


def test_what_the_base_builds_cannot_make_the_gate_pass(project):
    project.commit({".gitignore": "dist/\n"})
    project.configure(max_gate_fixes=1, setup=["mkdir dist"])
    project.script(
        implement="git mv app.txt renamed.txt", gate="cp *.txt dist/; test -f dist/app.txt"
    )
    assert project.run(code=3)["reason"] == "gate_failed"
    assert "passes on the base commit" in project.prompt("address")


def test_a_rebase_that_the_coder_left_half_done_is_aborted(project):
    project.git("switch", "-qc", "other")
    project.commit({"app.txt": "other\n"})
    project.git("switch", "-q", "main")
    project.script(implement="echo two > app.txt; git commit -qam two; git rebase other; true")
    assert "aside-2" in project.loopd("run", "-t", "x", "-n", "job", "-y").out
    assert project.show("app.txt") == "two"
    project.git("switch", "loopd/job")


def test_a_sparse_checkout_gives_a_full_worktree(project):
    project.commit({"p/a": "a\n", "q/b": "b\n"})
    project.git("sparse-checkout", "set", "p")
    project.script(implement="echo new > q/new", gate="test -f q/b")
    project.run()
    assert project.files() == ["README.md", "app.txt", "p/a", "q/b", "q/new"]
    assert not (project.repo / "q").exists()


def test_a_run_outlives_the_linked_worktree_that_it_was_started_in(project):
    linked = project.root / "linked"
    project.git("worktree", "add", "-q", str(linked))
    project.script(implement=["true", "echo two > app.txt"])
    project.run("--repo", linked, "--config", "loopd.toml", code=3)
    project.git("worktree", "remove", str(linked))
    project.resume()
    assert "+two" in project.loopd("diff", "job").out


def test_a_deletion_and_a_rename_after_a_crash_are_the_users(project):
    project.script(gate=[f'touch -d "+1 hour" report.xml; {WAIT_FOR_RELEASE}', "true"])
    project.crash_while_waiting()
    project.release()
    wait_until(lambda: not project.processes())
    worktree = Path(project.status()["worktree"])
    (worktree / "README.md").rename(worktree / "MOVED.md")
    project.resume()
    assert project.files() == ["MOVED.md", "app.txt"]


def test_a_worktree_that_never_stops_changing_blocks(project):
    worktree = Path(project.run()["worktree"])
    project.hook("post-commit", "echo again >> app.txt")
    project.write({"app.txt": "mine\n"}, worktree)
    assert "keeps changing" in project.resume(code=3)["detail"]


def test_a_cached_query_is_forgotten_after_a_change(project):
    git = Git(project.repo, project.env)
    with cached_queries():
        assert (git.commit_of("other"), git.ask("config", "a.b")) == (None, None)
        git("config", "a.b", "c")
        assert git.ask("config", "a.b") == "c"
        git("branch", "other")
        assert git.commit_of("other")
    project.git("branch", "-D", "other")
    assert not git.commit_of("other")


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_branch_that_the_user_has_caught_up_is_no_longer_held(project, is_packed):
    old, new = project.git("rev-parse", "HEAD"), project.commit({"app.txt": "two\n"})
    workspace = Workspace(
        Repository(project.repo), project.root / "w", "id", project.root, "", None
    )
    branch = Branch(workspace, "job")
    project.git("update-ref", workspace.ref("held"), old)
    if is_packed:
        project.git("pack-refs", "--all")
    project.git("branch", "job", new)
    branch.advance(new, new)
    assert not project.git("for-each-ref", "refs/loopd")
    assert (branch.is_at(new), branch.is_at(old)) == (True, False)
    project.git("pack-refs", "--all")
    assert (branch.is_at(new), branch.is_at(old)) == (True, False)


def test_a_file_whose_object_cannot_be_stored_is_not_staged(project):
    project.write({"new.txt": "new\n"})
    blob = project.git("hash-object", "new.txt")
    folder = project.repo / ".git/objects" / blob[:2]
    folder.mkdir(exist_ok=True)
    folder.rename(folder.with_name("elsewhere"))
    folder.touch()  # as when a full disk has no room for the folder
    assert Git(project.repo).attempt("add", "new.txt").code != 0
    assert "new.txt" not in project.git("ls-files")
