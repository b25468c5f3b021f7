"""Measures loopd beside its baselines: `make bench`, or `make bench ARGS="status appends"`."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

NAMES = ("status", "resuming", "appends", "steps", "crowd", "idle", "large_repository", "growth")


def main(names):
    if unknown := set(names) - set(NAMES):
        sys.exit(f"there is no benchmark {min(unknown)}. Choose from: {', '.join(NAMES)}")
    missed = 0
    for name in names or NAMES:
        with tempfile.TemporaryDirectory(prefix="loopd-bench-") as folder:
            for row in import_module(name).measure(Path(folder)):
                target = f"at {'most' if row.at_most else 'least'} {row.target:g}"
                verdict = "met" if row.met else "MISSED"
                print(
                    f"{row.what}\n  {row.found}\n  {row.value:.3g}, {target}: {verdict}", flush=True
                )
                missed += not row.met
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
