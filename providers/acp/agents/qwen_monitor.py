"""Follows the conversation that Qwen Code saves, which alone shows that a request has failed.

At a usage limit it waits for as long as the server asks, and a cut reply ends its turn as usual.
"""

import glob
import os
from contextlib import suppress
from pathlib import Path

from loopd.providers import jsonlines
from loopd.providers.acp.monitor import Monitor
from loopd.providers.jsonlines import Fields, table, text
from loopd.providers.report import emit

FOLDER_VARIABLE = "QWEN_RUNTIME_DIR"


class QwenMonitor(Monitor):
    def __init__(self) -> None:
        super().__init__()
        self._offset = 0
        self._failure: Fields = {}
        """The JSON-RPC error for the last request, if that has failed."""

    async def poll(self) -> Fields | None:
        lines = self._new_lines()
        for record in map(jsonlines.parse, lines if self.has_begun else []):
            event = table(table(record.get("systemPayload")).get("uiEvent"))
            if event.get("event.name") == "qwen-code.api_response":
                self._failure = {}
            elif event.get("event.name") == "qwen-code.api_error":
                message = text(event.get("error_message"))
                self._failure = {"code": event.get("status_code"), "message": message}
                emit("notice", text=f"a request failed: {message}")
        return self._failure if self._failure.get("code") == 429 else None

    async def corrected(self, result: Fields) -> Fields:
        is_hidden = self._failure and result.get("stop_reason") == "end_turn"
        return {"error": self._failure} if is_hidden else result

    def _new_lines(self) -> list[bytes]:
        pattern = f"projects/*/chats/{glob.escape(self.session_id)}.jsonl"
        for path in Path(os.environ[FOLDER_VARIABLE]).glob(pattern):
            with suppress(OSError), path.open("rb") as file:
                file.seek(self._offset)
                lines = [line for line in file if line.endswith(b"\n")]
                self._offset += sum(map(len, lines))
                return lines
        return []
