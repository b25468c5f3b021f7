"""Bounded output. A log's cause is often in its head and its verdict in its tail, so both stay."""

MOST_BYTES = 30_000


class Clipped:
    """Takes any amount of output in constant memory."""

    def __init__(self, most: int = MOST_BYTES) -> None:
        self._half, self._head, self._tail, self._size = most // 2, b"", b"", 0

    def add(self, data: bytes) -> None:
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-self._half :]
        self._size += len(data)

    def __str__(self) -> str:
        lost = self._size - len(self._head) - len(self._tail)
        gap = f"\n[... {lost:,} bytes left out ...]\n".encode() if lost else b""
        return (self._head + gap + self._tail).decode(errors="replace")


def clip(text: str, most: int = MOST_BYTES) -> str:
    clipped = Clipped(most)
    clipped.add(text.encode(errors="replace"))
    return str(clipped)
