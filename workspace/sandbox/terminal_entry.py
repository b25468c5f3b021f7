"""Runs a command in a new session, which has a given terminal as its own.

python -I -S terminal_entry.py TERMINAL COMMAND...
"""

import os
import subprocess
import sys


def main(terminal: str, *argv: str) -> int:
    """Start the command as a child, since a process that leads a group cannot begin a session."""
    device = os.open(terminal, os.O_RDWR | os.O_NOCTTY)
    code = subprocess.call(argv, preexec_fn=lambda: os.login_tty(device), close_fds=False)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
