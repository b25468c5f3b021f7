"""Measures loopd beside its baselines: `make bench`, or `make bench ARGS="status appends"`."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

NAMES = (
    "status",
    "resuming",
    "appends",
    "steps",
    "crowd",
    "idle",
    "large_repository",
    "imports",
    "integration",
    "sandbox",
    "growth",
    "run_page",
    "overview",
)


def main(names):
    unknown = set(names) - set(NAMES)
    if unknown:
        sys.exit(f"there is no benchmark {min(unknown)}. Choose from: {', '.join(NAMES)}")
    missed = False
    for name in names or NAMES:
        with tempfile.TemporaryDirectory(prefix="loopd-bench-") as folder:
            for measurement in import_module(name).measure(Path(folder)):
                print(measurement, flush=True)
                missed |= measurement.misses_target
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
