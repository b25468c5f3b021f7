"""loopd notices each change to the worktree and the branch, whoever makes it and whenever."""

import hashlib
import os
import shutil
import stat
from pathlib import Path

import pytest

from loopd.workspace.checkout.source import Source
from loopd.workspace.export import Export
from loopd.workspace.git import Git


def plain_fingerprint(*roots):
    """The plain way to the same digest. The journal holds it, so it must stay as it is."""
    digest = hashlib.sha256()
    for folder, folders, names in os.walk(roots[0]):
        folders.sort()
        for name in (b"", *sorted(names), *folders):
            digest.update(path := b"%s/%s" % (folder[len(roots[0]) :], name))
            for root in roots:
                if not os.path.lexists(root + path):
                    digest.update(b"\0missing")
                elif stat.S_ISDIR((info := os.lstat(root + path)).st_mode):
                    digest.update(b"\0%d" % info.st_mode)
                else:
                    digest.update(b"\0%d %d %d" % (info.st_mode, info.st_size, info.st_mtime_ns))
    return digest.hexdigest()


def test_the_fingerprint_is_that_of_a_plain_walk(project):
    code, worktree = project.root / "code", project.root / "worktree"
    project.write(dict.fromkeys(["a", "é", "b/c/d", "gone/e", "file/f", "linked/d"], "x"), code)
    (code / "link").symlink_to("b")
    (code / "broken").symlink_to("nowhere")
    shutil.copytree(code, worktree, symlinks=True)
    for name in ("gone", "file", "linked"):
        shutil.rmtree(worktree / name)
    (worktree / "file").touch()
    (worktree / "linked").symlink_to("b/c")
    export = Export(Source(Git(worktree), worktree), Git(worktree), worktree, project.root)
    assert export.fingerprint() == plain_fingerprint(bytes(code), bytes(worktree))


def test_an_edit_at_any_moment_between_two_steps_is_adopted(project):
    edit = 'echo mine > "$LOOPD_HOME/worktrees/$(ls "$LOOPD_HOME/worktrees")/README.md"'
    once = 'grep -q /work- && mkdir "$CONTROL/once"'
    project.hook("reference-transaction", f"if {once}; then {edit}; fi")
    project.run()
    assert "changes_adopted" in project.events()
    assert project.show("README.md") == "mine"


def test_a_file_that_becomes_a_folder_takes_one_commit(project):
    project.script(implement="rm app.txt; mkdir app.txt; echo two > app.txt/inner")
    project.run()
    assert project.files() == ["README.md", "app.txt/inner"]
    assert project.git("rev-list", "--count", "main..loopd/job") == "1"


@pytest.mark.parametrize(
    "first",
    [
        "git pack-refs --all",
        "git switch -q --detach",
        "git switch -qc mine",
        "echo three > app.txt; git add app.txt",
    ],
)
def test_the_commit_lands_on_the_branch_whatever_the_coder_did_with_git(project, first):
    project.script(implement=f"{first}; echo two > app.txt")
    project.run()
    assert project.show("app.txt") == "two"
    assert project.git("rev-list", "--count", "main..loopd/job") == "1"


def test_a_change_that_was_staged_and_then_undone_is_no_change(project):
    project.configure(retries=0)
    project.script(implement="cp app.txt a; echo two > app.txt; git add app.txt; mv a app.txt")
    assert project.run(code=3)["reason"] == "no_change"


def test_the_reviewer_is_told_of_ignored_files_but_not_of_caches(project):
    project.script(
        implement="echo '*.dat' > .gitignore; mkdir -p new __pycache__; "
        "touch 'new/a b.dat' __pycache__/a.pyc"
    )
    project.run()
    assert "new/a b.dat" in project.prompt("review")
    assert "__pycache__" not in project.prompt("review")


def test_a_file_of_setups_with_a_line_break_in_its_name_hides_none_of_the_coders(project):
    project.configure(setup=[r"""touch "$(printf 'a\nb')" "$(printf 'Icon\r')" 'c [*]'"""])
    project.script(implement="touch a b Icon Icons")
    project.run()
    assert project.files() == ["Icon", "Icons", "README.md", "a", "app.txt", "b"]


def test_the_gate_finds_no_stale_bytecode(project):
    project.commit({"a.py": "", "lib/b.py": "", "other/c.py": ""})
    project.script(
        implement="echo two > app.txt; for f in . lib; do "
        "mkdir $f/__pycache__; touch $f/__pycache__/a.pyc; done",
        gate='test -z "$(find . -name "*.pyc")"',
    )
    project.run()
    assert "address" not in project.calls()


@pytest.mark.parametrize("place", ["branch", "worktree"])
def test_the_list_shows_a_commit_by_hand_also_after_git_has_packed_the_refs(project, place):
    run = project.run()
    project.git("gc", "-q")
    assert [listed["edited"] for listed in project.loopd("status", "--json").json] == [False]
    if place == "branch":
        project.git("switch", "-q", "loopd/job")
        project.commit({"more.txt": "by hand\n"})
    else:
        project.commit({"more.txt": "by hand\n"}, Path(run["worktree"]))
    project.git("gc", "-q")
    assert not (project.repo / ".git/refs/heads/loopd/job").exists()
    assert [listed["edited"] for listed in project.loopd("status", "--json").json] == [True]
