"""Google's Gemini CLI, headless with its stream of JSON events."""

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
    gemini_events,
    gemini_sandbox,
    gemini_settings,
    jsonlines,
    servers,
)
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
    answer_in_last_message,
)
from loopd.providers.gemini_settings import API_KEY_AUTH, GeminiSettings

_READ_TOOLS = ["read_file", "list_directory", "glob", "grep_search"]
# Plan mode is not read-only: with nobody to ask, the model may leave it and then do anything.
_POLICY = f"""\
[[rule]]
toolName = "*"
decision = "deny"
priority = 900

[[rule]]
toolName = {json.dumps(_READ_TOOLS)}
decision = "allow"
priority = 950
"""
_CONTEXT_FILE = "GEMINI.md"
_REVIEWER_SETTINGS = {
    # A second safeguard: --admin-policy is ignored on a machine that has policies of its own.
    "tools": {"core": _READ_TOOLS},
    "hooksConfig": {"enabled": False},
    "skills": {"enabled": False},
    # By default a failing request is tried for over three minutes. loopd has its own retries.
    "general": {"maxAttempts": 3},
    "context": {
        "fileName": _CONTEXT_FILE,
        "memoryBoundaryMarkers": [],  # or a parent's .git lets GEMINI.md import any file below it
        "fileFiltering": {  # the change under review must not hide files from its reviewer
            "respectGitIgnore": False,
            "respectGeminiIgnore": False,
            "enableRecursiveFileSearch": False,  # or any @word pulls in a file with a similar name
        },
    },
}
# Gemini sets these in its shells. With them a nested CLI refuses to start, or trusts any folder.
_PARENT_SESSION_VARIABLES = (
    "GEMINI_CLI GEMINI_CLI_IN_SHELL GEMINI_CLI_NESTED_SESSION GEMINI_CLI_TRUST_WORKSPACE "
    "GEMINI_CLI_IDE_SERVER_PORT GEMINI_CLI_IDE_WORKSPACE_PATH GEMINI_CLI_IDE_AUTH_TOKEN"
)
_TOOL_LINES = ({"type": "tool_use"}, {"type": "tool_result"})


