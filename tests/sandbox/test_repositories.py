"""Git works in a sandbox as it does outside: hooks, signing, and each kind of repository."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from loopd.runner.git import screening
from support import sandboxes
from support.integration import KEEP_BOTH, Landing, statuses
from support.prerequisites import require
from support.project import Project, approve, wait_until

CHANGE = "echo two > app.txt"
TOKEN = "dummy-token-of-the-user"


@pytest.fixture(params=sandboxes.KINDS)
def kind(request):
    return request.param


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def with_remote(project):
    project.git("clone", "-q", "--bare", ".", str(project.root / "remote.git"))
    project.git("remote", "add", "origin", f"file://{project.root}/remote.git")


def test_hooks_have_the_network_and_what_setup_has_installed_and_filters_do_not(project, kind):
    with sandboxes.server("127.0.0.2") as web:
        sandboxes.turn_on(project, kind, network=["127.0.0.2"])
        project.commit({".gitattributes": "app.txt filter=ask\n"})
        with_remote(project)
        for name in ("pre-commit", "commit-msg", "pre-push"):
            script = f"test -e ~/installed && curl -sf {web.url}/{name} > /dev/stderr"
            (project.repo / ".git/hooks" / name).symlink_to(program(project.repo / name, script))
        project.git("config", "filter.ask.smudge", f"curl -sf {web.url}/filter; cat")
        project.configure(phases=["implement", "git"], publish="push", setup=["touch ~/installed"])
        project.run()
    assert set(web.paths) == {"/pre-commit", "/commit-msg", "/pre-push"}


def test_hooks_and_rules_in_the_users_home_folder_apply(project):
    sandboxes.turn_on(project)
    with_remote(project)
    home = project.root / "home"
    program(home / "hooks/pre-push", "echo Not today > /dev/stderr; exit 1")
    project.git("config", "--global", "core.hooksPath", "~/hooks")
    project.write({"attributes": "*.txt text\n", "ignore": "*.log\n"}, home / ".config/git")
    project.configure(phases=["implement", "git"], publish="push")
    project.script(implement="printf 'two\\r\\n' > app.txt; touch a.log; git add -A")
    assert "The pre-push hook said:\nNot today" in project.run(code=3)["detail"]
    assert project.files() == ["README.md", "app.txt"]
    assert project.git("cat-file", "-s", "loopd/job:app.txt") == "4"


def test_no_token_in_the_users_config_is_inside(project):
    sandboxes.turn_on(project)
    settings = {
        "github.token": TOKEN,
        "sendemail.smtpPass": TOKEN,
        "someprogram.key": TOKEN,
        "alias.deploy": f"!deploy {TOKEN}",
        "hooks.apiToken": TOKEN,
        "http.extraHeader": f"Authorization: {TOKEN}",
        "lfs.url": f"https://me:{TOKEN}@example.org/lfs",
        "remote.origin.url": f"https://{TOKEN}@example.org/app",
        "remote.origin.proxy": f"socks5://me:{TOKEN}@example.org",
        f"url.https://{TOKEN}@example.org/.insteadOf": "short:",
        "hooks.allowNonAscii": "true",
    }
    for name, value in settings.items():
        project.git("config", name, value)
    project.configure(phases=["implement"])
    project.script(implement=f"{CHANGE}; (git config --list; env) > $CONTROL/seen")
    project.run()
    seen = (project.control / "seen").read_text()
    assert TOKEN not in seen
    assert "hooks.allownonascii=true" in seen and "url=https://example.org/app" in seen


def sign_with_ssh(project):
    require(shutil.which("ssh-keygen"), "ssh-keygen")
    key, signers = project.root / "home/key", project.root / "signers"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    signers.write_text(f"test@localhost {key.with_suffix('.pub').read_text()}")
    project.git("config", "gpg.format", "ssh")
    project.git("config", "user.signingKey", str(key))
    project.git("config", "gpg.ssh.allowedSignersFile", str(signers))
    project.git("config", "commit.gpgSign", "true")
    return key


def sign_with_gpg(project):
    require(shutil.which("gpg"), "gpg")
    # The path of the agent's socket must be short.
    project.env["GNUPGHOME"] = project.closing.enter_context(tempfile.TemporaryDirectory())
    make = ["gpg", "-q", "--batch", "--passphrase=", "--quick-gen-key", "Test <test@localhost>"]
    subprocess.run([*make, "ed25519"], env=project.env, check=True, capture_output=True)
    project.git("config", "--global", "commit.gpgSign", "true")


def signatures(project):
    return project.git("log", "--reverse", "--format=%G? %s", "main..loopd/job").splitlines()


@pytest.mark.parametrize("sign", [sign_with_ssh, sign_with_gpg])
def test_commits_are_signed_as_they_are_imported(project, sign):
    sandboxes.turn_on(project)
    sign(project)
    project.configure(phases=["implement"])
    project.script(implement=f"{CHANGE}; git commit -qam Mine || exit; touch more")
    try:
        run = project.run()
        assert [line[0] for line in signatures(project)] == ["G", "G"]
        assert signatures(project)[0] == "G Mine" and not run["edited"]
    finally:
        if sign is sign_with_gpg:
            subprocess.run(["gpgconf", "--kill", "all"], env=project.env, check=True)
            wait_until(lambda: not project.processes())


def test_the_users_own_commits_are_not_made_again(project):
    sandboxes.turn_on(project)
    sign_with_ssh(project)
    project.configure(phases=["implement"])
    run = project.run()
    unsigned = project.git("commit-tree", "-ploopd/job", "-mUnsigned", "loopd/job^{tree}")
    project.git("update-ref", "refs/heads/loopd/job", unsigned)
    project.resume()
    workspace = Path(run["worktree"])
    project.git("commit", "-qm", "Not signed", "--allow-empty", "--no-gpg-sign", cwd=workspace)
    by_hand = project.commit({"mine.txt": ""}, workspace)
    (workspace / "edited.txt").touch()
    project.resume()
    assert project.git("rev-parse", "loopd/job~1", "loopd/job~3").split() == [by_hand, unsigned]
    assert [line[0] for line in signatures(project)] == ["G", "N", "N", "G", "G"]


def die_before_the_import():
    screening.importing = lambda *_: os._exit(9)


def test_neither_a_missing_key_nor_a_crash_leaves_a_commit_unsigned(project):
    sandboxes.turn_on(project)
    key = sign_with_ssh(project)
    away = key.rename(key.with_name("away"))
    project.configure(phases=["implement"])
    run = project.run(code=3)
    assert run["reason"] == "git_failed" and "cannot be signed" in run["detail"]
    away.rename(key)
    assert project.fork("resume", "job", prelude=die_before_the_import).wait() == 9
    assert signatures(project) == []
    project.resume()
    assert ([line[0] for line in signatures(project)], project.calls()) == (["G"], ["implement"])


def test_submodules_and_borrowed_objects_work_from_a_linked_worktree(project, kind):
    sandboxes.turn_on(project, kind)
    project.git("config", "--global", "protocol.file.allow", "always")
    inner, outer = (Project(project.root / name).repo for name in ("inner", "outer"))
    for folder, child in ((outer, inner), (project.repo, outer)):
        project.git("submodule", "add", "-q", str(child), "lib", cwd=folder)
        project.git("commit", "-qm", "Add a submodule", cwd=folder)
    original = project.repo.rename(project.root / "original")
    project.git("clone", "-q", "--shared", str(original), "clone", cwd=project.root)
    project.git("worktree", "add", "-qb", "side", str(project.repo), cwd=project.root / "clone")
    project.git("submodule", "update", "-q", "--init", "--recursive")
    has_files = "grep one lib/lib/app.txt || exit 1"
    has_history = "git log -p && git -C lib/lib log -p || exit 1"
    project.configure()
    project.script(gate=f"{has_files}; {has_history}", review=f"{has_files}; {approve()}")
    project.run()
    assert project.git("diff", "--name-only", "side", "loopd/job") == "app.txt"
    assert project.loopd("clean", "-y", "--json").json[0]["removed"]


def test_a_review_writes_its_copy_inside(project):
    sandboxes.turn_on(project)
    project.git("config", "filter.own.smudge", "./smudge")
    project.git("switch", "-qc", "theirs")
    program(project.repo / "smudge", f"touch {project.root}/home/ran; echo smudged")
    project.commit({".gitattributes": "z.txt filter=own\n", "z.txt": ""})
    project.git("add", "smudge")
    project.git("commit", "-qm", "Add a filter")
    project.script(review_draft="cat z.txt > $CONTROL/seen")
    project.loopd("review", "--since", "main", "-y", code=None)
    assert (project.control / "seen").read_text() == "smudged\n"
    assert not (project.root / "home/ran").exists()


def test_lfs_and_git_crypt_work(project):
    require(shutil.which("git-lfs") and shutil.which("git-crypt"), "git-lfs and git-crypt")
    sandboxes.turn_on(project)
    project.git("lfs", "install")
    project.git("crypt", "init")
    attributes = "*.big filter=lfs -text\n*.key filter=git-crypt\n"
    project.commit({".gitattributes": attributes, "old.big": "old\n", "a.key": "old\n"})
    project.script(
        implement="cat old.big a.key > new.big; echo private > a.key",
        gate='test "$(cat new.big a.key | xargs)" = "old old private"',
    )
    workspace = Path(project.run()["worktree"])
    assert project.git("cat-file", "--filters", "loopd/job:new.big") == "old\nold"
    assert not project.has_object_with("private")
    (workspace / "old.big").write_text("new\n")
    assert project.status()["edited"]


def test_a_partial_clone_with_reftable_works(project):
    newest = Path(__file__).parents[2] / ".venv/git/bin/git"
    require(newest.exists(), "a git with reftable, from `make newest-git`")
    project.env["PATH"] = f"{newest.resolve().parent}:{project.env['PATH']}"
    sandboxes.turn_on(project, read=[str(newest.resolve().parents[1])])
    project.commit({"deep/file.txt": "deep\n"})
    origin = project.repo.rename(project.root / "origin")
    project.git("config", "uploadpack.allowFilter", "true", cwd=origin)
    options = ("--filter=blob:none", "--sparse", "--ref-format=reftable")
    project.git("clone", "-q", *options, f"file://{origin}", "repo", cwd=project.root)
    project.configure(phases=["implement", "gate"], gate=["grep deep deep/file.txt"])
    project.run()
    assert project.show("app.txt") == "two"


def test_an_integration_resolves_a_conflict(night, project):
    sandboxes.turn_on(project)
    landing = Landing(night)
    landing.task("first", "echo uno > app.txt")
    landing.task("second", "echo dos > app.txt")
    landing.work()
    project.script(address=KEEP_BOTH)
    assert statuses(landing.integrate()) == {"first": "merged", "second": "repaired"}
    assert project.show("app.txt", "loopd/all") == "uno\ndos"


def test_a_restored_workspace_has_its_unsaved_work(project):
    sandboxes.turn_on(project)
    project.configure(phases=["implement"])
    run = project.run()
    project.commit({"mine.txt": ""}, Path(run["worktree"]))
    Path(run["worktree"], "app.txt").write_text("three\n")
    project.loopd("backup", str(project.root / "backup.tar.gz"))
    project.env["LOOPD_HOME"] = str(project.root / "restored")
    project.loopd("restore", str(project.root / "backup.tar.gz"))
    project.resume()
    assert (project.show("app.txt"), "mine.txt" in project.files()) == ("three", True)


def test_clean_removes_a_cache_with_the_last_run_that_uses_it(project):
    sandboxes.turn_on(project)
    project.configure(phases=["implement"], setup=["touch ~/downloaded"])
    project.write({"home/.npmrc": "registry=https://packages.example.com\n"}, project.root)
    project.run()
    project.script(implement="false")
    project.loopd("run", "-t", "Fail", "-n", "other", "-y", code=3)
    caches = sorted(project.home.glob("caches/*"))
    require(caches and any(caches[0].iterdir()), "bubblewrap with overlays")
    project.loopd("clean", "-y")
    assert sorted(project.home.glob("caches/*")) == caches and len(caches) == 2
    project.loopd("cancel", "other", code=None)
    project.loopd("clean", "-y")
    assert not [*project.home.glob("caches/*"), *project.home.glob("runs/*/sandbox")]
