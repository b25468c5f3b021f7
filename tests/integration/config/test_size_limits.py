"""The size limits in the manual. An input at a limit is read, and one beyond it is refused."""

import os

import pytest

from loopd import api
from loopd.common.errors import InputError
from loopd.scheduler.batches import model, parse
from loopd.statemachine import verdict
from loopd.statemachine.plans import parser
from loopd.workspace import textfile
from support.generated_docs import DOCS
from support.plans import queue


def sparse_file(path, size):
    """Create a file of that size which takes no room on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.truncate(path, size)
    return path


def test_the_manual_has_the_figures():
    table = (DOCS / "reference/configuration.md").read_text().partition("## Limits")[2]
    for row in (
        f"batch file | {textfile.MAX_BYTES >> 20} MiB",
        f"plan | {parser.MAX_BYTES >> 20} MiB and {parser.MAX_SCOPES} scopes",
        f"batch | {model.MAX_TASKS:,} tasks, and {model.MAX_BYTES >> 20} MiB",
        f"verdict | {verdict.MAX_BYTES >> 20} MiB",
    ):
        assert row in table


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("task.md", "run -f task.md"),
        ("loopd.toml", "run -t Go"),
        (".loop/prompts/review.md", "run -t Go"),
        ("night.toml", "batch night.toml"),
    ],
)
def test_a_huge_file_is_refused(project, name, command):
    sparse_file(project.repo / name, 1 << 30)
    assert f"{name} is larger than 16 MiB" in project.loopd(*command.split(), code=2).err


def test_a_huge_task_from_a_program_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPD_HOME", str(tmp_path / "home"))
    with pytest.raises(InputError, match="the task is larger than 16 MiB"):
        api.start("x" * (textfile.MAX_BYTES + 1), repo=tmp_path)


def test_a_file_at_the_limit_is_read():
    assert textfile.decode(b"x" * textfile.MAX_BYTES, "it")


def test_a_plan_beyond_its_limits_starts_no_agent(project):
    for text, message in (queue(*"a" * 201), "200 scopes"), (queue("a" * 2**20), "1 MiB"):
        assert message in project.loopd("run", "-f", "-", stdin=text.encode(), code=2).err
    assert not project.calls()


def test_a_verdict_at_its_limit_and_beyond():
    text = '{"verdict": "APPROVED"}'.ljust(verdict.MAX_BYTES)
    assert verdict.parse_verdict(text).approved
    with pytest.raises(verdict.MalformedVerdict, match="longer than"):
        verdict.parse_verdict(f"{text} ")


def batch_of(folder, tasks, size):
    """Return the same batch as a folder and as a batch file."""
    names = [sparse_file(folder / f"tasks/{number}.md", size).name for number in range(tasks)]
    tables = (f'[[task]]\ntask_file = "tasks/{name}"\n' for name in names)
    (folder / "night.toml").write_text("".join(tables))
    return folder / "tasks", folder / "night.toml"


def test_a_batch_at_its_number_of_tasks_and_beyond(tmp_path):
    for path in batch_of(tmp_path, 1000, 0):
        assert len(parse.read(path).tasks) == 1000
    for path in batch_of(tmp_path, 1001, 0):
        with pytest.raises(InputError, match="1,001 tasks"):
            parse.read(path)


def test_a_batch_of_too_many_bytes_is_refused(tmp_path):
    for path in batch_of(tmp_path, 17, textfile.MAX_BYTES):
        with pytest.raises(InputError, match="256 MiB together"):
            parse.read(path)
