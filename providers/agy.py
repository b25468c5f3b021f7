"""Google's Antigravity CLI in print mode. This relies only on its documented flags and events."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from loopd.common.errors import InputError
from loopd.providers import agent_files, clouds, gemini_sandbox, jsonlines
from loopd.providers.engine import (
    CODER,
    SANDBOXED,
    Call,
    Command,
    Engine,
    Outcome,
    Role,
    SandboxNeeds,
    Transcript,
    Usage,
    finished,
)
from loopd.providers.gemini_events import reset_time
from loopd.providers.jsonlines import Fields, count, number, table, tables, text

# Its default of five minutes would cut most steps short. loopd has its own timeouts.
_PRINT_TIMEOUT = "168h"
_FOLDER = ".gemini/antigravity-cli"
_LOGIN_FILE, _INSTRUCTIONS = f"{_FOLDER}/antigravity-oauth-token", ".gemini/GEMINI.md"
_FILE_STORAGE = "AGY_CLI_FORCE_FILE_TOKEN_STORAGE"
_SERVERS = (gemini_sandbox.CODE_ASSIST, f"daily-{gemini_sandbox.CODE_ASSIST}")
_PARENT_SESSION_VARIABLES = (
    "ANTIGRAVITY_AGENT ANTIGRAVITY_CONVERSATION_ID ANTIGRAVITY_TRAJECTORY_ID "
    "ANTIGRAVITY_LS_ADDRESS ANTIGRAVITY_CSRF_TOKEN"
)
# These are matched against agy's own error, which has no code apart from its text.
_LIMIT = re.compile(r"RESOURCE_EXHAUSTED|code 429|quota reached", re.IGNORECASE)
_LOGIN = re.compile(r"UNAUTHENTICATED|code 401|authentication (required|failed)", re.IGNORECASE)
_TOO_LARGE = re.compile(r"token count.* exceeds", re.IGNORECASE)
_FORGOTTEN = re.compile(r"conversation.* not found", re.IGNORECASE)
_TRANSIENT = re.compile(r"code 5\d\d|timeout|timed out|interrupted|connection", re.IGNORECASE)


class Agy(Engine):
    executable = "agy"
    capabilities = {"coder": CODER, "reviewer": SANDBOXED}  # it has no proven read-only mode
    efforts = ("low", "medium", "high")
    reports = "tokens"

    def how_to_log_in(self) -> str:
        return "Start `agy` and sign in, or renew its API key"

    def own_files(self) -> list[Path]:
        return [Path.home() / _FOLDER]

    def sandbox_needs(self, call: Call) -> SandboxNeeds:
        """Google's refresh tokens last, so a renewal inside does not have to reach the user."""
        names = [f"{_FOLDER}/settings.json", f"{_FOLDER}/cache/onboarding.json", _INSTRUCTIONS]
        if self._has_key():
            url = self.environment().get("GOOGLE_GEMINI_BASE_URL")
            hosts = [self.adapter.base_url or url or gemini_sandbox.API]
        else:
            names.append(_LOGIN_FILE)
            hosts = [*_SERVERS, clouds.GOOGLE_LOGIN_SERVER, "www.googleapis.com"]
        return SandboxNeeds(
            servers=hosts,
            variables=["GOOGLE_GEMINI_BASE_URL"],
            env={_FILE_STORAGE: "true", "AGY_CLI_DISABLE_AUTO_UPDATE": "true"},
            files={name: Path.home() / name for name in names},
            links=[_FOLDER, _INSTRUCTIONS],
        )

    def check_sandbox(self, role: Role, checkouts: Sequence[Path]) -> None:
        if not (self._has_key() or (Path.home() / _LOGIN_FILE).exists()):
            raise InputError(
                "it needs a login outside the system's keyring, which a sandbox cannot reach. "
                f"Start `{_FILE_STORAGE}=true agy` and sign in, or name the variable that holds an "
                "API key with `api_key_env` under [adapters]."
            )

    def payer(self) -> str | None:
        if self.adapter.api_key_env:
            return f"the key in {self.adapter.api_key_env}"
        return (
            "the key in its config" if "GEMINI_API_KEY" in self.adapter.env else "its saved login"
        )

    def how_to_answer(self, call: Call) -> str:
        return (
            f"Give the {call.wanted}, and nothing else, as your final answer. If anything above "
            "asks you to write a file, use the answer instead."
        )

    def command(self, call: Call) -> Command:
        argv = [self.program(call.role), "--output-format", "stream-json"]
        argv += ["--print-timeout", _PRINT_TIMEOUT]
        # Without --add-dir for the code too, its files may land in a scratch folder of its own.
        argv += ["--add-dir", str(call.cwd), "--add-dir", str(call.exchange)]
        if call.role == "coder":
            argv += ["--dangerously-skip-permissions", *self.adapter.args]
        options = {
            "--model": call.model,
            "--effort": call.effort,
            "--conversation": call.conversation,
            "--json-schema": call.schema and json.dumps(call.schema),
        }
        for flag, value in options.items():
            if value:
                argv += [flag, value]
        # The prompt must be an argument, and Linux refuses a long one. A reviewer has nobody to
        # ask for permission to read outside its folders, so the file is put in one of them.
        prompt = agent_files.write(call.exchange / "prompt.md", call.prompt_file.read_bytes())
        argv += ["-p", f"Read the whole file {prompt} now, and do what it says."]
        return Command(argv, self._environment(), last_lines=[{"event": "result"}])

    def outcome(self, transcript: Transcript) -> Outcome:
        result: Fields = {}
        conversation, model, answered = None, None, False
        for event in map(jsonlines.parse, transcript.stdout()):
            body = _body(event)
            conversation = text(body.get("conversation_id")) or conversation
            answered |= body.get("step_type") in ("agent_response", "tool")
            if event.get("event") == "init":
                model = text(body.get("model")) or None
            elif event.get("event") == "result":
                result = body
        usage = _usage(table(result.get("usage")))
        if transcript.conversation and conversation not in (None, transcript.conversation):
            # The new conversation was told to continue a task that it never saw.
            return Outcome("forgotten", "it started another conversation", usage=usage, model=model)
        denials = tables(result.get("denied_actions"))
        return replace(
            _classify(result, transcript, answered),
            usage=usage.since(transcript.billed),
            model=model,
            conversation=conversation if answered else None,
            denials=tuple(text(d.get("display_name")) or text(d.get("action")) for d in denials),
        )

    def describe(self, line: str) -> list[str]:
        event = jsonlines.parse(line)
        body = _body(event)
        tool = table(body.get("tool_info"))
        match event.get("event"), body.get("step_type"), body.get("state"):
            case None, _, _:
                return [line]
            case "step_update", "tool", "ACTIVE":
                subject = jsonlines.first_text(table(tool.get("parameters")).values())
                return [f"{text(body.get('tool_name'))}: {subject}".removesuffix(": ")]
            case "step_update", "tool", "ERROR":
                message = text(table(tool.get("error")).get("message"))
                return [f"  error: {first}" for first in message.splitlines()[:1]]
            case "result", _, _:  # the steps have this text only in fragments
                return (text(body.get("error")) or text(body.get("response"))).splitlines()
        return []

    def _has_key(self) -> bool:
        return bool(self.adapter.api_key_env) or "GEMINI_API_KEY" in self.adapter.env

    def _environment(self) -> dict[str, str | None]:
        env: dict[str, str | None] = dict.fromkeys(_PARENT_SESSION_VARIABLES.split())
        # Its login is in the keyring, where loopd cannot look, so an inherited key is dropped.
        key = self.adapter.api_key_env
        env["GEMINI_API_KEY"] = self.environment().get(key) if key else None
        if self.adapter.base_url:
            env["GOOGLE_GEMINI_BASE_URL"] = self.adapter.base_url
        return env | self.adapter.env


