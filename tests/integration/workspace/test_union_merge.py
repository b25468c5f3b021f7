"""Two additions at one place of a changelog are both kept, as a maintainer would keep them."""

import os
import random
from pathlib import Path

import pytest

from loopd.workspace import merging
from loopd.workspace.git import Git
from loopd.workspace.merging import TreeEntry
from loopd.workspace.merging.replay import replay
from loopd.workspace.merging.union import unite

LOG = "CHANGELOG.md"
OLD = "## 1.0\n\n### Added\n\n- old\n"


def new_repository(path: Path, *options: str) -> Git:
    git = Git(path).with_env(GIT_CONFIG_GLOBAL=os.devnull)
    git("init", "-q", *options)
    return git.with_settings("user.name=Ann", "user.email=ann@example.com", "core.fsync=none")


@pytest.fixture
def git(tmp_path):
    return new_repository(tmp_path)


def commit(git, files, *parents, mode="100644"):
    blobs = {path: git("hash-object", "-w", "--stdin", stdin=text) for path, text in files.items()}
    changes = {path: TreeEntry(mode, blob) for path, blob in blobs.items()}
    return merging.commit(git, merging.with_entries(git, git("mktree"), changes), parents, "Edit")


def united(git, *texts):
    merged = unite(git, *map(os.fsencode, texts))
    return None if merged is None else os.fsdecode(merged)


# Each has the text around the place, our addition, theirs, and what stands there afterwards.
ADDITIONS = {
    "entries": ("- old\n@", "- a\n", "- b\n", "- a\n- b\n"),
    "first entries": (f"## Next\n\n@{OLD}", "- a\n\n", "- b\n\n", "- a\n- b\n\n"),
    "loose list": ("## Next\n\n@- old\n", "- a\n\n", "- b\n\n", "- a\n\n- b\n\n"),
    "loose list's end": ("- old\n@", "\n- a\n", "\n- b\n", "\n- a\n\n- b\n"),
    "common lines": ("@- old\n", "- a\n  Ann\n", "- b\n  Ann\n", "- a\n  Ann\n- b\n  Ann\n"),
    "common first line": ("@", "- a\n  one\n", "- a\n  two\n", "- a\n  one\n- a\n  two\n"),
    "paragraphs": ("@Old\n", "A\n\nAnn\n\n", "B\n\nAnn\n\n", "A\n\nAnn\n\nB\n\nAnn\n\n"),
    "sub-items": ("- old\n@", "  - a\n", "  - b\n", "  - a\n  - b\n"),
    "same entry": ("- old\n@", "- a\n- b\n", "- c\n- a\n", "- a\n- b\n- c\n"),
    "same name": ("Ann\n@", "Bob\nCy\n", "Cy\n", "Bob\nCy\n"),
    "new file": ("@", "# Log\n\n- a\n", "# Log\n\n- b\n", "# Log\n\n- a\n- b\n"),
    "headings": (
        f"# Log\n\n@{OLD}",
        "## [Unreleased]\n\n### Added\n\n- a\n\n### Fixed\n\n- b\n\n",
        "## Unreleased\n\n### Added\n\n- c\n\n### Removed\n\n- d\n\n",
        "## [Unreleased]\n\n### Added\n\n- a\n- c\n\n### Fixed\n\n- b\n\n### Removed\n\n- d\n\n",
    ),
    "release of old entries": ("## Next\n\n@- old\n", "## 1.1\n\n", "- b\n", "- b\n\n## 1.1\n\n"),
    "release and section": (
        "## Next\n\n@### Added\n\n- old\n",
        "## 1.1\n\n",
        "### Fixed\n\n- b\n\n",
        "### Fixed\n\n- b\n\n## 1.1\n\n",
    ),
    "release on top": (
        f"@{OLD}",
        "## 1.1\n\n- a\n\n",
        "## Unreleased\n\n- b\n\n",
        "## Unreleased\n\n- b\n\n## 1.1\n\n- a\n\n",
    ),
    "underlines": (
        "@1.0\n=======\n\n* old\n",
        "Next\n=======\n\nFixes\n-----\n\n* a\n\n",
        "Next\n====\n\n* b\n\nFixes\n-----\n\n* c\n\n",
        "Next\n=======\n\n* b\n\nFixes\n-----\n\n* a\n* c\n\n",
    ),
    "overlines": (
        "@====\n1.0\n====\n\n* old\n",
        "====\nNext\n====\n\n* a\n\n",
        "====\nNext\n====\n\n* b\n\n",
        "====\nNext\n====\n\n* a\n* b\n\n",
    ),
    "plain headings": (
        "@1.0\n\n- old\n",
        "Next\n\nAdded:\n- a\n\nFixed:\n- b\n\n",
        "Next\n\nAdded:\n- c\n\n",
        "Next\n\nAdded:\n- a\n- c\n\nFixed:\n- b\n\n",
    ),
    "code": (
        "- old\n@",
        "- a\n```\n# run\n\n- x\n```\n",
        "- b\n```\n# run\n\n- x\n```\n",
        "- a\n```\n# run\n\n- x\n```\n- b\n```\n# run\n\n- x\n```\n",
    ),
    "markers": ("@", "<<<<<<< a\n", ">>>>>>> b\n", "<<<<<<< a\n>>>>>>> b\n"),
    "latin-1": ("- \udce9\n@", "- \udce4\n", "- \udcf6\n", "- \udce4\n- \udcf6\n"),
}


