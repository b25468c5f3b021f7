"""The agent's process, as a transport for the SDK's connection.

The SDK's own transport keeps a line of any length, answers a stray line with an error, and does not
notice an exit while a child of the agent has the pipe open.
"""

import asyncio
import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from subprocess import PIPE, Popen

from loopd.providers import jsonlines
from loopd.providers.jsonlines import Fields
from loopd.providers.report import emit

MAX_LINE_BYTES = 32 * 1024 * 1024
_EXIT_SECONDS = 2
_POLL_SECONDS = 0.2


@dataclass
class AgentProcess:
    _process: Popen[bytes]
    _input: asyncio.WriteTransport
    _output: asyncio.StreamReader
    _output_pipe: asyncio.ReadTransport

    @classmethod
    async def start(cls, argv: Sequence[str], env: Mapping[str, str]) -> "AgentProcess":
        process = Popen(argv, env={**os.environ, **env}, stdin=PIPE, stdout=PIPE)
        loop = asyncio.get_running_loop()
        output = asyncio.StreamReader(limit=MAX_LINE_BYTES)
        input, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
        reading = asyncio.StreamReaderProtocol(output)
        pipe, _ = await loop.connect_read_pipe(lambda: reading, process.stdout)
        return cls(process, input, output, pipe)

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    async def send(self, message: Fields) -> None:
        """Queue a message. Waiting for an agent that does not read would hide its exit."""
        if not self._input.is_closing():
            self._input.write(json.dumps(message).encode() + b"\n")

    async def receive(self) -> Fields | None:
        """Return the next message, or None at the end. Any other line goes to the error output."""
        while line := await self._read_line():
            message = jsonlines.parse(line)
            if _is_message(message):
                return message
            if line.strip():
                print(line.decode(errors="replace").rstrip(), file=sys.stderr, flush=True)
        return None

    async def close(self) -> None:
        """Give the agent a moment to save its session and exit. The supervisor ends what stays."""
        self._input.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_SECONDS):
                while self.exit_code is None:
                    await asyncio.sleep(0.01)
        self._output_pipe.close()

    async def _read_line(self) -> bytes:
        is_overlong = False
        while True:
            has_exited = self.exit_code is not None
            try:
                async with asyncio.timeout(_POLL_SECONDS):
                    line = await self._output.readuntil()
            except TimeoutError:
                if has_exited:
                    return b""
            except asyncio.IncompleteReadError as error:
                return b"" if is_overlong else error.partial
            except asyncio.LimitOverrunError as error:
                await self._output.readexactly(error.consumed)
                is_overlong = True
            else:
                if not is_overlong:
                    return line
                emit("notice", text=f"left out a line of more than {MAX_LINE_BYTES >> 20} MiB")
                is_overlong = False


def _is_message(message: Fields) -> bool:
    """Return whether it is JSON-RPC, and not a line of a log in JSON."""
    if "method" in message:
        return "jsonrpc" in message and isinstance(message["method"], str)
    has_answer = "result" in message or isinstance(message.get("error"), dict)
    return "id" in message and has_answer
