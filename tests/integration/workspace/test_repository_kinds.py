"""Repositories as people have them: submodules, LFS, git-crypt, partial clones and more."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support.prerequisites import require
from support.project import approve

CHANGE = "echo two > app.txt"


def replace_with_clone(project, *options):
    """Make the project's repository a clone of itself, and return the path of the original."""
    origin = project.root / "origin"
    shutil.move(project.repo, origin)
    project.git("config", "uploadpack.allowFilter", "true", cwd=origin)
    project.git("clone", "-q", *options, f"file://{origin}", str(project.repo), cwd=project.root)
    project.configure()
    return origin


def library(project, name, files):
    folder = project.root / name
    project.git("init", "-q", "-b", "main", str(folder))
    project.commit(files, folder)
    return folder


def with_submodules(project):
    project.git("config", "--global", "protocol.file.allow", "always")
    inner, outer = (
        library(project, "inner", {"b": "deep\n"}),
        library(project, "outer", {"a": "lib\n"}),
    )
    for folder, child, path in ((outer, inner, "in ner"), (project.repo, outer, "lib")):
        project.git("submodule", "add", "-q", str(child), path, cwd=folder)
        project.git("commit", "-qm", "Add a submodule", cwd=folder)
    project.git("submodule", "update", "-q", "--init", "--recursive")
    return outer, inner


def test_submodules_are_filled_from_the_users_copies(project):
    for folder in with_submodules(project):
        shutil.rmtree(folder)
    has_both = "grep lib lib/a && grep deep 'lib/in ner/b' || exit 1"
    project.script(gate=has_both, review=f"{has_both}; {approve()}")
    project.loopd("doctor", "--gate")
    workspace = Path(project.run()["worktree"])
    assert project.git("diff", "--name-only", "main", "loopd/job") == "app.txt"
    project.git("submodule", "update", "--init", "--recursive", cwd=workspace)
    project.loopd("clean", "-y")
    assert not workspace.exists()


@pytest.mark.parametrize(
    ("change", "can_be_cloned"),
    [
        ("cd lib; git pull -q origin main", True),
        ("cd lib; git commit -q --allow-empty -m Mine", False),
        ("cd lib; git checkout -q unpushed", False),
        ("git config -f .gitmodules submodule.lib.url /nowhere", False),
    ],
)
def test_a_changed_submodule_must_be_one_that_others_can_clone(project, change, can_be_cloned):
    outer, _inner = with_submodules(project)
    project.commit({"a": "newer\n"}, outer)
    commit = project.git("commit-tree", "-pHEAD", "-mMine", "HEAD^{tree}", cwd=project.repo / "lib")
    project.git("branch", "unpushed", commit, cwd=project.repo / "lib")
    project.configure(max_gate_fixes=0)
    project.script(implement=change, gate="test -f lib/a")
    run = project.run(code=0 if can_be_cloned else 3)
    assert can_be_cloned or "submodule update" in run["detail"]


def test_no_push_leaves_a_submodule_that_setup_has_cloned(project):
    outer, _inner = with_submodules(project)
    replace_with_clone(project)
    project.configure(setup=["git submodule update --init"])
    project.script(implement=f"{CHANGE}; ! git -C lib push origin HEAD:refs/heads/pushed")
    project.run()
    assert "pushed" not in project.git("branch", cwd=outer)


def test_a_run_outlives_the_users_copy_of_a_submodule(project):
    with_submodules(project)
    project.script(implement=["true", CHANGE], gate="grep deep 'lib/in ner/b'")
    project.configure(setup=["git submodule update --init --recursive"])
    project.run(code=3)
    project.git("submodule", "deinit", "-f", "--all")
    shutil.rmtree(project.repo / ".git/modules")
    project.resume()
    assert project.git("diff", "--name-only", "main", "loopd/job") == "app.txt"


def test_a_submodule_that_the_user_lacks_stays_empty_with_a_warning(project):
    with_submodules(project)
    replace_with_clone(project)
    project.script(gate="test ! -e lib/a")
    assert "no copy of the submodule lib" in project.loopd("run", "-t", "x", "-y").err


@pytest.mark.parametrize("options", [["--filter=blob:none", "--sparse"], ["--depth=1"]], ids=str)
def test_partial_and_shallow_clones_work_in_every_checkout(project, options):
    project.commit({"deep/file.txt": "deep\n"})
    replace_with_clone(project, *options)
    project.script(gate="grep deep deep/file.txt && git log -1 && ! grep broken app.txt")
    project.loopd("doctor", "--gate")
    project.script(implement="echo broken > app.txt", address=CHANGE)
    project.run()
    assert "passes on the base commit" in project.prompt("address")


@pytest.mark.parametrize("option", ["--object-format=sha256", "--ref-format=reftable"])
def test_other_formats_work(project, option):
    if "reftable" in option:
        use_newest_git(project)
    shutil.rmtree(project.repo / ".git")
    project.git("init", "-q", "-b", "main", option)
    project.commit({"app.txt": "one\n", "README.md": ""})
    project.write({".env": "A=1\n"})
    project.configure(copy=[".env"])
    project.script(implement=f"{CHANGE}; git add -f .env; git rev-parse main || exit 1")
    assert not project.run()["edited"]
    assert (project.show("app.txt"), project.files()) == ("two", ["README.md", "app.txt"])
    project.loopd("verify")


def test_a_coder_may_change_the_format_of_its_refs(project):
    use_newest_git(project)
    project.script(implement=f"git refs migrate --ref-format=reftable && {CHANGE}")
    project.run()
    assert project.show("app.txt") == "two"


