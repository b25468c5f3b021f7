"""The entries of one run or of all, each once and with its cursor, for `loopd events`."""

import time
from collections.abc import Callable, Iterator

from loopd.common.errors import DatabaseUnavailable
from loopd.queries import entry_json
from loopd.queries.entry_json import Document
from loopd.storage import stream
from loopd.storage.home import Home
from loopd.storage.raw_sql import RawRow, select
from loopd.storage.stream import Cursor

POLL_SECONDS = 0.25
_MAX_KNOWN_HOSTS = 10_000
_WITH_HOST = "SELECT data FROM journal WHERE run_id = ? AND seq < ? AND data LIKE ? ORDER BY seq"


class EventStream:
    """A reader. It holds one page in memory, and no transaction while its caller works."""

    def __init__(self, home: Home, run_id: str | None, after: str | None) -> None:
        """Read the first page at once, so that a wrong cursor or database is an error here."""
        self._home, self._run_id = home, run_id
        self._cursor = None if after is None else Cursor.parse(after)
        self._hosts: dict[str, str | None] = {}
        self._page = self._next_page()

    def read(self) -> Iterator[Document]:
        """Yield the entries up to the newest."""
        while self._page:
            yield from self._page
            self._page = self._next_page()

    def follow(
        self, *, warn: Callable[[str], None], sleep: Callable[[float], None] = time.sleep
    ) -> Iterator[Document]:
        """Yield the entries as they come, for ever. An outage of the database is waited out."""
        is_outage = False
        while True:
            yield from self._page
            if len(self._page) < stream.PAGE_ROWS:
                sleep(POLL_SECONDS)
            try:
                self._page, is_outage = self._next_page(), False
            except DatabaseUnavailable as error:
                if not is_outage:
                    warn(f"{error} The stream continues once it is back.")
                self._page, is_outage = [], True

    def _next_page(self) -> list[Document]:
        """Read a page, and move the cursor only if all of it could be read."""
        rows = stream.page(self._home, self._run_id, self._cursor)
        hosts = dict(self._hosts) if len(self._hosts) < _MAX_KNOWN_HOSTS else {}
        page = []
        for row in rows:
            run_id = row["run_id"]
            host = hosts[run_id] if run_id in hosts else self._host_before(row)
            document = entry_json.document(row, host)
            hosts[run_id] = document.get("host")
            page.append(document | {"run": run_id, "cursor": str(Cursor.of(row))})
        if rows:
            self._cursor, self._hosts = Cursor.of(rows[-1]), hosts
        return page

    def _host_before(self, row: RawRow) -> str | None:
        """Return the host that the run's earlier entries name last."""
        if not self._home.shared or row["seq"] == 1:
            return None
        host = None
        for earlier in select(self._home, _WITH_HOST, [row["run_id"], row["seq"], '%"host":%']):
            host = entry_json.host_in(entry_json.parse_data(earlier["data"])) or host
        return host
