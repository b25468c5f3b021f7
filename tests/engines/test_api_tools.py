"""The API agent's tools, called as a model would call them."""

import itertools
import json
import os
import time
import tracemalloc
from types import SimpleNamespace

import pytest

from loopd.providers.api.clipping import MAX_BYTES
from loopd.providers.api.entries import ToolCall
from loopd.providers.api.tools import Toolbox, searching, shell
from loopd.runner.prompts.exchange import DELTA, DIFF
from support.harnesses.api import environment
from support.project import wait_until

PRIVATE = "the-private-words"


class ToolCaller:
    def __init__(self, project):
        self.cwd, self.exchange = project.repo, project.root / "exchange"
        self.exchange.mkdir()
        self.base, self.role = project.git("rev-parse", "HEAD"), "coder"

    def toolbox(self):
        return Toolbox(self.role, self.cwd, self.exchange, self.base)

    def result(self, name, **arguments):
        return self.toolbox().use(ToolCall(id="1", name=name, arguments=json.dumps(arguments)))

    def __call__(self, name, **arguments):
        result = self.result(name, **arguments)
        assert not result.failed, result.text
        return result.text

    def error(self, name, **arguments):
        result = self.result(name, **arguments)
        assert result.failed, result.text
        return result.text


@pytest.fixture
def use(project):
    with environment(project.env):
        yield ToolCaller(project)


def test_a_reviewer_has_no_tool_that_writes_or_runs(use):
    reading = ["read_file", "list_dir", "grep", "git_diff"]
    writing = ["write_file", "edit_file", "run"]
    assert [spec["name"] for spec in use.toolbox().specs()] == reading + writing
    use.role = "reviewer"
    assert [spec["name"] for spec in use.toolbox().specs()] == reading
    assert "no tool" in use.error("write_file", path="app.txt", content="x")
    assert "no tool" in use.error("edit_file", path="app.txt", old="one", new="x")
    assert "no tool" in use.error("run", command="echo x > app.txt")
    assert (use.cwd / "app.txt").read_text() == "one\n"


def test_no_path_leaves_the_folders_or_enters_git(use, project):
    outside = project.root / "repo-beside"
    project.write({"secret": PRIVATE}, outside)
    project.write({"module/.git": f"gitdir: {PRIVATE}", ".git/note": PRIVATE})
    links = {"file": outside / "secret", "folder": outside, "dangling": outside / "new"}
    for name, target in (links | {"loop": "loop", "inner": ".git"}).items():
        (use.cwd / name).symlink_to(target)
    paths = [
        *("../repo-beside/secret", str(outside / "secret"), "..", "new/../../repo-beside/new"),
        *("file", "folder", "folder/secret", "folder/new", "dangling", "loop/../file"),
        *(".git", ".git/note", ".git/hooks/new", ".GIT/note", "module/.git", "inner/note"),
    ]
    tools = {
        "read_file": {},
        "list_dir": {},
        "git_diff": {},
        "grep": {"pattern": "."},
        "write_file": {"content": "x"},
        "edit_file": {"old": "private", "new": "x"},
    }
    for path in paths:
        for name, arguments in tools.items():
            refusal = use.error(name, path=path, **arguments)
            assert "leads outside" in refusal or "part of .git" in refusal, (name, refusal)
    assert use("grep", pattern="private") == "No line matches."
    assert ".git" not in use("list_dir")
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"secret": PRIVATE}


def test_links_that_stay_inside_and_the_exchange_are_usable(use):
    (use.cwd / "alias").symlink_to("app.txt")
    use("edit_file", path="alias", old="one", new="two")
    use("write_file", path=str(use.exchange / "question.md"), content="Which?")
    use("write_file", path=".github/new.yml", content="")
    assert use("read_file", path="app.txt") == "1\ttwo"
    assert use("grep", pattern="Which", path=str(use.exchange)).endswith("question.md:1:Which?\n")
    assert use("list_dir").split() == [".github/", "README.md", "alias@", "app.txt", "loopd.toml"]


def test_writing_does_not_reach_through_a_hard_link(use, project):
    (project.root / "cached").write_text(PRIVATE)
    (use.cwd / "linked").hardlink_to(project.root / "cached")
    use("write_file", path="linked", content="x")
    assert (project.root / "cached").read_text() == PRIVATE


def test_bad_calls_are_errors_that_say_what_is_wrong(use):
    os.mkfifo(use.cwd / "pipe")
    (use.cwd / "image").write_bytes(b"one\0")
    assert "not a regular file" in use.error("read_file", path="pipe")
    assert "not a regular file" in use.error("write_file", path=".", content="")
    assert "binary" in use.error("read_file", path="image")
    assert "does not exist" in use.error("read_file", path="absent")
    assert "null" in use.error("read_file", path="a\0b")
    assert "path: Field required" in use.error("read_file", file="app.txt")
    assert "not a regular expression" in use.error("grep", pattern="(")
    assert use("grep", pattern="^one", path=None) == "app.txt:1:one\n"


