"""Cuts the power at random moments of a run, and checks that it ends as an undisturbed one does.

make power-cuts ARGS="--cuts 200 --seed 1"
"""

import argparse
import itertools
import random
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from crash.helpers import RUN
from crash.power_cut_run import PowerCutRun
from loopd.runner.driver.step_outcome import MAX_INTERRUPTIONS
from support import disk
from support.disk import Survivors
from support.machine import running_machine

# One more lost step would rightly block the run.
MOST_CUTS_IN_A_RUN = MAX_INTERRUPTIONS - 1
# The share of a run's later cuts that are aimed at the recovery from the cut before.
DURING_RECOVERY = 0.3
# loopd is stuck if it has neither reached the next cut nor ended in this many seconds.
PATIENCE = 120
# No run makes this many calls, so a cut that waits for them comes after `done`.
AFTER_THE_END = sys.maxsize


@dataclass
class Cut:
    survivors: Survivors
    boot: str
    phase: str = "unknown"
    """The run's phase, as the journal has it after the cut."""


@dataclass
class Result:
    number: int
    cuts: list[Cut] = field(default_factory=list)
    repeated: Counter = field(default_factory=Counter)
    failure: str = ""

    @property
    def has_side_steps(self):
        return self.number % 2 == 0


def new_run(machine, side_steps):
    run = PowerCutRun(machine)
    run.with_own_commit()
    run.with_repair_and_rejection()
    run.with_docs()
    if side_steps:
        run.with_side_steps()
    # The scripts alone are so quick that hardly any cut would fall inside a step.
    for phase in ("prepare", *run.calls):
        script = machine.control / f"{phase}.last.sh"
        script.write_text(f"sleep 0.02; {script.read_text()}sleep 0.06\n")
    return run


def wait_for_calls(machine, process, number):
    """Wait until that many scripts have been called, or loopd has ended."""
    deadline = time.monotonic() + PATIENCE
    while len(machine.calls()) < number and process.poll() is None:
        assert time.monotonic() < deadline, "loopd is stuck"
        time.sleep(0.003)


def measure_gaps(folder, side_steps):
    """Return the seconds from an undisturbed run's start to each next call, and on to its end."""
    with running_machine(folder) as machine:
        run = new_run(machine, side_steps)
        process = run.start()
        times = [time.monotonic()]
        while process.poll() is None:
            wait_for_calls(machine, process, len(times))
            times.append(time.monotonic())
        assert process.wait() == 0, process.log.read_text()
        run.check()
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def choose_moments(rng, gaps):
    """Return each cut of a run as a number of calls, and the seconds to wait after those.

    Counting calls keeps a seed's cuts near the same places when the machine's speed changes.
    """
    moments = []
    # The first gap has the checkout and the last has the delivery, so those get more cuts.
    places = [0, *range(len(gaps)), len(gaps) - 1, AFTER_THE_END]
    for calls in sorted(rng.choices(places, k=rng.randint(1, MOST_CUTS_IN_A_RUN))):
        if moments and rng.random() < DURING_RECOVERY:
            calls = 0
        gap = 0 if calls == AFTER_THE_END else gaps[calls]
        moments.append((calls, rng.uniform(0, gap)))
    return moments


def cut_and_resume(machine, result, rng, moments, same_boot):
    run = new_run(machine, result.has_side_steps)
    process = run.start()
    for calls, seconds in moments:
        survivors = rng.choice(list(Survivors))
        new_boot = rng.random() >= same_boot
        write_back = random.Random(rng.random())
        wait_for_calls(machine, process, calls)
        time.sleep(seconds)
        assert process.poll() in (None, 0), f"loopd failed: {process.log.read_text()}"
        cut = Cut(survivors, "new boot" if new_boot else "same boot")
        result.cuts.append(cut)
        run.cut(survivors, new_boot=new_boot, rng=write_back)
        cut.phase = run.phase() or "start"
        process = machine.fork(*(RUN if cut.phase == "start" else ("resume", "job")))
    assert process.wait(PATIENCE) == 0, f"loopd failed: {process.log.read_text()}"
    result.repeated = run.repeated_calls()
    run.check()


def play(root, args, number, gaps):
    folder = root / str(number)
    result = Result(number)
    rng = random.Random(f"{args.seed}-{number}")
    try:
        with running_machine(folder) as machine:
            moments = choose_moments(rng, gaps[result.has_side_steps])
            cut_and_resume(machine, result, rng, moments, args.same_boot)
    except Exception as error:
        (folder / "failure.txt").write_text(traceback.format_exc())
        result.failure = f"{type(error).__name__}: {error}".strip()
    else:
        shutil.rmtree(folder)
    return result


def print_summary(root, args, results, seconds):
    cuts = [cut for result in results for cut in result.cuts]
    failed = [result for result in results if result.failure]
    for result in failed:
        replay = f"--seed {args.seed} --same-boot {args.same_boot} --run {result.number}"
        print(f'{root / str(result.number)}: make power-cuts ARGS="{replay}"')
        for cut in result.cuts:
            print(f"  cut: {cut.phase}, {cut.survivors}, {cut.boot}")
        lines = result.failure.splitlines()
        if len(lines) > 8:
            lines[1:-6] = ["... (the rest is in failure.txt)"]
        print(*(f"  {line}" for line in lines), sep="\n")
    print(f"{len(cuts)} cuts in {len(results)} runs, in {seconds:.0f} s")
    for title, counts in (
        ("phases", Counter(cut.phase for cut in cuts)),
        ("survivors", Counter(cut.survivors for cut in cuts)),
        ("boots", Counter(cut.boot for cut in cuts)),
        ("repeated agent calls", sum((result.repeated for result in results), Counter())),
    ):
        print(f"{title}: {', '.join(f'{name} {n}' for name, n in counts.most_common()) or 'none'}")
    print(f"{len(failed)} failures")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cuts", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--run", type=int, help="play only the run with this number")
    parser.add_argument("--max-failures", type=int, default=10, help="stop after so many")
    parser.add_argument(
        "--same-boot", type=float, default=0.2, help="the share of cuts that keep the boot time"
    )
    args = parser.parse_args()
    if disk.obstacle():
        return f"This needs {disk.REQUIREMENT} ({disk.obstacle()})"
    root = Path(tempfile.mkdtemp(prefix="loopd-power-cuts-"))
    began = time.monotonic()
    gaps = {each: measure_gaps(root / f"undisturbed-{each}", each) for each in (False, True)}
    numbers = itertools.count() if args.run is None else iter([args.run])
    results = []

    def work(_):
        for number in numbers:
            results.append(play(root, args, number, gaps))
            cuts = sum(len(result.cuts) for result in results)
            failures = sum(1 for result in results if result.failure)
            if cuts >= args.cuts or failures >= args.max_failures:
                return

    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(work, range(args.jobs)))
    print_summary(root, args, results, time.monotonic() - began)
    if any(result.failure for result in results):
        return 1
    shutil.rmtree(root)
    return 0


if __name__ == "__main__":
    sys.exit(main())
