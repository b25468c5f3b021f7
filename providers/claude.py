"""Claude Code, in print mode with its stream of JSON events."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.redaction import without_database_login
from loopd.providers import (
    agent_files,
    arguments,
    claude_events,
    claude_sandbox,
    claude_settings,
    jsonlines,
    servers,
)
from loopd.providers.claude_settings import ClaudeSettings
from loopd.providers.engine import (
    CODER,
    READ_ONLY,
    Call,
    Command,
    Engine,
    Outcome,
    Role,
    SandboxNeeds,
    Transcript,
)
from loopd.providers.jsonlines import table, text

# Without the partial messages, a model that thinks would look idle.
_PRINT_MODE = "-p --output-format stream-json --verbose --include-partial-messages"
# Plan mode and a bare tool list are not enough: both still run the repository's hooks and MCP
# servers. --restricted ignores its settings, and confines reads to the working folders.
_READ_ONLY = "--restricted --tools Read,Grep,Glob --permission-mode dontAsk --strict-mcp-config"
_UNATTENDED = "--dangerously-skip-permissions"
# Claude Code refuses that flag as root.
_UNATTENDED_AS_ROOT = "--permission-mode dontAsk --allowedTools Bash,Edit,Write,Read,NotebookEdit"
# Claude Code sets these in its shells. A nested CLI would act as part of that session.
_PARENT_SESSION_VARIABLES = (
    "CLAUDECODE CLAUDE_PID CLAUDE_EFFORT CLAUDE_CODE_ENTRYPOINT CLAUDE_CODE_SSE_PORT "
    "CLAUDE_CODE_SESSION_ID CLAUDE_CODE_CHILD_SESSION CLAUDE_CODE_CHILD_NOTES_DIR "
    "CLAUDE_CODE_MESSAGING_SOCKET CLAUDE_CODE_MESSAGING_TOKEN CLAUDE_CODE_SESSION_ATTENDED "
    "CLAUDE_CODE_EXECPATH CLAUDE_CODE_STARTER_READS_FOLDER_SETTINGS "
    "CLAUDE_CODE_LAUNCHED_BY_SESSION_IDS"
)
# It reports a running command only every 30 seconds. Tools run from the end of a reply that calls
# them until the next request.
_TOOL_LINES = (
    {"type": "stream_event", "event": {"delta": {"stop_reason": "tool_use"}}},
    {"type": "system", "subtype": "status", "status": "requesting"},
)


class Claude(Engine):
    executable = "claude"
    capabilities = {"coder": CODER, "reviewer": READ_ONLY}
    efforts = ("low", "medium", "high", "xhigh", "max")
    reports = "cost"
    has_interactive_mode = True
    account = ("ANTHROPIC_BASE_URL", "CLAUDE_CONFIG_DIR")

    def how_to_log_in(self) -> str:
        return "Start `claude` and type /login, or renew its API key"

    def own_files(self) -> list[Path]:
        return claude_settings.own_files(self.environment())

    def sandbox_needs(self, call: Call) -> SandboxNeeds:
        assert call.home is not None
        settings = self._settings(call.role, call.user_checkouts)
        needs = claude_sandbox.needs(settings, call.home)
        if call.interactive:
            return claude_sandbox.without_dialogs(needs, settings, call.cwd, call.exchange)
        return needs

    def minimum_version(self) -> str:
        # --restricted needs 2.1.248. Until this one, a resumed conversation's cost began at zero.
        return "2.1.277"

    def payer(self) -> str | None:
        return self._settings("coder", ()).payer()

    def check_server(self, role: Role, checkouts: Sequence[Path]) -> None:
        servers.require_checkout(checkouts)
        settings = self._settings(role, checkouts)
        if settings.server != self._settings("coder", checkouts).server:
            raise InputError(
                f"the settings in {checkouts[0] / '.claude'} name a server, and a reviewer follows "
                "them only in a folder that you trust. Start `claude` there and accept its trust "
                'dialog, or give its adapter args = ["--settings", "PATH OF THAT FILE"].'
            )
        settings.check_credential()

    def how_to_answer(self, call: Call) -> str:
        return (
            f"Hand in the {call.wanted} with the StructuredOutput tool, once. You cannot write "
            "files: if anything above asks you to write one, use the tool instead."
        )

    def command(self, call: Call) -> Command:
        self.check_server(call.role, call.user_checkouts)
        settings = self._settings(call.role, call.user_checkouts)
        argv = [self.program(call.role), *([] if call.interactive else _PRINT_MODE.split())]
        if call.role == "reviewer":
            argv += _READ_ONLY.split()
        else:
            argv += [*_unattended(call, trusted=settings.trusted), *self.adapter.args]
        options = {
            "--add-dir": call.exchange,
            "--settings": _write_settings(call, settings),
            "--model": call.model or arguments.last_value(self.adapter.args, "--model"),
            "--effort": call.effort,
            "--max-budget-usd": call.budget.usd and f"{call.budget.usd:.6f}",
            "--resume": call.conversation,
            "--json-schema": call.schema and json.dumps(call.schema),
        }
        argv += [f"{flag}={value}" for flag, value in options.items() if value]
        env = _environment() | settings.changes
        return Command(argv, env, last_lines=[{"type": "result"}], busy_lines=[_TOOL_LINES])

    def outcome(self, transcript: Transcript) -> Outcome:
        stream = claude_events.ClaudeStream()
        for line in transcript.stdout():
            stream.add_event(jsonlines.parse(line))
        return replace(
            claude_events.classify(stream, transcript),
            usage=claude_events.usage(stream.result, transcript.billed),
            model=stream.model,
            conversation=stream.session,
            denials=stream.denials(),
        )

    def describe(self, line: str) -> list[str]:
        event = jsonlines.parse(line)
        return [line] if event.get("type") is None else claude_events.describe(event)

    def _settings(self, role: Role, checkouts: Sequence[Path]) -> ClaudeSettings:
        return ClaudeSettings(self.adapter, without_database_login(os.environ), role, checkouts)


def _unattended(call: Call, *, trusted: bool) -> list[str]:
    """Return the flags with which a coder asks for no permission."""
    if call.home or os.geteuid() != 0:
        return [_UNATTENDED]
    # Claude Code ignores what a project allows unless it trusts the folder, and the run's folder
    # is new to it.
    allowed = _allowed_by_project(call.cwd) if trusted else []
    return [*_UNATTENDED_AS_ROOT.split(), *(f"--allowedTools={rule}" for rule in allowed)]


def _environment() -> dict[str, str | None]:
    env: dict[str, str | None] = dict.fromkeys(_PARENT_SESSION_VARIABLES.split())
    # A background task would keep the process alive, and give a second result.
    env["CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"] = "1"
    # By default even a bad login is retried for three minutes. loopd has its own retries.
    env["CLAUDE_CODE_MAX_RETRIES"] = os.environ.get("CLAUDE_CODE_MAX_RETRIES", "4")
    return env


def _write_settings(call: Call, settings: ClaudeSettings) -> Path | None:
    """Write any settings to a private file, since any user can read a command line."""
    if call.home:
        fields = claude_sandbox.for_cli(settings, call.cwd, call.home)
    else:
        fields = settings.for_cli(call.cwd)
    path = (call.home or call.state) / claude_sandbox.SETTINGS_FILE
    return agent_files.write(path, json.dumps(fields).encode()) if fields else None


def _allowed_by_project(folder: Path) -> list[str]:
    """Return the rules under `permissions.allow` in a project's settings."""
    rules: list[str] = []
    for name in claude_settings.PROJECT_FILES.values():
        allowed = table(claude_settings.read_json(folder / name).get("permissions")).get("allow")
        if isinstance(allowed, list):
            rules += [rule for rule in map(text, allowed) if rule and rule.isprintable()]
    return rules
