"""Starts a sandbox that has a network, and is its proxy for as long as it runs.

python -I -S entry.py JOB_AS_JSON

In a step this is the supervisor's child, so the network outlives loopd. Its code is in `outside/`,
which imports only the standard library.
"""

import gc
import os
import sys

if __name__ == "__main__":
    # Without `site`, Python cannot find the package under its full name.
    sys.path.append(os.path.dirname(__file__))
    gc.disable()  # imports leave no garbage
    outside = __import__("outside.main").main  # importlib is slow to load
    gc.freeze()
    gc.enable()
    os._exit(outside.main(sys.argv[1]))  # loopd would wait while Python frees its modules
