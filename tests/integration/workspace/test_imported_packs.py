"""Imports do not pile up packs in the user's repository."""

import pytest

from loopd.workspace import files
from loopd.workspace.checkout.source import Source
from loopd.workspace.git import Git
from loopd.workspace.imported_packs import COMBINE_AT, ImportedPacks
from support.plans import WRITE_SCOPE, queue


def packs_of(project):
    return set(project.repo.glob(".git/objects/pack/*.pack"))


def objects_of(project):
    return project.git("cat-file", "--batch-all-objects", "--batch-check")


def add_pack(project, name):
    before = packs_of(project)
    project.commit({name: name})
    project.git("repack", "-dq")
    [pack] = packs_of(project) - before
    return pack


@pytest.fixture
def imported(project):
    """Three packs that count as loopd's."""
    source = Source(Git(project.repo, project.env), project.repo)
    packs = ImportedPacks(source, project.root / "notes")
    for name in "abc":
        packs.note(add_pack(project, name))
    return packs


def test_a_long_run_leaves_few_packs_and_the_users_own_as_it_was(project):
    users = add_pack(project, "mine.txt")
    inode = users.stat().st_ino
    project.configure(phases=["implement"])
    project.script(implement=WRITE_SCOPE)
    project.loopd("run", "-t", queue(*[None] * (COMBINE_AT + 1)), "-n", "job", "-y")
    assert len(packs_of(project) - {users}) == 2
    assert users.stat().st_ino == inode
    assert not list(project.repo.glob(".git/objects/pack/*.keep"))
    project.git("fsck", "--full")
    project.loopd("verify")


@pytest.mark.parametrize("suffix", [".keep", ".promisor"])
def test_a_special_pack_stays_and_one_that_is_gone_is_forgotten(project, imported, suffix):
    kept, *_ = packs_of(project)
    kept.with_suffix(suffix).touch()
    before = objects_of(project)
    imported.combine()
    assert len(packs_of(project) - {kept}) == 1 and kept.exists()
    assert objects_of(project) == before

    project.commit({"d": "d"})
    project.git("gc", "-q", "--prune=now")
    after_gc = packs_of(project)
    imported.combine()
    assert packs_of(project) == after_gc
    assert not list(project.root.glob("notes/*/*"))


def test_precious_objects_are_left_as_they_are(project, imported):
    project.git("config", "core.repositoryFormatVersion", "1")
    project.git("config", "extensions.preciousObjects", "true")
    before = packs_of(project)
    imported.combine()
    assert packs_of(project) == before


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda project: project.git("multi-pack-index", "write"),
        lambda project: (project.repo / ".git/gc.pid").touch(),
        lambda project: [pack.with_suffix(".keep").touch() for pack in packs_of(project)],
    ],
    ids=["an index", "a gc", "keep files"],
)
def test_no_pack_goes_that_git_has_begun_to_rely_on(project, imported, monkeypatch, meanwhile):
    old = packs_of(project)
    monkeypatch.setattr(files, "sync", lambda *_: meanwhile(project))
    imported.combine()
    [new] = packs_of(project) - old
    assert old < packs_of(project)
    assert all(int(pack.stat().st_mtime) < int(new.stat().st_mtime) for pack in old)
    project.git("fsck", "--full")


def test_no_pack_goes_before_the_new_one_is_on_disk_and_a_repeat_loses_nothing(
    project, imported, monkeypatch
):
    old, before = packs_of(project), objects_of(project)

    def fail(*_):
        raise OSError("the disk is full")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(files, "sync", fail)
        imported.combine()
    [new] = packs_of(project) - old
    assert old < packs_of(project)

    for pack in (*old, new):  # so each object is in two packs, and the result may be one of them
        imported.note(pack)
    imported.combine()
    assert len(packs_of(project)) == 1
    assert objects_of(project) == before
    project.git("fsck", "--full")