class Gemini(Engine):
    executable = "gemini"
    capabilities = {"coder": CODER, "reviewer": READ_ONLY}
    efforts = ()
    reports = "tokens"
    has_interactive_mode = True
    account = ("GOOGLE_GEMINI_BASE_URL", "GEMINI_CLI_HOME")

    def how_to_log_in(self) -> str:
        return "Start `gemini` and type /auth, or renew its API key"

    def own_files(self) -> list[Path]:
        return [gemini_settings.own_folder(self.environment())]

    def sandbox_needs(self, call: Call) -> SandboxNeeds:
        assert call.home is not None
        return gemini_sandbox.needs(self._settings(call.role, call.user_checkouts), call.home)

    def check_sandbox(self, role: Role, checkouts: Sequence[Path]) -> None:
        gemini_sandbox.check(self._settings(role, checkouts))

    def minimum_version(self) -> str:
        # 0.61.0 fails to continue a conversation. 0.72.0 is the first that is known to let a key
        # replace a saved login.
        settings = self._settings("coder", ())
        return "0.72.0" if settings.replaces_login else "0.62.0"

    def check_server(self, role: Role, checkouts: Sequence[Path]) -> None:
        servers.require_checkout(checkouts)
        settings = self._settings(role, checkouts)
        if settings.server != self._settings("coder", checkouts).server:
            raise InputError(
                f"a .env file in {checkouts[0]} names a server, and a reviewer follows it only in "
                "a folder that you trust. Start `gemini` there and trust the folder, or give its "
                "adapter those variables under `env`."
            )
        settings.check_credential()

    def payer(self) -> str | None:
        if self.adapter.api_key_env:
            return f"the key in {self.adapter.api_key_env}"
        if "GEMINI_API_KEY" in self.adapter.env:
            return "the key in its config"
        # Gemini itself prefers the saved way of logging in to an inherited key.
        settings = self._settings("coder", ())
        if settings.method in ("", API_KEY_AUTH) and "GEMINI_API_KEY" in settings.env:
            return "the key in GEMINI_API_KEY"
        return "its saved key" if settings.method == API_KEY_AUTH else "its saved login"

    def how_to_answer(self, call: Call) -> str:
        return f"Give your tools absolute paths. {answer_in_last_message(call)}"

    def command(self, call: Call) -> Command:
        self.check_server(call.role, call.user_checkouts)
        model = call.model
        if call.role == "reviewer":
            model = model or arguments.last_value(self.adapter.args, "--model", "-m")
        headless = [] if call.interactive else ["--output-format=stream-json"]
        argv = [self.program(call.role), *headless, "--skip-trust"]
        options = {
            "--include-directories": call.exchange,
            "--model": model,
            "--resume": call.conversation,
        }
        argv += [f"{flag}={value}" for flag, value in options.items() if value]
        command = Command(
            argv, self._environment(call), last_lines=[{"type": "result"}], busy_lines=[_TOOL_LINES]
        )
        if call.role == "reviewer":
            return _prepare_reviewer(command, call)
        return replace(command, argv=[*argv, "--approval-mode=yolo", *self.adapter.args])

    def outcome(self, transcript: Transcript) -> Outcome:
        stream = gemini_events.GeminiStream()
        for line in transcript.stdout():
            stream.add_event(jsonlines.parse(line))
        return replace(
            gemini_events.classify(stream, transcript),
            usage=stream.usage(),
            model=stream.most_used_model(),
            # Until the model has answered once, the session may not contain the prompt.
            conversation=stream.session if stream.answered else None,
            denials=tuple(stream.denials),
        )

    def describe(self, line: str) -> list[str]:
        event = jsonlines.parse(line)
        return gemini_events.describe(event) if "type" in event else [line]

    def _settings(self, role: Role, checkouts: Sequence[Path]) -> GeminiSettings:
        return GeminiSettings(self.adapter, without_database_login(os.environ), role, checkouts)

    def _environment(self, call: Call) -> dict[str, str | None]:
        env: dict[str, str | None] = dict.fromkeys(_PARENT_SESSION_VARIABLES.split())
        # With a display, it would ask whether to log in, and take the prompt for the answer.
        env["NO_BROWSER"] = "true"
        cwd = call.cwd if call.role == "coder" else call.state
        settings = self._settings(call.role, call.user_checkouts)
        return env | settings.for_cli(cwd, follows_links=not call.home)


def _prepare_reviewer(command: Command, call: Call) -> Command:
    """Write the reviewer's settings and policy, and return the command restricted by them.

    No flag disables the hooks of the working directory, so it starts in a folder of loopd's.
    """
    _refuse_outside_context_files(call.cwd)
    folder, policy = call.state / "gemini-reviewer", call.state / "policy.toml"
    agent_files.remove(folder)
    (folder / ".gemini").mkdir(parents=True)
    (folder / ".gemini/settings.json").write_text(json.dumps(_REVIEWER_SETTINGS))
    agent_files.write(policy, _POLICY.encode())
    flags = [
        f"--include-directories={call.cwd}",
        f"--admin-policy={policy}",
        "--approval-mode=default",
        "--extensions=none",
        "--allowed-mcp-server-names=none",
    ]
    # --skip-trust alone comes too late for the folder's settings to be read.
    env = {**command.env, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    return replace(command, argv=[*command.argv, *flags], env=env, cwd=folder)


def _refuse_outside_context_files(code: Path) -> None:
    """Raise InputError if a GEMINI.md is a symlink that leads out of the repository.

    Gemini always sends these files to the model, and follows any symlink.
    """
    for folder, _, names in os.walk(code):
        for path in (Path(folder, name) for name in names if name.lower() == _CONTEXT_FILE.lower()):
            if not Path(os.path.realpath(path)).is_relative_to(code.resolve()):
                raise InputError(
                    f"{path.relative_to(code)} is a symlink that leads out of the repository, and "
                    "gemini would send its target to the model. Remove it, or choose another "
                    "reviewer in [engines]."
                )
