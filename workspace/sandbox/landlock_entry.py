"""Enters Landlock, and starts a command.

python -I -S landlock_entry.py RULES_AS_JSON COMMAND...

It starts for every reviewer, so it does without `site` and pathlib.
"""

import gc
import json
import os
import shutil
import signal
import sys


def _enter(rules: dict[str, list[str]]) -> None:
    sys.path += rules["libraries"]
    from landlock import FSAccess, Ruleset

    ruleset = Ruleset()
    reading = FSAccess.EXECUTE | FSAccess.READ_FILE | FSAccess.READ_DIR
    for paths, rights in ((rules["read"], reading), (rules["write"], FSAccess.all())):
        for path in filter(os.path.exists, paths):
            usable = FSAccess.all() if os.path.isdir(path) else FSAccess.all_file()  # noqa: PTH112
            ruleset.allow(path, rules=rights & usable)
    ruleset.apply()


def main(rules: str, *argv: str) -> None:
    """Enter the sandbox, and replace this process with the command.

    Python's own library may be unreadable in the sandbox, and any function that is written in
    Python may import a module, as `os.execvp` does. So all the work comes first, and only plain
    system calls follow `_enter`.
    """
    cannot_start = f"cannot start {argv[0]} in the sandbox: "
    program = shutil.which(argv[0])
    if program is None:
        sys.exit(cannot_start + "it is not installed or not executable")
    prefix = os.fsencode(cannot_start)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    _enter(json.loads(rules))
    try:
        os.execv(program, argv)
    except OSError as error:
        os.write(2, prefix + f"{error.strerror}\n".encode(errors="replace"))
        os._exit(1)


if __name__ == "__main__":
    gc.disable()  # imports leave no garbage
    main(*sys.argv[1:])
