"""Limits the size of output. It keeps both ends, where a log has its cause and its summary."""

MAX_BYTES = 30_000


class Clipped:
    """Collects any amount of output in constant memory."""

    def __init__(self, limit: int = MAX_BYTES) -> None:
        self._half, self._head, self._tail, self._size = limit // 2, b"", b"", 0

    def add(self, data: bytes) -> None:
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-self._half :]
        self._size += len(data)

    def __str__(self) -> str:
        omitted = self._size - len(self._head) - len(self._tail)
        gap = f"\n[... {omitted:,} bytes left out ...]\n".encode() if omitted else b""
        return (self._head + gap + self._tail).decode(errors="replace")


def clip(text: str, limit: int = MAX_BYTES) -> str:
    clipped = Clipped(limit)
    clipped.add(text.encode(errors="replace"))
    return str(clipped)
