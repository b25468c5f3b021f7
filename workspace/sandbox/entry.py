"""Starts a sandbox that has a network, and is its proxy for as long as it runs.

python -I -S entry.py JOB_AS_JSON

In a step this is the supervisor's child, so the network outlives loopd. Its code is in `outside/`,
which imports only the standard library.
"""

import importlib
import os
import sys

if __name__ == "__main__":
    # Without `site`, Python cannot find the package under its full name.
    sys.path.append(os.path.dirname(__file__))
    sys.exit(importlib.import_module("outside.main").main(sys.argv[1]))
