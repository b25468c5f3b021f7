"""Starts the supervisor, which runs one step's commands and outlives loopd.

python -I -S supervisor.py STEP_FOLDER LOCK_DESCRIPTOR...

Its code is in `supervision/`. That imports only a few modules of the standard library, since a
hundred supervisors may be in memory at once. It imports them all at the start, since loopd may be
reinstalled during the step.
"""

import gc
import os
import sys


def main(folder: str, *locks: str) -> None:
    """Supervise the step in `folder`. A daemon of release 0.1.0 imports and calls this."""
    for descriptor in locks:  # the commands must not keep the step's lock held
        os.set_inheritable(int(descriptor), False)
    # Without `site`, Python cannot find the package under its full name.
    sys.path.append(os.path.dirname(__file__))
    gc.disable()  # imports leave no garbage
    step = __import__("supervision.step").step  # importlib is slow to load
    gc.freeze()
    gc.enable()
    step.Supervisor(folder).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # all is on disk, and loopd would wait while Python frees its modules
