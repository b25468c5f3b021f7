"""Tells whether a file has changed."""

from pathlib import Path


def file_digest(path: Path) -> str:
    import hashlib  # slow to load, and most lists do without

    try:
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
    except OSError:
        return ""