def use_newest_git(project):
    newest = Path(__file__).parents[3] / ".venv/git/bin/git"
    require(newest.exists(), "a git with reftable, from `make newest-git`")
    (project.root / "bin/git").unlink()
    (project.root / "bin/git").symlink_to(newest)


def test_a_file_that_git_takes_for_changed_as_it_comes_is_nobodys_work(project):
    (project.repo / "dos [1].txt").write_bytes(b"one\r\n")
    project.git("add", ".", ":!loopd.toml")
    project.commit({"later": ""})
    project.commit({".gitattributes": "*.txt text eol=lf\n"})
    project.script(implement=["touch *.txt", f"{CHANGE}; git commit -qam Mine"])
    assert project.run(code=3)["reason"] == "no_change"
    project.resume()
    assert project.git("diff", "--name-only", "main", "loopd/job") == "app.txt"
    assert "changes_adopted" not in project.events()


def test_worktreeinclude_and_the_engines_local_settings_are_copied(project):
    project.commit({".gitignore": "*.local*\n", ".worktreeinclude": "notes.local\nplain\n"})
    names = ["notes.local", "CLAUDE.local.md", ".claude/settings.local.json"]
    project.write(dict.fromkeys([*names, "other.local", "plain"], "mine\n"))
    project.script(implement=f"ls -A . .claude > $CONTROL/seen; {CHANGE}; git add -Af")
    project.run()
    seen = set((project.control / "seen").read_text().split())
    assert {Path(name).name for name in names} <= seen and not {"other.local", "plain"} & seen
    assert project.git("diff", "--name-only", "main", "loopd/job") == "app.txt"


@pytest.mark.parametrize(
    "then",
    [
        "true",
        "git config filter.git-crypt.clean cat",
        "git -c filter.git-crypt.clean=cat commit -qam A",
    ],
    ids=["usual", "filter removed", "committed in plain text"],
)
def test_git_crypt_is_plain_in_the_workspace_and_encrypted_in_the_branch(project, then):
    require(shutil.which("git-crypt"), "git-crypt")
    project.git("crypt", "init")
    project.commit({".gitattributes": "*.key filter=git-crypt diff=git-crypt\n", "a.key": "old\n"})
    project.script(
        implement=f"grep old a.key && echo private > a.key; {then}",
        gate="grep private a.key",
        address="git add --renormalize a.key",
    )
    project.run()
    every_object = ["git", "cat-file", "--batch-all-objects", "--batch"]
    assert b"private" not in subprocess.check_output(every_object, cwd=project.repo)
    assert project.git("diff", "--name-only", "main", "loopd/job") == "a.key"


@pytest.mark.parametrize(
    "implement",
    [
        "git mv a.key a.txt; echo more >> a.txt",
        "echo '*.png binary' > .gitattributes; echo more >> a.key",
    ],
)
def test_a_file_that_git_crypt_hides_does_not_come_out_in_plain_text(project, implement):
    require(shutil.which("git-crypt"), "git-crypt")
    project.git("crypt", "init")
    project.commit({".gitattributes": "*.key filter=git-crypt\n", "a.key": "a private password\n"})
    project.configure(max_gate_fixes=0)
    project.script(implement=f"{implement}; git add --renormalize .")
    assert project.run(code=3)["reason"] == "unsafe_commit"


@pytest.mark.parametrize("storage", ["usual", "elsewhere", "first file", "first use"])
def test_lfs_files_are_read_carried_back_and_pushed(project, storage):
    require(shutil.which("git-lfs"), "git-lfs")
    remote = project.root / "remote.git"
    project.git("init", "-q", "--bare", "-b", "main", str(remote))
    project.git("remote", "add", "origin", f"file://{remote}")
    track = "git lfs install --local; git lfs track '*.big'"
    if storage == "elsewhere":
        project.git("config", "lfs.storage", str(project.root / "store"))
    if storage == "first file":  # so the repository has no pre-push hook
        project.git("lfs", "install", "--skip-repo")
    elif storage != "first use":
        subprocess.run(["sh", "-ec", track], cwd=project.repo, env=project.env, check=True)
        project.git("add", ".gitattributes")
        project.commit({"old.big": "old content\n"})
        track = "grep 'old content' old.big || exit 1"
    project.configure(publish="push", max_file_size="1KB")
    project.script(
        implement=f"{track}; yes new | head -c 5000 > new.big",
        gate="true" if storage == "first use" else "grep -qx new new.big",
    )
    project.run()
    assert project.show("new.big").startswith("version https://git-lfs")
    project.git("lfs", "install", "--skip-repo")
    project.git("clone", "-q", "-b", "loopd/job", f"file://{remote}", "clone", cwd=project.root)
    assert (project.root / "clone/new.big").stat().st_size == 5000


def test_commits_are_signed_even_after_loopd_has_rewritten_them(project):
    require(shutil.which("ssh-keygen"), "ssh-keygen")
    key = project.root / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    project.write(
        {"signers": f"test@localhost {key.with_suffix('.pub').read_text()}"}, project.root
    )
    settings = {
        "gpg.format": "ssh",
        "user.signingKey": key,
        "gpg.ssh.allowedSignersFile": project.root / "signers",
        "commit.gpgSign": "true",
    }
    for name, value in settings.items():
        project.git("config", name, str(value))
    project.write({".env": "A=1\n"})
    project.configure(copy=[".env"])
    project.script(
        implement=f"{CHANGE}; git add -Af; git commit -qm Mine; touch more", docs="touch NEWS.md"
    )
    project.run()
    assert project.git("log", "--format=%G?", "main..loopd/job").split() == ["G"] * 3
