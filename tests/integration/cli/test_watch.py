"""`status --watch`."""

import fcntl
import os
import pty
import signal
import struct
import subprocess
import termios
from dataclasses import fields, replace

import pytest
from rich.cells import cell_len

from loopd.cli.terminal import watch_screen
from loopd.queries.live import LiveView
from loopd.queries.run_view import PullView
from support.night import limit_once, wait_for_release
from support.project import WAIT_FOR_RELEASE, wait_until


def test_in_a_pipe_each_change_is_a_plain_line_until_the_run_ends(project):
    project.script(
        implement=f"printf '\\033[31mreading\\n'; {WAIT_FOR_RELEASE}; echo two > app.txt"
    )
    project.run_until_waiting()
    watcher = project.fork("status", "job", "--watch")
    wait_until(lambda: "running  implement  scripted: reading" in watcher.log.read_text())
    project.release()
    assert watcher.wait() == 0
    lines = watcher.log.read_text().splitlines()
    assert lines[-1].endswith("job  done")
    assert len({line[8:] for line in lines}) == len(lines)
    assert "\x1b" not in "".join(lines)
    project.started[0].wait()
    assert "no JSON" in project.loopd("status", "--watch", "--json", code=2).err


def test_on_a_terminal_it_fits_80_columns_counts_down_and_leaves_the_screen_as_it_was(
    project, night
):
    night.task("limited", limit_once("limited", "2030-03-05T00:00:30Z"))
    night.batch("--no-wait", code=3)
    night.task(
        "limited", f"echo {'宽' * 200}", wait_for_release("wide"), name="长" * 60, engine="other"
    )
    project.configure(adapters={"other": {"command": [str(project.agent_script), "other"]}})
    night.batch("--queue")
    project.daemons.append(night.daemon())
    night.wait_until_in("wide")
    terminal, device = pty.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    project.env |= {"TERM": "xterm", "NO_COLOR": "1"}
    process, seen = project.spawn("status", "--watch", stdout=device), b""
    while seen.count(b"\x1b[H") < 4:
        seen += os.read(terminal, 65536)
    process.send_signal(signal.SIGINT)
    while b"\x1b[?1049l" not in seen:
        seen += os.read(terminal, 65536)
    assert process.wait() == 0
    frame = seen.decode().split("\x1b[H")[3]
    assert "\x1b" not in frame
    assert max(map(cell_len, frame.splitlines())) <= 80
    assert "continues in 2h00m" in frame
    assert "other: 宽宽" in frame
    night.release("wide")
    wait_until(lambda: "done" in night.states().values())


def live_view(**values):
    """Return a view with None in each field that the test does not name."""
    defaults = {field.name: None for field in fields(LiveView)} | {"unpriced_calls": 0}
    return LiveView(**defaults | {"name": "n", "since": "2020-01-01T00:00:00+00:00"} | values)


@pytest.mark.parametrize(("columns", "rows"), [(80, 24), (80, 8), (60, 5), (200, 100)])
def test_a_long_list_fits_the_screen_with_unfinished_runs_first(columns, rows):
    run = live_view(
        name="n" * 100, phase="security_review", scope=12, scopes=30, round=10,
        scope_title="x", cost_usd=1234.5, reason="stuck", detail="d" * 500,
    )  # fmt: skip
    runs = [
        replace(run, id=f"{n:08}", status="interrupted" if n < 12 else "done") for n in range(40)
    ]
    lines = [line.plain for line in watch_screen.frame(runs, None, columns, rows)]
    assert len(lines) < max(rows, 6)
    assert max(map(len, lines)) <= columns
    shown = sum(line.startswith("0000") for line in lines)
    assert shown >= min(12, rows - 5)
    assert shown == 40 or f"and {40 - shown} more" in lines[-1]


def test_a_long_queue_leaves_room_for_the_agents_action():
    run = live_view(id="1", status="queued", reason="no_worker")
    running = replace(run, id="0", status="running", actor="coder", action="Edit app.py")
    lines = watch_screen.frame([running, *[run] * 50], None, 80, 24)
    assert "coder: Edit app.py" in lines[4].plain
    assert len(lines) == 23


def test_a_done_run_shows_its_pull_request():
    pull = PullView("open", "failed", "approved")
    run = live_view(id="1", status="done", pr=pull, pr_note="`lint` also fails on main.")
    note = watch_screen.frame([run], None, 100, 24)[-1].plain.strip()
    assert note == "pull request open, checks failed, approved. `lint` also fails on main."


def test_it_exits_when_its_pipe_is_closed(project):
    project.loopd("run", "-t", "x", "-n", "job", "--queue")
    process = project.spawn("status", "--watch", stdout=subprocess.PIPE)
    with process.stdout:
        assert b"queued" in process.stdout.readline()
    assert process.wait(60) == 0
