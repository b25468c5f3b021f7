"""The user's folders for loopd's state and config, which are the XDG ones on every platform.

Release 0.1.0 used `Application Support` on macOS. The space in that name breaks many Makefiles in
a workspace, so it is used only by those who already have their files there.
"""

import os
import sys
from pathlib import Path


def state() -> Path:
    """Return the default `LOOPD_HOME`."""
    return _folder("XDG_STATE_HOME", ".local/state", ("loopd.db", "runs", "host"))


def config() -> Path:
    """Return the folder of the user's `config.toml`."""
    return _folder("XDG_CONFIG_HOME", ".config", ("config.toml", "env"))


def _folder(variable: str, default: str, contents: tuple[str, ...]) -> Path:
    """Return the configured folder, or the default unless only the old one has such contents."""
    configured = Path(os.environ.get(variable, "").strip(), "loopd")
    if configured.is_absolute():
        return configured
    folder = Path.home() / default / "loopd"
    if sys.platform != "darwin":
        return folder
    old = Path.home() / "Library/Application Support/loopd"
    in_use = (place for place in (folder, old) if any((place / name).exists() for name in contents))
    return next(in_use, folder)
