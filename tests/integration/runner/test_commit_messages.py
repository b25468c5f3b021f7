"""The messages that loopd writes pass the real gitlint, and hooks that want another style."""

import subprocess
import sys
from pathlib import Path

import pytest

from loopd.runner.base import commit_subjects
from support import plans
from support.project import approve, reject

GITLINT = Path(sys.executable).with_name("gitlint")
CONVENTIONAL = "head -1 \"$1\" | grep -Eq '^(feat|fix|docs|chore): [^A-Z].{0,49}$'"
LONG_PHASE = "update-the-changelog-and-the-other-notes"
TITLES = [
    "Go",
    "?",
    "Why does it crash?",
    "WIP: remove the wip banner.",
    "#12 is\tback;",
    "README: say more",
    "Fix(parser): Empty input",
    "Make it two, " * 20,
]


@pytest.fixture
def linted(project):
    """A project with gitlint's own hook, and with an author whose address gitlint accepts."""
    (project.root / "bin/gitlint").symlink_to(GITLINT)
    project.git("config", "user.email", "test@example.com")
    assert gitlint(project, "install-hook") == ""
    return project


def gitlint(project, *args, message=""):
    """Return gitlint's complaints."""
    done = subprocess.run(
        [GITLINT, *args], cwd=project.repo, env=project.env, input=message, text=True,
        capture_output=True,
    )  # fmt: skip
    return done.stdout + done.stderr if done.returncode else ""


def subjects(project):
    return project.git("log", "--reverse", "--format=%s", "main..loopd/job").splitlines()


def test_gitlint_accepts_loopds_subjects_and_its_trailers_on_a_coders_message(linted):
    linted.write({"notes.md": "Write notes."})
    linted.configure(
        phases=["implement", "review", "address", LONG_PHASE],
        phase={LONG_PHASE: {"kind": "agent", "prompt": "notes.md"}},
    )
    linted.script(
        review=[reject(), approve()],
        address="echo three > app.txt; echo 'Make it three' > $LOOPD_RUN_DIR/commit-message.txt",
        **{LONG_PHASE: "echo new > NEWS.md"},
    )
    linted.run(task="Remove the WIP banner.")
    assert subjects(linted)[:2] == ["Remove the work-in-progress banner", "Make it three"]
    assert len(subjects(linted)) == 3
    assert linted.calls().count("address") == 1
    linted.loopd("verify")


def test_gitlint_accepts_a_squashed_plan(project):
    project.git("config", "user.email", "test@example.com")
    project.configure(squash=True)
    message = f"echo '{'A long subject ' * 8}' > $LOOPD_RUN_DIR/commit-message.txt"
    project.script(implement=f"{plans.WRITE_SCOPE}; {message}")
    project.run(task=plans.queue(None, None).replace("# Parts", "# Two parts!"))
    assert subjects(project) == ["Two parts"]
    assert gitlint(project, "--ignore-stdin", "--commits", "main..loopd/job") == ""


@pytest.mark.parametrize("title", TITLES)
def test_gitlint_accepts_the_subject_of_any_title(project, title):
    plain, conventional, *_ = commit_subjects.forms(title)
    body = "\n\nA body that is long enough.\n"
    assert gitlint(project, message=plain + body) == ""
    assert gitlint(project, "--contrib=CT1", message=conventional + body) == ""


def test_a_hook_that_wants_conventional_commits_costs_no_repair(project):
    project.hook("commit-msg", CONVENTIONAL)
    project.script(review=[reject(), approve()], address="echo three > app.txt")
    project.run(task="Make it two, " * 20)
    worktree = Path(project.loopd("path", "job").out.strip())
    project.write({"app.txt": "by hand\n"}, worktree)
    project.resume("--from", "gate")
    assert subjects(project) == [
        "feat: make it two, Make it two, Make it two, Make…",
        "fix: address the findings of review round 1",
        "chore: edits made by hand",
    ]
    assert project.calls().count("address") == 1


def test_a_squashed_plan_follows_a_hook_in_the_hooks_path(project):
    project.write({"hooks/commit-msg": CONVENTIONAL}, project.root)
    (project.root / "hooks/commit-msg").chmod(0o755)
    project.git("config", "core.hooksPath", str(project.root / "hooks"))
    project.configure(squash=True)
    project.script(implement=plans.WRITE_SCOPE)
    project.run(task=plans.queue(None, None))
    assert subjects(project) == ["feat: parts"]


@pytest.mark.parametrize("hooks_path", ["/dev/null", "missing/hooks"])
def test_a_hook_that_is_switched_off_is_not_asked(project, hooks_path):
    project.hook("commit-msg", CONVENTIONAL)
    project.git("config", "core.hooksPath", hooks_path)
    project.run()
    assert subjects(project) == ["Make it two"]


def test_the_hook_never_sees_unstaged_work(project):
    project.hook("commit-msg", 'git diff --quiet || touch "$CONTROL/unstaged"')
    project.run()
    assert subjects(project) == ["Make it two"]
    assert not (project.control / "unstaged").exists()


def test_a_hook_that_hangs_is_reported_and_the_work_is_kept(project):
    project.hook("commit-msg", "sleep 300")
    project.configure(commit_timeout="1s")
    run = project.run(code=3)
    assert (run["reason"], "commit_timeout" in run["detail"]) == ("git_failed", True)
    assert "+two" in project.loopd("diff", "job").out


@pytest.mark.parametrize(("digits", "code"), [(64, 0), (48, 0), (8, 1)])
def test_verify_accepts_a_whole_hash_in_a_trailer_but_not_a_shorter_one(project, digits, code):
    run = project.run()
    [(digest,)] = project.sql("SELECT hash FROM journal WHERE seq = 2")
    message = f"Old\n\nLoopd-Run: {run['id']}\nLoopd-Journal: 2 {digest[:digits]}"
    commit = project.git("commit-tree", "-p", "main", "-m", message, "main^{tree}")
    project.git("update-ref", f"refs/loopd/{run['id']}/old", commit)
    project.loopd("verify", code=code)