@pytest.mark.parametrize("case", ADDITIONS)
def test_both_additions_are_kept(git, case):
    around, *additions = ADDITIONS[case]
    for newline in ("\n", "\r\n"):
        *versions, expected = (
            around.replace("@", text).replace("\n", newline) for text in ("", *additions)
        )
        assert united(git, *versions) == expected


def test_a_missing_final_newline_is_no_edit(git):
    assert united(git, "- old", "- old\n- a", "- old\n- b") == "- old\n- a\n- b"
    assert united(git, "- old", "- old\r\n- a\r\n", "- old\r\n- b") == "- old\r\n- a\r\n- b\r\n"


@pytest.mark.parametrize(
    "ours",
    ["## Next\n\n- older\n", "## Next\n\n", "## 1.1\n\n- old\n- a\n", "- \0\n"],
    ids=["edit", "deletion", "renamed heading", "binary"],
)
def test_anything_else_stays_a_conflict(git, ours):
    assert united(git, "## Next\n\n- old\n", ours, "## Next\n\n- old\n- b\n") is None


@pytest.mark.parametrize(("hashes", "style"), [("sha1", "merge"), ("sha256", "zdiff3")])
def test_only_the_named_paths_are_settled(tmp_path, hashes, style):
    git = new_repository(tmp_path, f"--object-format={hashes}")
    git("config", "merge.conflictStyle", style)
    odd = 'docs/-NEWS "\udce9\t\n*'
    base = commit(git, {LOG: "- old\n", "code": "old\n"})
    ours, theirs = (
        commit(git, {LOG: f"- old\n- {new}\n", "code": f"old\n{new}\n", odd: f"- {new}\n"}, base)
        for new in "ab"
    )
    merged = merging.merge(git, ours, theirs, union=lambda paths: sorted({*paths} - {"code"}))
    assert (merged.conflicts, merged.united) == (["code"], [LOG, odd])
    assert merged.messages == "CONFLICT (content): Merge conflict in code"
    assert git("show", f"{merged.tree}:{LOG}") == "- old\n- a\n- b"
    assert git("cat-file", "blob", merging.entries(git, merged.tree)[odd].id) == "- a\n- b"
    assert f"<<<<<<< {ours}" in git("show", f"{merged.tree}:code")


def section(title, *entries):
    return f"{title}\n\n" + "".join(f"- {entry}\n" for entry in entries) + "\n" * bool(entries)


