"""Any other CLI: the prompt is on stdin, and the answer goes to `LOOPD_RESULT_FILE`."""

import re

from loopd.providers import jsonlines
from loopd.providers.engine import Adapter, Call, Command, Engine, Outcome, Role, Transcript

EX_TEMPFAIL = 75
_PLACEHOLDER = re.compile(r"\{(prompt_file|cwd|model|effort)\}")


def unknown_placeholders(adapter: Adapter) -> list[str]:
    """What was surely meant to stand for the prompt. Other braces may be the program's own."""
    words = " ".join([*(adapter.command or []), *(adapter.review_command or [])])
    found = re.findall(r"(?<!\$)\{(?:prompt|task|message)[\w-]*\}", words, re.IGNORECASE)
    return [word for word in found if not _PLACEHOLDER.fullmatch(word)]


class CustomCommand(Engine):
    def program(self, role: Role) -> str:
        return self._words(role)[0]

    def version(self) -> list[str] | None:
        return None  # it may take --version for a task

    def command(self, call: Call) -> Command:
        def fill(word: str) -> str:
            return _PLACEHOLDER.sub(lambda match: str(getattr(call, match[1]) or ""), word)

        return Command([fill(word) for word in self._words(call.role)], self.adapter.env)

    def outcome(self, transcript: Transcript) -> Outcome:
        code, said = transcript.exit_code, transcript.complaint()
        if code == 0:
            return Outcome("finished", said, answer=transcript.result_file)
        if code == EX_TEMPFAIL:
            retry_at = jsonlines.parse(transcript.result_file or b"").get("retry_at")
            return Outcome("limit", said, retry_at=jsonlines.moment(retry_at))
        if code is None or code < 0:
            return Outcome("fault", f"it was killed\n{said}")
        return Outcome("fatal", f"it exited with code {code}\n{said}")

    def _words(self, role: Role) -> list[str]:
        special = self.adapter.review_command if role == "reviewer" else None
        return special or self.adapter.command or []
