"""Hashes a file, so that a later change to it can be detected."""

from pathlib import Path


def file_digest(path: Path) -> str:
    """Return the file's SHA-256, or an empty string if it cannot be read."""
    import hashlib  # slow to import, and most listings do not need it

    try:
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
    except OSError:
        return ""
