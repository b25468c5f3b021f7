"""Plays a night of tasks under `loopd serve`, while what it needs comes and goes.

make chaos ARGS="--seed 2"
"""

import argparse
import math
import shutil
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from chaos import faults, measures, timetable, verdict
from chaos.world import World
from loopd.statemachine import states

# A night in which no step is completed for this long, with no fault present, is stuck.
HANG_SECONDS = 120
POLL_SECONDS = 0.5
SHORT = {
    "tasks": 4, "jobs": 2, "seconds": (2, 3), "overlap": 0, "think": 0.2, "timeout": 600,
    "within": math.inf,
}  # fmt: skip


class ChaosNight:
    def __init__(self, world):
        self.world = world
        self.began = time.time()
        self._calm_since = self.began
        self._interrupted = threading.Event()

    def play(self, groups):
        for group in groups:
            self._play_group(group)
        self._wait_for(lambda: False)

    def _play_group(self, group):
        world, first = self.world, group.faults[0]
        self._wait_for(lambda: self._tasks_begun() >= group.after_tasks)
        self._keep_work_ahead()
        cue = world.remote.cue if first.kind == "remote" else world.model.cue
        cue.arm()
        self._wait_for(cue.has_arrived, poll=0.05)
        if first.delay or not cue.has_arrived():
            cue.release()
        if not cue.has_arrived():
            return
        time.sleep(first.delay)
        now = time.time()
        if first.delay and not measures.runs_at_work(world.journal(), now):
            first.delay = 0  # it has ended between two runs, so the next request is held instead
            self._play_group(group)
            return
        first.began = now
        with ThreadPoolExecutor() as pool:
            delays = [0, *(fault.delay for fault in group.faults[1:])]
            try:
                list(pool.map(self._strike, group.faults, delays, [cue] * len(delays)))
            finally:
                self._interrupted.set()  # after Ctrl-C, each fault gives back what it took
        self._interrupted.clear()
        self._calm_since = time.time()
        self._keep_work_ahead()
        self._wait_for(lambda: measures.recovery(group, world.journal()) is not None)

    def _keep_work_ahead(self):
        """Let each fault find work and leave some, however fast or slow the machine is."""
        world = self.world
        if world.options.short and self._tasks_begun() == len(world.tasks):
            world.queue(2)

    def _tasks_begun(self):
        return len({turn.task for turn in self.world.model.turns})

    def _strike(self, fault, delay, cue):
        self._interrupted.wait(delay)
        fault.began = fault.began or time.time()  # loopd can notice it before it is complete
        with faults.KINDS[fault.kind](self.world, fault):
            cue.release()
            self._say(f"{fault} for {fault.seconds:.0f} s")
            self._interrupted.wait(fault.seconds)
        fault.ended = time.time()

    def _wait_for(self, condition, poll=POLL_SECONDS):
        """Wait until the condition is true, or no more can be expected of the night."""
        checked_at = 0
        while not condition():
            if time.time() > checked_at + POLL_SECONDS:
                checked_at = time.time()
                if self._is_over():
                    return
            time.sleep(poll)

    def _is_over(self):
        journal = self.world.journal()
        progress = [entry.at for entry in journal if entry.event == "phase_completed"]
        if time.time() > max(self._calm_since, *progress, 0) + HANG_SECONDS:
            return True
        return set(measures.run_states(journal).values()) in (
            {states.DONE}, {states.BLOCKED}, {states.DONE, states.BLOCKED},
        )  # fmt: skip

    def _say(self, text):
        done = list(measures.run_states(self.world.journal()).values()).count(states.DONE)
        print(f"{time.time() - self.began:4.0f} s, {done} done: {text}", flush=True)


def _kinds(text):
    kinds = text.replace(",", " ").split()
    for kind in kinds:
        if kind not in faults.KINDS:
            raise argparse.ArgumentTypeError(f"{kind} is none of {', '.join(faults.KINDS)}")
    return kinds


def parse_options(arguments):
    parser = argparse.ArgumentParser(
        prog="make chaos",
        description=__doc__.splitlines()[0],
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--seed", type=int, default=1, help="chooses the faults, their order and their lengths")
    add("--tasks", type=int, default=60, help="the number of runs")
    add("--jobs", type=int, default=4, help="runs at once")
    add("--faults", type=_kinds, default=",".join(faults.KINDS), help="the kinds of fault")
    add("--rounds", type=int, default=1, help="how often each kind is the first of a group")
    add("--seconds", type=float, nargs=2, default=(5, 30), help="the shortest and longest fault")
    add("--overlap", type=float, default=0.5, help="the chance that a second fault joins one")
    add("--think", type=float, default=2, help="the seconds that the model takes for a reply")
    add("--timeout", type=int, default=28, help="loopd's `timeout`, which a freeze outlasts")
    add("--within", type=float, default=30, help="the seconds in which work must go on")
    add("--postgres", action="store_true", help="keep the runs in PostgreSQL")
    add("--keep", action="store_true", help="keep the night's files, even if it passes")
    add("--short", action="store_true", help="short faults, few tasks, no --within")
    if parser.parse_args(arguments).short:
        parser.set_defaults(**SHORT)
    return parser.parse_args(arguments)


def main():
    options = parse_options(sys.argv[1:])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    groups = timetable.draw(options)
    root = Path(tempfile.mkdtemp(prefix="loopd-chaos-"))
    print(f"seed {options.seed}, {options.tasks} tasks, in {root}", flush=True)
    with World(root, options) as world:
        try:
            world.start()
        except PermissionError as error:
            sys.exit(f"{error}. It needs root, to mount disks and to make a cgroup.")
        night = ChaosNight(world)
        night.play(groups)
        misses = verdict.judge(world, groups, night.began)
    began = time.strftime("%H:%M:%S", time.gmtime(night.began))
    print(f"The night began at {began} UTC, and took {time.time() - night.began:.0f} s.")
    print(*(f"MISS: {miss}" for miss in misses), "failed" if misses else "passed", sep="\n")
    if misses or options.keep:
        print(f"The home is {world.home}, and the daemon's output is in {root}/serve.log.")
    else:
        shutil.rmtree(root)
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
