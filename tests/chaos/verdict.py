"""Prints what happened in a night, and lists its misses."""

import json
from collections import Counter

from chaos import measures
from loopd.common.text import one_line
from support import figures
from support.journal_counts import CountedRun

COLUMNS = "{:>6}  {:<36}  {:>7}  {:>9}  {:>8}  {:>11}"


def judge(world, groups, began):
    """Print the night's table and figures, and return the misses."""
    journal, runs = world.journal(), world.runs()
    played = [group for group in groups if group.faults[0].began]
    misses = [f"{group.faults[0]} never struck" for group in groups if group not in played]
    print("\n" + COLUMNS.format("at", "faults", "lasted", "hit", "went on", "slowest run"))
    for group in played:
        misses += _judge_group(world, group, journal, began)
    print()
    misses += _judge_runs(world, runs)
    misses += _judge_calls(world, played, runs, began)
    misses += _judge_figures(world, runs)
    verified = world.loopd("verify")
    print(f"verify: exit {verified.returncode}")
    if verified.returncode:
        misses.append(f"verify failed:\n{verified.stdout}{verified.stderr}")
    print(f"exits of the daemon, other than kills: {world.daemon.own_exits() or 'none'}")
    return misses


def _seconds(value):
    return "never" if value is None else f"{value:.1f} s"


def _judge_group(world, group, journal, began):
    first = group.faults[0]
    name = " + ".join(map(str, group.faults))
    server = {"model": world.model, "remote": world.remote}.get(first.kind)
    if server:
        hits = sum(first.began <= at <= first.ended for at in server.refusals)
    else:
        hits = len(measures.runs_at_work(journal, first.began))
    recovery = measures.recovery(group, journal)
    cells = (
        f"{first.began - began:.0f} s",
        name,
        _seconds(group.ended - first.began),
        f"{hits} {'calls' if server else 'runs'}",
        _seconds(recovery),
        _seconds(measures.slowest_run(group, journal)),
    )
    print(COLUMNS.format(*cells))
    if not hits:
        yield f"{name} hit no work"
    if recovery is None or recovery > world.options.within:
        yield f"after {name}, work went on: {_seconds(recovery)}"


def _judge_runs(world, runs):
    done = [run for run in runs if run["status"] == "done"]
    published = [run for run in done if world.is_published(run)]
    total = len(world.tasks)
    print(f"done: {len(done)} of {total}, and on the remote: {len(published)}")
    if len(published) != total:
        yield f"only {len(published)} of {total} runs are done and on the remote"
    others = [run for run in runs if run not in done]
    for (status, reason), number in Counter((r["status"], r["reason"]) for r in others).items():
        example = next(run for run in others if (run["status"], run["reason"]) == (status, reason))
        detail = one_line(example["detail"] or "", 400)
        yield f"{number} {status} ({reason}), such as {example['name']}: {detail}"


def _judge_calls(world, groups, runs, began):
    turns = world.model.turns
    faults = [fault for group in groups for fault in group.faults]
    repeats = list(measures.repeats(turns, faults, {run["name"]: run["id"] for run in runs}))
    answered = {(turn.task, turn.role) for turn in turns if turn.answered_at}
    unexcused = [repeat for repeat in repeats if not repeat.excuse]
    print(f"agent calls: {len(answered)} finished, {len(unexcused)} repeated")
    for answer, again, excuse in repeats:
        text = (
            f"the {answer.role} of {answer.task} was answered at "
            f"{answer.answered_at - began:.1f} s, and asked again at {again.at - began:.1f} s"
        )
        if excuse:
            print(f"  not counted: {text}, but {excuse}")
        else:
            yield text


def _judge_figures(world, runs):
    counted = [
        CountedRun(run["id"], json.loads(world.loopd("history", run["id"], "--json").stdout))
        for run in runs
    ]
    with world.dashboard() as get:
        number, wrong = figures.check(get, counted)
    print(f"figures on the dashboard: {number} compared with the journals, {len(wrong)} wrong")
    return wrong
