"""The lines, gaps, colours and marks that the diff viewer makes of real git objects."""

import html
import os
import re
import subprocess
from random import Random

import pytest

from loopd.cli.ui.diff import files, model, patch, syntax, text, words
from loopd.cli.ui.diff.model import Annotation, DiffRange, Subject
from loopd.cli.ui.diff.patch import Gap, LineSelection, PatchBuilder
from loopd.common.redaction import Secrets
from loopd.queries.changes import Changes
from loopd.workspace.git import Git


class Trees:
    def __init__(self, root):
        self.root = root
        self.git = Git(root, {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"})
        self.git("init", "-q")
        self.changes = Changes(root, self.git, Secrets({"MY_TOKEN": "very-secret-token"}))

    def write(self, contents):
        for name, content in contents.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if content is not None:
                path.write_bytes(os.fsencode(content))
        subprocess.run(["git", "add", "-Af"], cwd=self.root, env=self.git.env, check=True)
        return self.git("write-tree")

    def cards(self, old, new, annotations=()):
        subject = Subject(self.changes, DiffRange(old, new), annotations)
        return {card.change.path: card for card in files.cards(subject, old)}

    def builder(self, before, after, name="a.py", annotations=()):
        (file,) = self.changes.files(self.write({name: before}), self.write({name: after}))
        return PatchBuilder(self.changes, file, annotations)


@pytest.fixture
def trees(tmp_path):
    return Trees(tmp_path)


def lines_of(built):
    return [line for part in built.parts if not isinstance(part, Gap) for line in part]


def words_of(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def numbered(count, word="line"):
    return "".join(f"{word} {number}\n" for number in range(1, count + 1))


def test_opening_every_gap_gives_both_versions_once_with_gits_counts(trees, monkeypatch):
    monkeypatch.setattr(patch, "PAGE_ROWS", 7)
    random, choices = Random(1), ["", "a", "b", "-- c", "++ d", "@@ -1 +1 @@", "\\ e", " f"]
    before, after = {}, {}
    for name in map(str, range(40)):
        old = random.choices(choices, k=random.choice([0, 1, 5, 60]))
        new = list(old)
        for _ in range(random.randint(1, 4)):
            at = random.randint(0, len(new))
            new[at : at + random.randint(0, 9)] = random.choices(choices, k=random.randint(0, 9))
        before[name], after[name] = ("\n".join(x) + random.choice(["", "\n"]) for x in (old, new))

    def opened(builder, selection):
        for part in builder.build(selection).parts:
            if isinstance(part, Gap):
                asked = range(0) if part.changed else part.rows
                yield from opened(builder, LineSelection(part.rows, asked))
            else:
                yield from part

    for file in trees.changes.files(trees.write(before), trees.write(after)):
        lines = list(opened(PatchBuilder(trees.changes, file, ()), LineSelection()))
        for side, version in (("old", before), ("new", after)):
            shown = [(getattr(x, side), words_of(x.code)) for x in lines if getattr(x, side)]
            assert shown == list(enumerate(version[file.path].splitlines(), start=1))
        kinds = [line.kind for line in lines]
        assert (kinds.count("added"), kinds.count("removed")) == (file.added, file.removed)


def test_a_huge_file_comes_in_pages_and_a_line_with_a_note_is_always_shown(trees):
    notes = [
        Annotation("a.txt", "new", 2900, "beyond the page"),
        Annotation("a.txt", "old", 50, "outside the hunks"),
        Annotation("a.txt", "new", 9999, "past the end"),
        Annotation("a.txt", "new", None, "on the file"),
    ]
    builder = trees.builder(numbered(100), numbered(3000), "a.txt", notes)
    built = builder.build(LineSelection())
    lines = lines_of(built)
    assert len(lines) == patch.PAGE_ROWS + 2 * 7
    placed = {line.new: line.notes for line in lines if line.notes}
    assert placed == {50: ["outside the hunks"], 2900: ["beyond the page"]}
    assert built.notes == ["past the end", "on the file"]
    left = sum(part.changed for part in built.parts if isinstance(part, Gap))
    assert left + sum(line.kind == "added" for line in lines) == 2900
    assert 20 in [line.old for line in lines_of(builder.build(LineSelection(line=("old", 20))))]
    assert builder.build(LineSelection(range(9000, 9999), range(5, 1))).parts == []

    wide = trees.builder("", numbered(900, "x" * 1000), "wide.txt").build(LineSelection())
    assert 150 < len(lines_of(wide)) < 200


def test_colours_are_right_in_a_hunk_that_starts_inside_a_string(trees):
    code = 'def f():\n    """\n' + "    if prose\n" * 20 + '    for {}\n    """\n    return 1\n'
    built = trees.builder(code.format("one"), code.format("two")).build(LineSelection())
    assert built.parts[0].heading == "def f():"
    lines = [line.code for line in lines_of(built)]
    assert lines[0] == '<span class="s">    if prose</span>'
    assert lines[4] == '<span class="s">    for </span><span class="s word">two</span>'
    assert '<span class="k">return</span>' in lines[-1]


def test_a_lexer_that_hangs_costs_only_the_colours_of_its_file(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "from pygments.lexers import IniLexer\n"
        "IniLexer.tokens = {'root': [('(a+)+b', None)]}\n"  # exponential
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    lexer = syntax.Lexer()
    try:
        assert lexer.spans("x.ini", "a" * 100) == []
        assert lexer.spans("tool", "#!/usr/bin/env python3\npass\n")[1] == [(0, 4, "k")]
    finally:
        lexer.close()


def test_changed_words_are_marked_only_in_lines_that_are_alike():
    removed = ["total = price * count", "something else entirely"]
    added = ["# A new comment", "total = net price * amount", "return None"]
    old, new = words.changed(removed, added)
    assert [removed[0][start:end] for start, end, _ in old[0]] == ["count"]
    assert [added[1][start:end].strip() for start, end, _ in new[1]] == ["net", "amount"]
    assert old[1] == new[0] == new[2] == []
    # Where words repeat so often that comparing them would be slow, all between the ends is marked.
    repeated = words.changed(["(" + "+-" * 99 + ")"], ["(-" + "++--" * 49 + "+)"])
    assert repeated == ([[(1, 199, "word")]], [[(1, 199, "word")]])


def test_endings_encodings_invisible_characters_and_secrets(trees):
    after = "same\r\ncaf\udce9 \u202e\u200b\rx\nkey = 'very-secret\x1b[0m-token'\n<b>"
    built = trees.builder("same\n", after).build(LineSelection())
    assert [(words_of(line.code), line.ending) for line in lines_of(built)] == [
        ("same", ""),
        ("same", "CRLF"),
        ("caf<0xE9> <U+202E><U+200B><U+000D>x", ""),
        ("key = '***'", ""),
        ("<b>", "No newline at the end"),
    ]
    assert "not UTF-8" in built.remarks[0]
    windows = trees.builder("a\r\n", "b\r\n").build(LineSelection())
    assert windows.remarks == ["Its lines end in CRLF."]
    assert not any(line.ending for line in lines_of(windows))
    assert words_of(text.html("x" * 2005, [(1990, 2005, "s")])).endswith("x [… 5 more]")


def test_each_kind_of_change_is_named(trees):
    odd = '-a "b"\t*\n\udcff.txt'
    before = {"moved": numbered(9), "tool": "x\n", "gone": "y\n", "becomes": "z\n"}
    old = trees.write(before)
    (trees.root / "tool").chmod(0o755)
    (trees.root / "becomes").unlink()
    for name in ("link", "becomes"):
        (trees.root / name).symlink_to("tool")
    after = {"moved": None, "to/here": numbered(10), "gone": None, "empty": "", "a.png": "\0\1"}
    trees.write(after | {odd: "very-secret-token\n", "very-secret-token.txt": "w\n"})
    trees.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor")
    new = trees.git("write-tree")
    cards = trees.cards(old, new, [Annotation("moved", "old", 1, "by its old name")])
    assert {card.name: card.labels for card in cards.values()} == {
        '-a "b"\t*<U+000A><0xFF>.txt': ["added"],
        "***.txt": ["added"],
        "a.png": ["added", "binary"],
        "becomes": ["file → symbolic link"],
        "empty": ["added", "empty"],
        "gone": ["deleted"],
        "link": ["added", "symbolic link"],
        "to/here": ["renamed"],
        "tool": ["made executable"],
        "vendor": ["added", "submodule"],
    }
    assert len(cards["to/here"].annotations) == 1
    assert model.path_of(cards[odd].data_path) == odd
    shown = {
        path: lines_of(PatchBuilder(trees.changes, cards[path].change, ()).build(LineSelection()))
        for path in ("link", "vendor")
    }
    assert [(line.code, line.ending) for line in shown["link"]] == [("tool", "")]
    assert shown["vendor"][0].code == f"Subproject commit {'1' * 40}"
    assert trees.changes.code(new, odd, 1, 5) == ["***"]
    assert trees.changes.code(new, "to/here", 9, 99) == ["line 9", "line 10"]
    for path in ("to", "to/", "vendor", "gone", "../x", "*", ""):
        assert trees.changes.code(new, path, 1, 5) == []


def test_only_the_bases_attributes_fold_a_file_and_none_hides_it(trees):
    rules = "api/** linguist-generated\nread.lock -linguist-generated\n"
    old = trees.write(
        {".gitattributes": rules, "api/.gitattributes": "own.* linguist-generated=false"}
    )
    # It is checked out, too.
    hiding = {".gitattributes": "* -diff linguist-generated\n", "evil.py": "evil()\n"}
    names = ("api/v1/client.py", "api/own.py", "uv.lock", "read.lock")
    others = {"bundle.js": "x;" * 900, "long.txt": numbered(501), "noted.txt": numbered(502)}
    new = trees.write(hiding | dict.fromkeys(names, "x\n") | others)
    cards = trees.cards(old, new, [Annotation("noted.txt", "new", 1, "look")])
    folded = {path for path, card in cards.items() if card.is_folded}
    assert folded == {"api/v1/client.py", "uv.lock", "bundle.js", "long.txt"}
    assert cards["evil.py"].change.added == 1
    built = PatchBuilder(trees.changes, cards[".gitattributes"].change, ()).build(LineSelection())
    assert len(lines_of(built)) == 3
