"""A journal entry as `history` and `events` print it. This module stays light, for `events`."""

import json
from collections.abc import Mapping
from typing import Any

# A dictionary, because `from` cannot be a field's name, and `host` may be absent.
Document = dict[str, Any]
COLUMNS = ("seq", "at", "event", "from", "to", "actor", "data", "hash")
_STORED_AS = {"from": "from_state", "to": "to_state"}


def columns(row: Mapping[str, Any]) -> Document:
    """Return the values of a row of `journal`, by the names in `COLUMNS`."""
    return {name: row[_STORED_AS.get(name, name)] for name in COLUMNS}


def document(row: Mapping[str, Any], earlier_host: str | None) -> Document:
    """Return an entry as a JSON object. In a team, it also has the host that the run was on."""
    data = parse_data(row["data"])
    host = host_in(data) or earlier_host
    return columns(row) | {"data": data} | ({"host": host} if host else {})


def parse_data(data: str) -> object:
    """Parse an entry's JSON, or return damaged text as it is. `verify` reports the damage."""
    try:
        return json.loads(data)
    except ValueError:
        return data


def host_in(data: object) -> str | None:
    return data.get("host") if isinstance(data, dict) else None
