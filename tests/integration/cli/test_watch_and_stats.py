"""`status --watch`, shell completion and `stats`."""

import fcntl
import os
import pty
import signal
import struct
import subprocess
import termios
from dataclasses import fields, replace

import click
import pytest

from loopd.cli.terminal import screen, watch
from loopd.queries.live import LiveView
from support import plans, plugin_example
from support.night import limit_once, wait_for_release
from support.project import WAIT_FOR_RELEASE, answer, approve, reject, wait_until


def test_in_a_pipe_each_change_is_a_plain_line_and_the_runs_end_is_the_end(project):
    project.script(
        implement=f"printf '\\033[31mreading\\n'; {WAIT_FOR_RELEASE}; echo two > app.txt"
    )
    project.run_until_waiting()
    observer = project.fork("status", "job", "--watch")
    wait_until(lambda: "running  implement  scripted: reading" in observer.log.read_text())
    project.release()
    assert observer.wait() == 0
    lines = observer.log.read_text().splitlines()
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
    near, far = pty.openpty()
    fcntl.ioctl(far, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    project.env |= {"TERM": "xterm", "NO_COLOR": "1"}
    process, seen = project.spawn("status", "--watch", stdout=far), b""
    while seen.count(b"\x1b[J") < 2:
        seen += os.read(near, 65536)
    process.send_signal(signal.SIGINT)
    while b"\x1b[?1049l" not in seen:
        seen += os.read(near, 65536)
    assert process.wait() == 0
    frame = seen.decode().split("\x1b[H")[2].partition("\x1b[J")[0].replace("\x1b[K", "")
    assert "\x1b" not in frame
    assert max(map(screen.width, frame.splitlines())) <= 80
    assert "goes on in 2h00m" in frame
    assert "other: 宽宽" in frame
    night.release("wide")
    wait_until(lambda: "done" in night.states().values())


def live_view(**values):
    """A view with None in each field that the test does not name."""
    defaults = {field.name: None for field in fields(LiveView)}
    return LiveView(**defaults | {"name": "n", "since": "2020-01-01T00:00:00+00:00"} | values)


@pytest.mark.parametrize(("columns", "rows"), [(80, 24), (80, 8), (60, 5), (200, 100)])
def test_a_long_list_keeps_to_the_screen_with_the_unfinished_first(columns, rows):
    run = live_view(
        name="n" * 100, phase="security_review", scope=12, scopes=30, round=10,
        scope_title="x", cost_usd=1234.5, reason="stuck", detail="d" * 500,
    )  # fmt: skip
    runs = [
        replace(run, id=f"{n:08}", status="interrupted" if n < 12 else "done") for n in range(40)
    ]
    lines = [click.unstyle(line) for line in watch.frame(runs, None, columns, rows)]
    assert len(lines) < max(rows, 6)
    assert max(map(len, lines)) <= max(columns, 80)
    shown = sum(line.startswith("0000") for line in lines)
    assert shown >= min(12, rows - 5)
    assert shown == 40 or f"and {40 - shown} more" in lines[-1]


def test_a_long_queue_leaves_room_for_the_agents_action():
    run = live_view(id="1", status="queued", reason="no_worker")
    at_work = replace(run, id="0", status="running", actor="coder", action="Edit app.py")
    lines = watch.frame([at_work, *[run] * 50], None, 80, 24)
    assert "coder: Edit app.py" in lines[4]
    assert len(lines) == 23


def test_it_ends_with_the_reader_of_its_pipe(project):
    project.loopd("run", "-t", "x", "-n", "job", "--queue")
    process = project.spawn("status", "--watch", stdout=subprocess.PIPE)
    with process.stdout:
        assert b"queued" in process.stdout.readline()
    assert process.wait(60) == 0


def test_the_shell_completes_commands_runs_and_batches_but_no_name_that_it_would_run(
    project, night
):
    for name in ("fix-login", "fix-logout"):
        night.task(name)
    night.task("odd", name="fix $(touch pwned)")
    runs = night.batch("--queue")

    def offered(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        project.env |= {"_LOOPD_COMPLETE": "bash_complete", **words}
        return sorted(item.removeprefix("plain,") for item in project.loopd().out.split())

    assert offered("loopd sta") == ["stats", "status"]
    for command in ("status", "resume fix-login", "logs", "cancel", "run --after"):
        assert offered(f"loopd {command} fix") == ["fix-login", "fix-logout"]
    odd = runs["fix $(touch pwned)"]["id"]
    assert offered("loopd history ") == sorted(["fix-login", "fix-logout", odd])
    assert offered(f"loopd diff {odd[:6]}") == [odd]
    assert offered("loopd report --batch t") == ["tasks"]
    assert offered("loopd nonsense fix") == []


@pytest.mark.each_database
def test_stats_count_rounds_findings_stops_and_cost_for_each_engine_and_phase(project):
    assert project.loopd("stats", "--json").json == []
    plugin_example.install(project)  # a dollar and 500,000 tokens for each call
    engines = {"default": {"name": "scripted"}, "review": {"name": "acme", "model": "big"}}
    project.configure(engines=engines, max_rounds=2, phases=["implement", "review", "address"])
    project.script(
        address="echo $$ >> app.txt",
        review=[approve(), reject("One"), answer("?"), approve(), reject("Two"), reject("Other")],
    )
    project.run()
    project.run()
    project.run(code=3)

    lines = {line["phase"]: line for line in project.loopd("stats", "--json").json}
    assert lines["review"] == lines["review"] | {
        "engine": "acme", "model": "big", "runs": 3, "calls": 6, "verdicts": 5, "malformed": 1,
        "judged": 3, "approved": 2, "first_round_share": 0.3333, "rounds_to_approval": 1.5,
        "findings": {"fixed": 2, "rebutted": 0, "waived": 0, "open": 1}, "tokens": 3_000_000,
        "cost_usd": 6, "cost_per_verdict": 1.2, "cost_per_fixed_finding": 3,
        "stops": {"round_limit": 1},
    }  # fmt: skip
    coder = ("first_round_share", "rounds_to_approval", "cost_usd", "unpriced_calls")
    assert [lines["implement"][key] for key in coder] == [0.3333, 1.5, None, 3]
    assert [lines["address"][key] for key in coder] == [0.5, 1, None, 2]
    told = project.loopd("stats").out
    assert "acme/big\n  review" in told
    assert max(map(len, told.splitlines())) <= 80
    assert project.loopd("stats", "--repo", project.root, "--json").json == []


def test_stats_count_a_coder_as_approved_only_once_all_reviewers_agree(project):
    project.configure(phases=["implement", "review", "security", "address"])
    project.script(
        address="echo $$ >> app.txt",
        review=[approve(), reject("One"), approve()],
        security=[reject("Other"), approve()],
    )
    project.run()
    lines = {line["phase"]: line for line in project.loopd("stats", "--json").json}
    phases = ("implement", "address", "review", "security")
    assert [lines[phase]["rounds_to_approval"] for phase in phases] == [3, 2, 1, 2]


def test_stats_judge_each_scope_and_the_plan_apart(project):
    project.configure(phases=["implement", "review", "address"])
    project.script(
        plan=answer(plans.queue(None, None)),
        plan_review=[plans.findings("Too vague."), approve()],
        implement=plans.WRITE_SCOPE,
    )
    project.run("--plan")
    lines = {line["phase"]: line for line in project.loopd("stats", "--json").json}
    figures = {phase: (line["judged"], line["rounds_to_approval"]) for phase, line in lines.items()}
    assert (figures["plan"], figures["plan_review"], figures["implement"]) == (
        (1, 2),
        (1, 2),
        (2, 1),
    )
