"""Lists processes: through `/proc` on Linux, which may lack `ps`, and through `ps` elsewhere."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress

# A session's id is a pid, and no system goes through all its pids in this time.
REUSE_SECONDS = 5
_PS = ("/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "rss=", "-o", "etime=", "-o", "stat=")


class ProcessRow:
    def __init__(self, pid: int, parent: int, started: float, resident_bytes: int = 0) -> None:
        self.pid, self.parent, self.started = pid, parent, started
        self.resident_bytes = resident_bytes
        self.session = os.getsid(pid)


def unchanged_sessions(table: list[ProcessRow], sessions: set[int], seen_at: float) -> set[int]:
    """Return those of the sessions whose ids still mean what they did at the time `seen_at`.

    An id is not used again while its session has a member. One that is old enough is the proof.
    """
    proven = {row.session for row in table if row.started <= seen_at + REUSE_SECONDS}
    # Start times are only known to the second.
    new_leaders = {row.pid for row in table if row.started > seen_at + 1}
    return (sessions & proven) - new_leaders


def members_of(table: list[ProcessRow], sessions: Iterable[int]) -> list[ProcessRow]:
    """Return the processes in these sessions, and in each session that one of them has started."""
    known = set(sessions)
    while True:
        members = {row.pid: row for row in table if row.session in known}
        started = {row.session for row in table if row.parent in members} - known
        if not started:
            return list(members.values())
        known |= started


def from_ps() -> list[ProcessRow]:
    """Return the living processes. Raise OSError if `ps` cannot be started."""
    reader, writer = os.pipe()
    with open(reader, "rb") as output:
        try:
            ps = os.posix_spawn(_PS[0], _PS, {}, file_actions=[(os.POSIX_SPAWN_DUP2, writer, 1)])
        finally:
            os.close(writer)
        lines = output.readlines()
    os.waitpid(ps, 0)
    now, table = time.time(), []
    for line in lines:
        with suppress(OSError, ValueError):  # it has ended meanwhile, as `ps` itself has
            pid, parent, kilobytes, age, state = line.split()
            if not state.startswith(b"Z"):
                started = now - _seconds(age)
                table.append(ProcessRow(int(pid), int(parent), started, int(kilobytes) * 1024))
    return table


def _seconds(age: bytes) -> int:
    """Parse `[[days-]hours:]minutes:seconds`."""
    parts = reversed(age.replace(b"-", b":").split(b":"))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def descendants() -> list[int]:
    """Return this process's descendants, on Linux."""
    own = os.getpid()
    # With these lists, the cost does not grow with the machine's other processes.
    has_lists = os.path.exists(f"/proc/{own}/task/{own}/children")
    by_parent = {} if has_lists else _children_by_parent()
    found = [own]
    for pid in found:
        found += _listed_children(pid) if has_lists else by_parent.pop(pid, [])
    return list(dict.fromkeys(found[1:]))


def _listed_children(pid: int) -> list[int]:
    lists = (read(f"/proc/{pid}/task/{thread}/children") for thread in names(f"/proc/{pid}/task"))
    return [int(child) for listed in lists for child in listed.split()]


def _children_by_parent() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, names("/proc")):
        after_name = read(f"/proc/{name}/stat").rpartition(b")")[2].split()
        if after_name:
            children.setdefault(int(after_name[1]), []).append(int(name))
    return children


def read(path: str) -> bytes:
    """Return one of the kernel's files, or nothing if it is gone or is not ours to read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def numbers(path: str) -> dict[bytes, int]:
    """Return the numbers in a file of the kernel whose lines are each a name and a value."""
    rows = (line.split() for line in read(path).splitlines())
    return {row[0].rstrip(b":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}
