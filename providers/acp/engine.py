"""The engine for any agent with the protocol. It starts the client, which alone loads the SDK."""

import importlib.util
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from loopd.providers import agent_files, jsonlines, prices, programs
from loopd.providers.acp import job, results, usage
from loopd.providers.engine import (
    Adapter,
    Call,
    Command,
    Engine,
    Outcome,
    Role,
    Transcript,
    answer_in_last_message,
)
from loopd.providers.jsonlines import text
from loopd.providers.report import PrintedReport

_CLIENT = [sys.executable, "-I", "-m", "loopd.providers.acp"]
_PLACEHOLDER = re.compile(r"\{(cwd|run_dir|model|effort)\}")
_PREFIXES = {"tool": "", "tool_error": "  error: ", "denied": "  refused: "}


class AcpClientProgram(Engine):
    """The client, for a sandbox that has to find it as it finds any engine's program."""

    executable = sys.executable

    def command(self, call: Call) -> Command:
        return Command(_CLIENT)

    def outcome(self, transcript: Transcript) -> Outcome:
        raise NotImplementedError

    def version(self) -> list[str]:
        return programs.sdk_version("agent-client-protocol", "loopd.providers.acp")

    def minimum_version(self) -> str:
        return "1.2.0"  # as in pyproject.toml

    def installation(self) -> list[Path]:
        return programs.own_installation()


class AcpEngine(Engine):
    """A subclass has what is particular to one agent."""

    reports = "tokens"
    arguments: ClassVar[tuple[str, ...]] = ()
    """What makes `executable` speak the protocol."""
    selects_effort: ClassVar[bool] = True
    """Whether the session selects the effort, unless the agent's command has a place for it."""
    monitor: ClassVar[str] = job.NO_MONITOR
    resume_flag: ClassVar[str | None] = None
    """What opens a conversation in the interactive mode of `executable`, if it has one."""

    def __init__(self, adapter: Adapter) -> None:
        super().__init__(adapter)
        self.has_interactive_mode = bool(self.resume_flag and not adapter.command)

    def client(self) -> Engine:
        return AcpClientProgram(Adapter())

    def program(self, role: Role) -> str:
        own = self._own_command(role)
        return own[0] if own else super().program(role)

    def version(self) -> list[str] | None:
        # Any other program might take --version for a task.
        return None if self.adapter.command else super().version()

    def missing(self, role: Role) -> str | None:
        if not (self.runs_in_container or importlib.util.find_spec("acp")):
            return "the `acp` extra. Install loopd with it, as in `pipx install --force '.[acp]'`"
        return super().missing(role)

    def how_to_answer(self, call: Call) -> str:
        return (
            f"The code is in {call.cwd}, so give your tools absolute paths. You may only read and "
            f"search. {answer_in_last_message(call)}"
        )

    def agent_command(self, call: Call) -> list[str]:
        """Return the agent's command. The session selects a model that this has no place for."""
        mode = () if call.interactive else self.arguments
        own = self._own_command(call.role) or [self.program(call.role), *mode]
        return [*own, *(self.adapter.args if call.role == "coder" else [])]

    def agent_environment(self, call: Call) -> dict[str, str | None]:
        return dict(self.adapter.env)

    def command(self, call: Call) -> Command:
        words = self.agent_command(call)
        values = {"cwd": call.cwd, "run_dir": call.exchange, "model": call.model}
        values["effort"] = call.effort
        agent = [_PLACEHOLDER.sub(lambda match: str(values[match[1]] or ""), w) for w in words]
        placed = _PLACEHOLDER.findall(" ".join(words))
        if call.interactive:
            resume = [f"{self.resume_flag}={call.conversation}"] if call.conversation else []
            return Command([*agent, *resume], self.agent_environment(call))
        cwd = call.cwd if call.role == "coder" else _empty_folder(call)
        client_job = job.ClientJob(
            role=call.role,
            cwd=cwd,
            # An agent may load settings from the top of these too, so the code is one level down.
            folders=(call.exchange,) if call.role == "coder" else (call.cwd.parent, call.exchange),
            model=None if "model" in placed else call.model,
            effort=call.effort if self.selects_effort and "effort" not in placed else None,
            conversation=call.conversation,
            budget=call.budget,
            rates=prices.rates_for(call.model, self.adapter) if call.budget.usd else None,
            inbox=call.inbox,
            monitor=self.monitor,
        )
        return Command(
            [*_CLIENT, *agent],
            {**self.agent_environment(call), job.VARIABLE: client_job.model_dump_json()},
            cwd=cwd,
            last_lines=[{"type": "result"}],
            busy_lines=[({"type": "busy"}, {"type": "not_busy"})],
        )

    def outcome(self, transcript: Transcript) -> Outcome:
        report = PrintedReport(transcript.stdout())
        return replace(
            results.classify(report.last("result"), transcript),
            usage=usage.of_call(report.last("usage"), transcript.billed),
            model=report.id_of("model"),
            conversation=report.id_of("conversation"),
            denials=tuple(report.denials),
            heard=tuple(report.heard),
        )

    def describe(self, line: str) -> list[str]:
        event = jsonlines.parse(line)
        kind, message = text(event.get("type")), text(event.get("text"))
        if kind in _PREFIXES:
            return [_PREFIXES[kind] + message]
        if kind in ("said", "notice"):
            return message.splitlines()
        return [] if kind else [line]

    def _own_command(self, role: Role) -> list[str] | None:
        return (self.adapter.review_command if role == "reviewer" else None) or self.adapter.command


def _empty_folder(call: Call) -> Path:
    """Return the folder in which a reviewer starts.

    Agents load settings, hooks and plugins from their folder, and a coder wrote those in the code.
    """
    folder = call.state / "acp-reviewer"
    agent_files.remove(folder)
    folder.mkdir(parents=True)
    return folder
