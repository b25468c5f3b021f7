"""`loopd mcp`, through the SDK's client."""

import json
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from itertools import product

import pytest
from anyio.from_thread import start_blocking_portal

from loopd.cli.commands.mcp import mcp
from loopd.cli.mcp import pages
from loopd.cli.mcp.permissions import Permissions
from loopd.common.errors import InputError
from loopd.storage.home import Home
from support.project import LOOPD, WAIT_FOR_RELEASE, wait_until

SECRET = "correct-horse-battery"
READERS = {"list_runs", "get_run", "get_diff", "get_logs", "get_report"}
PLAN = """\
## Execution Shape
executionShape: multi_scope

## Execution Queue
### Scope 1: All
- Goal: Make it two.
- Verification: `touch planted`
- Success Condition: It is two.
"""


class Session:
    """The SDK's client, for code that is not asynchronous."""

    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def begin(self, tool, **arguments):
        return self.portal.start_task_soon(partial(self.client.call_tool, tool, arguments))

    def call(self, tool, **arguments):
        result = self.begin(tool, **arguments).result()
        assert not result.is_error, result.content
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    def error(self, tool, **arguments):
        result = self.begin(tool, **arguments).result()
        assert result.is_error, result.content
        return result.content[0].text


@contextmanager
def connected(server):
    from mcp import Client  # slow to load, and every worker collects this file

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as it:
        yield Session(portal, it)


def test_a_client_starts_follows_and_stops_a_run_and_gets_nothing_more(project):
    from mcp import StdioServerParameters

    project.env["MY_TOKEN"] = SECRET
    output = "seq 9000; echo $MY_TOKEN; seq 9000 > app.txt; printf '\\377\\n' >> app.txt"
    project.script(implement=output, gate=WAIT_FOR_RELEASE)
    project.with_database()
    other = project.repo / "vendored"
    project.git("clone", "-q", ".", str(other))

    server = StdioServerParameters(command=LOOPD, args=["mcp"], env=project.env, cwd=project.repo)
    with connected(server) as session:
        tools = session.portal.call(session.client.list_tools).tools
        assert {tool.name for tool in tools if tool.annotations.read_only_hint} == READERS
        assert all(tool.output_schema and tool.description for tool in tools)

        for arguments, message in (
            ({"task": PLAN}, "no tool takes a command"),
            ({"task": " "}, "the task is empty"),
            ({"task": 3}, "valid string"),
            ({"task": "x", "repo": str(other)}, "starts runs only in"),
            ({"task": "x", "repo": f"file://{other}"}, "starts runs only in"),
            ({"task": "x", "base_branch": "--nowhere"}, "git branch --all"),
            ({"task": "x", "budget_usd": 100}, "no argument 'budget_usd'"),
        ):
            assert message in session.error("start_run", **arguments)
        assert session.call("list_runs") == {"runs": []}

        task = f"---\ngate: touch planted\n---\nMake it long, with {SECRET}"
        run = session.call("start_run", task=task, name="job", repo=".")
        assert run["status"] == "running"
        waiting = session.begin("get_run", run="job", wait_seconds=50)
        wait_until((project.control / "waiting").exists)  # the config's gate, not the task's

        first = session.call("get_diff", run="job")
        pieces = [first]
        while pieces[-1]["next_offset"]:
            pieces.append(session.call("get_diff", run="job", offset=pieces[-1]["next_offset"]))
        assert len(pieces) == 3
        whole = "".join(piece["text"] for piece in pieces)
        assert whole == project.loopd("diff", "job", "--json").json["diff"]
        assert "9000\n***\n" in session.call("get_logs", run="job", offset=-100)["text"]
        assert session.call("get_logs", run="job", step=99)["notes"] == ["Step 99 has no output."]
        assert "loopd status" in session.error("get_run", run="nothing")
        assert "12h" in session.error("get_report", since="lately")

        assert session.call("pause_run", run=run["id"])["notes"]
        project.release()
        assert waiting.result().structured_content["status"] == "paused"
        told = session.call("tell_run", run="job", message="Make it three")
        assert (told["status"], told["pending_messages"]) == ("paused", 1)
        assert session.call("get_run", run="job") == project.status()
        assert [run["name"] for run in session.call("get_report")["needs_you"]] == ["job"]
        assert session.call("cancel_run", run="job")["status"] == "cancelled"
        assert "loopd fork" in session.error("tell_run", run="job", message="Go on")
        assert session.call("list_runs", status=["paused"]) == {"runs": []}
    wait_until(lambda: not project.processes())


def test_an_agent_inside_a_run_can_only_read(tmp_path, monkeypatch):
    from loopd.cli.mcp.server import ToolServer

    monkeypatch.setenv("LOOPD_MARK_k3v9x2qa", "step")
    monkeypatch.chdir(tmp_path)
    home = Home(tmp_path / "state")
    with connected(ToolServer(home, Permissions.of_this_process(home, []))) as session:
        assert session.call("list_runs") == {"runs": []}
        for tool in ("start_run", "tell_run", "pause_run", "cancel_run"):
            assert "inside a loopd run" in session.error(tool, run="job")


def test_a_run_is_found_above_an_agent_that_passes_on_no_variables():
    check = "from loopd.workspace import processes; exit(not processes.is_inside_a_run())"
    agent = ["/bin/sh", "-c", 'env -i "$@"; exit', "sh", sys.executable, "-c", check]
    assert subprocess.call(agent, env={"LOOPD_MARK_k3v9x2qa": "step"}) == 0


def test_an_older_sdk_counts_as_a_missing_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "loopd.cli.mcp.server", raising=False)
    monkeypatch.setitem(sys.modules, "mcp.server.mcpserver", None)
    with pytest.raises(InputError, match="the `mcp` extra"):
        mcp.callback(())


def test_pages_are_bounded_and_add_up_to_the_text(monkeypatch):
    monkeypatch.setattr(pages, "PAGE_CHARACTERS", 4)
    for pieces in product(["", "a\n", "bcdefghij", "\nk\nl"], repeat=3):
        whole, read, offset = "".join(pieces), "", 0
        while offset is not None:
            page = pages.page_of(pieces, offset, [])
            assert len(page.text) <= 4 and page.total == len(whole)
            read, offset = read + page.text, page.next_offset
        assert read == whole
        assert pages.page_of(pieces, -3, []).text == whole[-3:]
    with pytest.raises(InputError, match="only 2 characters"):
        pages.page_of(["ab"], 3, [])