NEXT, RELEASE, ADDED = section("## Unreleased"), section("## 1.1"), section("### Added", "x")
WITH_B = NEXT + section("### Added", "x", "b")
ONLY_B = NEXT + section("### Added", "b")
# Each has our version and theirs of NEXT + ADDED, and the result.
MISPLACED = {
    "release below": (NEXT + RELEASE + ADDED, WITH_B, ONLY_B + RELEASE + ADDED),
    "release by renaming": (RELEASE + ADDED, WITH_B, ONLY_B + RELEASE + ADDED),
    "release with a last entry": (
        NEXT + RELEASE + section("### Added", "x", "a"),
        WITH_B,
        ONLY_B + RELEASE + section("### Added", "x", "a"),
    ),
    "release and a new section": (
        NEXT + RELEASE + ADDED,
        NEXT + ADDED + section("### Fixed", "b", "c"),
        NEXT + section("### Fixed", "b", "c") + RELEASE + ADDED,
    ),
    "a reworded entry stays released": (
        NEXT + RELEASE + ADDED,
        NEXT + section("### Added", "y"),
        NEXT + RELEASE + section("### Added", "y"),
    ),
    "one heading in two places": (
        NEXT + section("### Fixed", "a") + ADDED,
        NEXT + ADDED + section("### Fixed", "b"),
        NEXT + section("### Fixed", "a", "b") + ADDED,
    ),
}


@pytest.mark.parametrize("case", MISPLACED)
def test_entries_keep_their_headings_even_where_git_sees_no_conflict(git, case):
    *versions, expected = (f"# Log\n\n{text}{OLD}" for text in (NEXT + ADDED, *MISPLACED[case]))
    base = commit(git, {LOG: versions[0]})
    ours, theirs = (commit(git, {LOG: text}, base) for text in versions[1:])
    merged = merging.merge(git, ours, theirs, union=list)
    assert (merged.conflicts, git("show", f"{merged.tree}:{LOG}") + "\n") == ([], expected)


def test_code_is_not_moved_for_comments_that_look_like_headings(git):
    code, note = "a()\nb()\nc()\n", "# Check\ncheck()\n"
    assert united(git, code, note + code, code + note) == note + code + note


def test_links_modes_and_deleted_files_stay_conflicts(git):
    empty, base = commit(git, {}), commit(git, {LOG: "- old\n"})
    for start, our_mode, their_mode in [(empty, "120000", "120000"), (empty, "100644", "100755")]:
        ours = commit(git, {LOG: "- a\n"}, start, mode=our_mode)
        theirs = commit(git, {LOG: "- b\n"}, start, mode=their_mode)
        assert merging.merge(git, ours, theirs, union=list).conflicts == [LOG]
    ours, theirs = commit(git, {}, base), commit(git, {LOG: "- old\n- b\n"}, base)
    assert merging.merge(git, ours, theirs, union=list).conflicts == [LOG]


def test_a_replay_keeps_both_additions_though_a_commit_rewords_one(git):
    base = commit(git, {LOG: "- old\n"})
    onto, first = (commit(git, {LOG: f"- old\n- {new}\n"}, base) for new in "ab")
    head = commit(git, {LOG: "- old\n- better\n"}, first)
    tip, conflicted = replay(git, base, head, onto, union=list)
    assert conflicted is None
    assert git("show", f"{tip}:{LOG}") == "- old\n- a\n- better"
    assert git("rev-list", "--count", f"{onto}..{tip}") == "2"


@pytest.mark.parametrize("seed", range(20))
def test_ten_merges_give_the_file_that_one_author_would_write(git, seed):
    chance = random.Random(seed)
    title, release, section = chance.choice(
        [("# {}\n", "## {}\n", "### {}\n"), ("{}\n=======\n", "{}\n-------\n", "{}\n~~~~~~~\n")]
    )
    gap = chance.choice(["", "\n"])
    history = chance.choice([[], [release.format("1.0"), section.format("Added"), "- old\n"]])

    def written(sections):
        parts = [title.format("Log"), *([release.format("Unreleased")] if sections else [])]
        parts += [section.format(name) + gap + "".join(texts) for name, texts in sections.items()]
        return "\n".join([*parts, *history])

    merged, everything = written({}), {}
    for member in range(10):
        own = {}
        for name in chance.sample(["Added", "Fixed", "Removed"], chance.randint(1, 3)):
            detail = chance.choice(["", "  Thanks, Ann.\n", "\n  Thanks, Ann.\n", "  - More\n"])
            own[name] = [chance.choice([f"- {name} {member}\n{detail}", "- Update the docs\n"])]
            known = everything.setdefault(name, [])
            known += [entry for entry in own[name] if entry not in known]
        merged = united(git, written({}), merged, written(own))
        assert merged == written(everything)
