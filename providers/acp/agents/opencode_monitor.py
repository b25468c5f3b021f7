"""Asks the HTTP server that OpenCode starts beside the protocol.

The protocol gets only the last request's tokens, no HTTP status, and no sign of a retry.
"""

import asyncio
import base64
import http.client
import json
import secrets
import socket
import time
from contextlib import closing, suppress

from loopd.providers.acp.monitor import Monitor
from loopd.providers.engine import Usage
from loopd.providers.jsonlines import Fields, count, number, table, tables, text
from loopd.providers.report import emit

_HOST = "127.0.0.1"
_TIMEOUT_SECONDS = 10
# Its own pauses are shorter, so a longer one is the server's Retry-After.
_LONGEST_PAUSE_SECONDS = 60


class OpenCodeMonitor(Monitor):
    def __init__(self) -> None:
        super().__init__()
        # A socket that is bound but does not listen keeps the port from all but OpenCode.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("", 0))
        self._port = self._reservation.getsockname()[1]
        self.arguments = [f"--hostname={_HOST}", f"--port={self._port}", "--mdns=false"]
        # Without a password, any process on the machine could have it run commands.
        password = secrets.token_urlsafe()
        self.env = {"OPENCODE_SERVER_USERNAME": "loopd", "OPENCODE_SERVER_PASSWORD": password}
        self._authorization = "Basic " + base64.b64encode(f"loopd:{password}".encode()).decode()
        self._announced: set[float] = set()

    async def poll(self) -> Fields | None:
        sessions = await self._sessions(table(await self._get(f"/session/{self.session_id}")))
        if sessions:
            self.meter.set_session(sum(map(_usage, sessions), Usage()))
        for status in map(table, table(await self._get("/session/status")).values()):
            due, message = (number(status.get("next")) or 0) / 1000, text(status.get("message"))
            if due > time.time() + _LONGEST_PAUSE_SECONDS:
                return {"code": 429, "message": message, "data": {"resetsAt": due}}
            if due and due not in self._announced:
                self._announced.add(due)
                emit("notice", text=f"it will try again: {message}")
        return None

    async def corrected(self, result: Fields) -> Fields:
        if "error" not in result:
            return result
        for message in tables(await self._get(f"/session/{self.session_id}/message?limit=1")):
            cause = table(table(message.get("info")).get("error"))
            data = table(cause.get("data"))
            status = 413 if cause.get("name") == "ContextOverflowError" else data.get("statusCode")
            if status:
                return {"error": {"code": status, "message": text(data.get("message"))}}
        return result

    async def _sessions(self, session: Fields) -> list[Fields]:
        """Return a session with those of its subagents."""
        if not text(session.get("id")):
            return []
        found = [session]
        for child in tables(await self._get(f"/session/{session['id']}/children")):
            found += await self._sessions(child)
        return found

    async def _get(self, path: str) -> object:
        return await asyncio.to_thread(self._read, path)

    def _read(self, path: str) -> object:
        connection = http.client.HTTPConnection(_HOST, self._port, timeout=_TIMEOUT_SECONDS)
        with closing(connection), suppress(OSError, ValueError, http.client.HTTPException):
            connection.request("GET", path, headers={"Authorization": self._authorization})
            return json.load(connection.getresponse())
        return None


def _usage(session: Fields) -> Usage:
    tokens = table(session.get("tokens"))
    counts = tokens | table(tokens.get("cache"))
    input, cached, written, output, reasoning = (
        count(counts.get(name)) for name in ("input", "read", "write", "output", "reasoning")
    )
    usage = Usage.of(input=input, cached=cached, cache_write=written, output=output + reasoning)
    return usage.replace(cost_usd=number(session.get("cost")) or None)
