"""Tables and live views on a terminal, and their plain forms in a pipe."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from contextlib import suppress

import pytest
from rich.cells import cell_len

from support.project import WAIT_FOR_RELEASE, approve, wait_until

MARKUP = "[red]x[/] :smile:"
ERASE_LINE = "\x1b[2K"
WARN_WHILE_WATCHING = """
from loopd.cli.terminal import screen, watch_screen

with watch_screen.WatchScreen() as view:
    screen.warn("late news")
    view.show([], None)
"""


class Terminal:
    """Runs loopd with its stdout on a pseudo-terminal of 80 columns."""

    def __init__(self, project, *args, program=("-m", "loopd.cli"), **env):
        self._reader, device = pty.openpty()
        fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        self.process = subprocess.Popen(
            [sys.executable, *program, *args],
            env=project.env | {"TERM": "xterm", "NO_COLOR": ""} | env,
            cwd=project.repo,
            stdin=subprocess.DEVNULL,
            stdout=device,
            stderr=device,
        )
        project.started.append(self.process)
        os.close(device)
        self._output = b""

    def read_until(self, text):
        while text.encode() not in self._output:
            self._output += os.read(self._reader, 65536)

    def read_to_end(self):
        with suppress(OSError):  # Linux reports the end of a terminal's output as EIO
            while chunk := os.read(self._reader, 65536):
                self._output += chunk
        self.close()
        assert self.process.wait() == 0
        return self._output.decode()

    def close(self):
        os.close(self._reader)


def without_styles(text):
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def queue_runs(project, *names):
    for number, name in enumerate(names):
        project.loopd("run", "-t", "x", "-n", name, "-b", f"branch-{number}", "--queue")


def status_columns(output):
    """Return the columns at which the STATUS cells start."""
    rows = [line for line in output.splitlines() if re.match(r"ID |\w{8}  ", line)]
    return {cell_len(re.split("STATUS|queued", row)[0]) for row in rows}


def test_a_table_fits_the_terminal_aligns_wide_characters_and_parses_no_markup(project):
    queue_runs(project, "长" * 60, MARKUP)
    output = Terminal(project, "status").read_to_end()
    assert "\x1b[1m" in output
    table = without_styles(output[output.index("ID ") :])
    assert MARKUP in table
    assert "长…" in table or "长 …" in table
    assert max(map(cell_len, table.splitlines())) <= 80
    assert len(status_columns(table)) == 1


def test_a_table_in_a_pipe_has_each_row_whole_on_one_line(project):
    queue_runs(project, "长" * 60, MARKUP)
    project.env["COLUMNS"] = "40"
    output = project.loopd("status").out
    assert re.search(rf"^\w{{8}}  {'长' * 60}  queued .* ago$", output, re.MULTILINE)
    assert "no_worker: no daemon is alive to take it\n" in output
    assert len(status_columns(output)) == 1


@pytest.mark.parametrize("env", [{"NO_COLOR": "1"}, {"TERM": "dumb"}])
def test_a_table_has_no_escape_sequence_when_the_user_wants_none(project, env):
    queue_runs(project, "job")
    assert "\x1b" not in Terminal(project, "status", **env).read_to_end()


@pytest.mark.parametrize("args", [["--json"], [], ["job"], ["job", "--watch"]])
def test_status_in_a_pipe_does_not_import_rich(project, args):
    project.run()
    command = [sys.executable, "-X", "importtime", "-m", "loopd.cli", "status", *args]
    result = subprocess.run(command, env=project.env, capture_output=True, text=True, check=True)
    assert "sqlite3" in result.stderr
    assert not re.search(r"\brich\b", result.stderr)


def test_status_as_json_on_a_terminal_does_not_import_rich(project):
    queue_runs(project, "job")
    output = Terminal(project, "status", "--json", PYTHONPROFILEIMPORTTIME="1").read_to_end()
    assert "sqlite3" in output
    assert not re.search(r"\brich\b", output)


def test_the_status_line_is_plain_text_and_is_erased_before_any_log_line(project):
    project.script(implement=f"echo '{MARKUP}'; {WAIT_FOR_RELEASE}; echo two > app.txt")
    terminal = Terminal(project, "run", "-t", "x", "-y", LOOPD_LOG="debug")
    terminal.read_until(f"· {MARKUP}")
    project.release()
    output = without_styles(terminal.read_to_end())
    after_status_lines = re.findall(r"implement · \d+s[^\n]*\n(.{5})", output)
    assert set(after_status_lines) == {f"\r{ERASE_LINE}"}
    assert "workspace.git: git commit" in output
    assert "\x1b[?25l" not in output  # a hidden cursor would stay hidden after a kill


def test_a_batch_names_the_side_steps_in_the_status_line_of_a_run(project):
    project.configure(parallel_checks=None)
    project.script(review=f"{WAIT_FOR_RELEASE}; {approve()}")
    project.write({"tasks/job.md": "Make it two"}, project.root)
    terminal = Terminal(project, "batch", project.root / "tasks", "--repo", project.repo)
    terminal.read_until("beside it: clean_check")
    project.release()
    assert re.search(r"job · review, round 1 · \d+s · beside it", terminal.read_to_end())


def test_a_closed_terminal_does_not_end_the_run(project):
    project.script(implement=f"echo early; {WAIT_FOR_RELEASE}; echo late; echo two > app.txt")
    terminal = Terminal(project, "run", "-t", "x", "-n", "job", "-y")
    terminal.read_until("· early")
    terminal.close()
    project.release()
    wait_until(lambda: terminal.process.poll() is not None)
    assert (terminal.process.returncode, project.status()["status"]) == (0, "done")


def test_watch_prints_a_warning_only_after_it_leaves_the_alternate_screen(project):
    output = Terminal(project, program=("-c", WARN_WHILE_WATCHING)).read_to_end()
    during, _, after = output.partition("\x1b[?1049l")
    assert "No runs yet" in during
    assert "late news" not in during
    assert "late news" in after
