"""A scratch repository has a commit's history, and nothing that came later."""

import os
import shutil

import pytest

from loopd.workspace.checkout import scratch
from loopd.workspace.checkout.source import Source
from loopd.workspace.git import Git
from support.prerequisites import require


@pytest.fixture
def make(project, monkeypatch):
    monkeypatch.setattr(os, "environ", project.env)

    def make(repo, commit):
        first, second = project.root / "first", project.root / "second"
        scratch.make(Source(Git(repo), repo), first, commit)
        scratch.duplicate(first, second)
        shutil.rmtree(first)
        assert not project.git("status", "--porcelain", cwd=second)
        assert not project.has_object_with("the answer", second)
        files = (path for path in second.rglob("*") if path.is_file())
        assert not [path for path in files if b"the answer" in path.read_bytes()]
        assert str(repo) not in (second / ".git/config").read_text()
        return second

    return make


@pytest.mark.parametrize("clone", ["--no-local", "--depth=2", "--filter=blob:none", "--bare"])
def test_it_has_the_earlier_tags_and_no_later_object_whatever_the_clone(project, make, clone):
    parent = project.commit({"app.txt": "two\n"})
    project.git("tag", "-am", "Earlier", "v1")
    project.commit({"app.txt": "the answer\n"})
    project.git("tag", "-am", "It has the answer", "v2")
    project.git("config", "uploadpack.allowFilter", "true")
    project.git("clone", "-q", clone, f"file://{project.repo}", project.root / "clone")
    folder = make(project.root / "clone", parent)
    assert project.git("describe", cwd=folder) == project.git("tag", cwd=folder) == "v1"
    assert (folder / "app.txt").read_text() == "two\n"
    project.git("fsck", "--strict", cwd=folder)


def test_so_have_its_submodules(project, make):
    library = project.repo / "library"
    project.git("init", "-q", library)
    project.commit({"code": "old\n"}, library)
    project.git("submodule", "add", "https://example.invalid/library", "library")
    parent = project.commit({"app.txt": "two\n"})
    project.commit({"code": "the answer\n"}, library)
    folder = make(project.repo, parent)
    assert (folder / "library/code").read_text() == "old\n"
    assert not project.has_object_with("the answer", folder / "library")


def test_it_has_the_commits_files_in_lfs(project, make):
    require(shutil.which("git-lfs"), "git-lfs")
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", "*.bin")
    project.git("add", ".gitattributes")
    parent = project.commit({"data.bin": "old\n"})
    project.commit({"data.bin": "the answer\n"})
    assert (make(project.repo, parent) / "data.bin").read_text() == "old\n"