def test_a_long_file_comes_in_pages_that_leave_nothing_out(use):
    lines = [f"line {number} " + "é" * 40 for number in range(1, 1001)]
    (use.cwd / "long").write_text("\n".join(lines))
    seen = []
    while len(seen) < len(lines):
        page = use("read_file", path="long", offset=len(seen) + 1)
        assert len(page.encode()) < MAX_BYTES + 100
        seen += [line.partition("\t")[2] for line in page.splitlines() if "\t" in line]
        assert (f"offset={len(seen) + 1}" in page) == (len(seen) < len(lines))
    assert seen == lines


def test_huge_output_keeps_its_head_and_tail_in_constant_memory(use):
    tracemalloc.start()
    log = use("run", command="(printf HEAD; head -c 30000000 /dev/zero | tr '\\0' x) | tee big; "
              "echo TAIL | tee -a big; exit 3")  # fmt: skip
    texts = [log, use("read_file", path="big")]
    assert "TAIL" in use("grep", pattern="TAIL", path="big")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert log.endswith("[exit code 3]")
    for text in texts:
        assert "HEAD" in text and "TAIL" in text and "left out" in text
        assert len(text) < MAX_BYTES + 100
    assert peak < 15_000_000


def test_grep_keeps_to_its_glob_and_gives_up_on_a_runaway_pattern(use, project, monkeypatch):
    project.write(dict.fromkeys(["a.py", "src/b.py", "src/c.txt", "node_modules/d.py"], "a" * 60))
    for glob, names in {"**/*.py": "a.py src/b.py", "src/**/*.py": "src/b.py"}.items():
        found = use("grep", pattern="aaa", glob=glob).splitlines()
        assert [line.partition(":")[0] for line in found] == names.split()
    monkeypatch.setattr(searching, "CPU_SECONDS", 0.05)
    assert "takes too long" in use.error("grep", pattern="(a+)+b")


def test_an_edit_keeps_line_endings_the_mode_and_bytes_that_it_does_not_touch(use):
    path = use.cwd / "mixed"
    path.write_bytes(b"\xef\xbb\xbfa\r\nb\r\ncaf\xe9\nd\ne")
    path.chmod(0o755)
    use("edit_file", path="mixed", old="a\nb", new="A\n\\1\nB")
    use("edit_file", path="mixed", old="d", new="D\nD")
    assert path.read_bytes() == b"\xef\xbb\xbfA\r\n\\1\r\nB\r\ncaf\xe9\nD\nD\ne"
    assert path.stat().st_mode & 0o777 == 0o755
    assert "2 times" in use.error("edit_file", path="mixed", old="D", new="x")
    assert "is not in" in use.error("edit_file", path="mixed", old="absent", new="x")
    use("edit_file", path="mixed", old="D", new="x", replace_all=True)
    assert path.read_bytes().endswith(b"\nx\nx\ne")


def test_a_coders_diff_has_commits_edits_and_new_files_and_stages_nothing(use, project):
    project.commit({"README.md": "committed\n", ".gitignore": "ignored\n"})
    project.write({"app.txt": "edited\n", "a folder/new file": "fresh\n", "ignored": PRIVATE})
    before, diff = project.git("status", "--porcelain"), use("git_diff")
    assert all(line in diff for line in ("+committed", "+edited", "+fresh"))
    assert PRIVATE not in diff
    part = use("git_diff", path="a folder")
    assert "+fresh" in part and "+edited" not in part
    assert project.git("status", "--porcelain") == before


def test_a_reviewers_diff_is_the_one_that_loopd_saved(use, project):
    use.role = "reviewer"
    project.write({DIFF: "+whole\n+change\n", DELTA: "+latest\n"}, use.exchange)
    assert use("git_diff", offset=2) == "2\t+change"
    assert use("git_diff", since_last_review=True) == "1\t+latest"


def test_a_command_that_overruns_is_killed_with_its_children(use, project, monkeypatch):
    seconds = itertools.count(1)

    def monotonic():
        """Stand still until the command has started, however busy the machine is."""
        return next(seconds) if (use.cwd / "begun").exists() else 0

    monkeypatch.setattr(shell, "time", SimpleNamespace(monotonic=monotonic, sleep=time.sleep))
    output = use("run", command="echo begun; sleep 300 & touch begun; sleep 300", timeout=0.5)
    assert output == "begun\n\n[killed after 0.5 seconds]"
    wait_until(lambda: not project.processes())


def test_a_background_child_neither_blocks_the_call_nor_is_killed(use):
    child = "until [ -e go ]; do sleep 0.02; done; seq 100000 && touch survived"
    assert use("run", command=f"({child}) & echo started", timeout=20).endswith("[exit code 0]")
    (use.cwd / "go").touch()
    wait_until((use.cwd / "survived").exists)
