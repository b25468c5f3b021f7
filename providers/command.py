"""Runs any other CLI. The prompt is on stdin, and the answer goes to `LOOPD_RESULT_FILE`."""

import re

from loopd.providers import jsonlines
from loopd.providers.engine import Adapter, Call, Command, Engine, Outcome, Role, Transcript

EX_TEMPFAIL = 75
_PLACEHOLDER = re.compile(r"\{(prompt_file|cwd|model|effort)\}")


def unknown_placeholders(adapter: Adapter) -> list[str]:
    """Return the placeholders that were clearly meant for the prompt, but are not loopd's.

    Other braces are not reported, since they may be the program's own syntax.
    """
    words = " ".join([*(adapter.command or []), *(adapter.review_command or [])])
    found = re.findall(r"(?<!\$)\{(?:prompt|task|message)[\w-]*\}", words, re.IGNORECASE)
    return [word for word in found if not _PLACEHOLDER.fullmatch(word)]


class CustomCommand(Engine):
    def program(self, role: Role) -> str:
        return self._argv(role)[0]

    def version(self) -> list[str] | None:
        return None  # the program might take --version for a task

    def command(self, call: Call) -> Command:
        def fill(word: str) -> str:
            return _PLACEHOLDER.sub(lambda match: str(getattr(call, match[1]) or ""), word)

        return Command([fill(word) for word in self._argv(call.role)], self.adapter.env)

    def outcome(self, transcript: Transcript) -> Outcome:
        code, stderr = transcript.exit_code, transcript.complaint()
        if code == 0:
            return Outcome("finished", stderr, answer=transcript.result_file)
        if code == EX_TEMPFAIL:
            retry_at = jsonlines.parse(transcript.result_file or b"").get("retry_at")
            return Outcome("limit", stderr, retry_at=jsonlines.moment(retry_at))
        if code is None or code < 0:
            return Outcome("fault", f"it was killed\n{stderr}")
        return Outcome("fatal", f"it exited with code {code}\n{stderr}")

    def _argv(self, role: Role) -> list[str]:
        review_command = self.adapter.review_command if role == "reviewer" else None
        return review_command or self.adapter.command or []
