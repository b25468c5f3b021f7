"""Kills runs at random moments, and checks that each still ends as an undisturbed one does.

make soak ARGS="--kills 1000 --seed 1"
"""

import argparse
import itertools
import json
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from crash import helpers
from loopd.runner.driver.step_outcome import MAX_INTERRUPTIONS
from support import forking
from support.project import Project

SLOW = ("plain", "slow hook", "slow checkout", "slow hook and slow checkout")
CONDITIONS = [each + steps for each in SLOW for steps in (" with side steps", "")]
SIDE_BY_SIDE = (*helpers.REVIEWERS, "clean_check")
# The longest that loopd lives between kills, in seconds. A whole run takes a few times this.
LONGEST_LIFE = 1.2


def new_project(folder, condition, *, side_steps=True):
    project = Project(folder)
    helpers.arrange_two_rounds(project, "sleep 0.1")
    if "side steps" in condition:
        helpers.add_second_reviewer(project)
        project.configure(parallel_checks=side_steps)
    if "checkout" in condition:
        project.commit({".gitattributes": "*.txt filter=slow\n"})
        project.git("config", "filter.slow.smudge", "sleep 0.08; cat")
    if "hook" in condition:
        # It also rewrites a file and fails once, as formatters do.
        project.hook(
            "pre-commit", "sleep 0.3; grep -q '^$' new.txt || { echo >> new.txt; exit 1; }"
        )
    return project


def kill_until_done(folder, condition, rng, expected):
    """Kill and resume one run until it is done. Return the kills, by victims and state."""
    project = new_project(folder, condition)
    kills = Counter()
    lost = {}
    try:
        for attempt in itertools.count():
            process = helpers.start(project, helpers.next_command(project))
            code = forking.finish(process, rng.uniform(0, LONGEST_LIFE * (1 + attempt / 10)))
            if code != -signal.SIGKILL:
                assert code == 0, f"loopd exited with {code}"
                break
            state = "start"
            if helpers.has_run(project):
                [(state,)] = project.sql("SELECT state FROM runs")
            victims = rng.choice(["loopd alone", "everything"])
            at_risk = [state, *(SIDE_BY_SIDE if state in SIDE_BY_SIDE else ())]
            if max(Counter(lost.values())[phase] for phase in at_risk) >= MAX_INTERRUPTIONS - 1:
                victims = "loopd alone"  # one more lost step would rightly block the run
            if victims == "everything":
                project.reboot()
                lost |= helpers.running_steps(project)
            kills[victims, state] += 1
        may_repeat = [call for phase in lost.values() for call in helpers.calls_in(phase)]
        may_repeat += helpers.calls_in("clean_check") * helpers.needless_checks(project)
        if has_lost_docs_with_changes(project):  # an approval does not outlast that
            may_repeat += helpers.REVIEWERS
        helpers.check(project, expected, may_repeat)
    finally:
        project.reboot()
    shutil.rmtree(folder)
    return kills


def has_lost_docs_with_changes(project):
    rows = project.sql("SELECT data FROM journal WHERE from_state = 'docs'")
    return any((json.loads(data).get("work") or {}).get("lost") for (data,) in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=3)
    args = parser.parse_args()
    root = Path(tempfile.mkdtemp(prefix="loopd-soak-"))
    began = time.monotonic()
    expected, kills, runs, failures = {}, [], [], []
    for number, condition in enumerate(CONDITIONS):
        # One step at a time, the run makes only the calls that are needed.
        project = new_project(root / f"undisturbed-{number}", condition, side_steps=False)
        assert helpers.complete(project, helpers.RUN) == 0
        expected[condition] = helpers.outcome(project)

    def work(worker):
        for number in itertools.count(worker, args.jobs):
            if len(kills) >= args.kills or len(failures) >= 5:
                return
            condition = CONDITIONS[number % len(CONDITIONS)]
            folder = root / str(number)
            try:
                rng = random.Random(f"{args.seed}-{number}")
                kills.extend(
                    kill_until_done(folder, condition, rng, expected[condition]).elements()
                )
                runs.append(condition)
            except AssertionError:
                failures.append(f"{folder} ({condition})\n{traceback.format_exc()}")

    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(work, range(args.jobs)))
    print(f"{len(kills)} kills in {len(runs)} runs, in {time.monotonic() - began:.0f} s")
    for title, counts in (
        ("runs", runs),
        ("victims", [victims for victims, _ in kills]),
        ("states", [state for _, state in kills]),
    ):
        print(f"{title}: {', '.join(f'{name} {n}' for name, n in Counter(counts).most_common())}")
    print(*failures, f"{len(failures)} failures", sep="\n")
    if not failures:
        shutil.rmtree(root)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
