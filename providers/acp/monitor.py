"""Asks an agent, outside the protocol, for what it does not say through it."""

import asyncio
from collections.abc import Coroutine

from acp import RequestError

from loopd.providers.acp.usage import UsageMeter
from loopd.providers.jsonlines import Fields

_POLL_SECONDS = 1


class Monitor:
    """This one asks nothing. A subclass must bear any answer of its agent's, or none."""

    def __init__(self) -> None:
        self.arguments: list[str] = []
        """Further arguments for the agent."""
        self.env: dict[str, str] = {}
        """Further variables for the agent."""
        self.has_begun = False

    async def watch(
        self, work: Coroutine[None, None, Fields], session_id: str, meter: UsageMeter
    ) -> Fields:
        """Return the result of the work, or give it up if the agent waits for a limit to end."""
        self.session_id, self.meter = session_id, meter
        await self.poll()  # what it finds now belongs to earlier calls
        self.has_begun = True
        task = asyncio.create_task(work)
        while True:
            has_ended, _ = await asyncio.wait([task], timeout=_POLL_SECONDS)
            limit = await self.poll()
            if has_ended:
                break
            if limit and not task.done():
                task.cancel()
                return {"error": limit}
        try:
            result = task.result()
        except RequestError as error:
            result = {"error": error.to_error_obj()}
        return await self.corrected(result)

    async def poll(self) -> Fields | None:
        """Return a JSON-RPC error if the agent is waiting in silence for a usage limit to end."""
        return None

    async def corrected(self, result: Fields) -> Fields:
        """Return the client's result, or the error that the agent has kept to itself."""
        return result
