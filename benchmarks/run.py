"""Measures loopd beside its baselines: `make bench`, or `make bench ARGS="batch status"`.

Each file of this folder that defines `measure` is a benchmark.
"""

import sys
import tempfile
from importlib import import_module
from pathlib import Path


def benchmarks():
    files = sorted(Path(__file__).parent.glob("*.py"))
    return [file.stem for file in files if "\ndef measure(folder" in file.read_text()]


def main(names):
    known = benchmarks()
    unknown = set(names) - set(known)
    if unknown:
        sys.exit(f"there is no benchmark {min(unknown)}. Choose from: {', '.join(known)}")
    missed = False
    for name in names or known:
        with tempfile.TemporaryDirectory(prefix="loopd-bench-") as folder:
            for measurement in import_module(name).measure(Path(folder)):
                print(measurement, flush=True)
                missed |= measurement.misses_target
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