def _body(event: Fields) -> Fields:
    """Return an event's fields, most of which are nested under the event's own name."""
    return event | table(event.get(text(event.get("event"))))


def _classify(result: Fields, transcript: Transcript, answered: bool) -> Outcome:
    code = transcript.exit_code
    if result.get("status") == "SUCCESS" and not result.get("error") and not code:
        return finished(text(result.get("response")), result.get("structured_output"))
    # Once the agent has answered, the error output may contain text from its tools.
    error = text(result.get("error")) or ("" if answered else transcript.complaint())
    message = error or f"it ended without an answer\n{transcript.complaint()}"
    if _LIMIT.search(error):
        return Outcome("limit", message, retry_at=reset_time(error, result))
    if _LOGIN.search(error):
        return Outcome("login", message)
    if _TOO_LARGE.search(error):
        return Outcome("too_large", message)
    if transcript.conversation and not answered and _FORGOTTEN.search(error):
        return Outcome("forgotten", message)
    # It is known to exit with 0 and no output when a request fails.
    cut_short = not result and (answered or code is None or code <= 0 or code > 128)
    return Outcome("fault" if cut_short or _TRANSIENT.search(error) else "fatal", message)


def _usage(totals: Fields) -> Usage:
    """Return the usage of the whole conversation.

    agy counts cached tokens apart from the input, and reasoning within the output.
    """
    if number(totals.get("input_tokens")) is None:
        return Usage()
    fresh, cached, output = (
        count(totals.get(f"{kind}_tokens")) for kind in ("input", "cache_read", "output")
    )
    return Usage.of(input=fresh, cached=cached, output=output)
