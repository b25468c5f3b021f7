"""Plays a run's life with a real journal and no processes, and notes what has really happened."""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from itertools import count

from hypothesis import strategies as st

from loopd.common.redaction import Secrets
from loopd.config.pipelines import pipeline_of
from loopd.config.schema import Config
from loopd.statemachine import events, results, side_steps
from loopd.statemachine.event_parts import QueueEntry, RunBase, Stop
from loopd.statemachine.events.checks import SideStepDropped
from loopd.statemachine.events.forge import PullRequestRead
from loopd.statemachine.events.messages import MessageReceived
from loopd.statemachine.forge_parts import PullStatus
from loopd.statemachine.pipeline import FrozenInputs
from loopd.statemachine.table import next_state
from loopd.statemachine.verdict import Verdict
from loopd.storage import batches, clock, outages
from loopd.storage.journal import Journal

_PIPELINE = pipeline_of(Config(phases=["implement", "review", "security", "address"]))
_AGENTS = ("agent", "address", "review")
_BASE = dict.fromkeys(["base", "base_tree", "base_branch"], "base")
_IDS = count()

_seconds = st.integers(0, 90)
_prices = st.sampled_from([None, None, 0.0, 0.1, 0.25, 1.3])
_flags = st.booleans()
ENDINGS = ("in its turn", "collected", "dropped", "after a crash", "lost host")
_MOVES = {
    "step": (_seconds, _prices),
    "side_by_side": (_seconds, _prices, _seconds, _prices, st.sampled_from(ENDINGS)),
    "killed_agent": (_seconds, _prices),
    "dead_daemon": (_seconds, _prices, _seconds, _flags, _flags),
    "usage_limit": (_seconds, _seconds),
    "outage": (_seconds, _seconds),
    "next_night": (_seconds, _seconds),
    "lost_host": (_seconds,),
    "pause": (_seconds,),
}
_moves = [st.tuples(st.just(name), *arguments) for name, arguments in _MOVES.items()]
plots = st.lists(st.one_of(_moves[0], *_moves), max_size=12)


class Life:
    """`seconds` is the true time of each kind, and `prices` the true calls of each batch."""

    def __init__(self, database, monkeypatch, jumps=()):
        self.database, self.now = database, datetime(2030, 1, 1, tzinfo=UTC)
        self.seconds, self.prices, self.batches = Counter(), defaultdict(list), []
        self.kills = 0
        self._jumps = list(jumps)
        monkeypatch.setattr(clock, "now", lambda: self.now)
        self.id = f"run{next(_IDS)}"
        created = events.RunCreated(
            **dict.fromkeys(["id", "name", "repo", "worktree", "branch"], self.id),
            **_BASE,
            pipeline=_PIPELINE,
            frozen_inputs=FrozenInputs(task="task"),
            queue_entry=QueueEntry(),
        )
        self.journal = Journal.create(database, created, Secrets())
        self.carry_over()

    @property
    def run(self):
        return self.journal.run

    def play(self, plot):
        with self.journal:
            self.spend("queue", 3)
            self.write(events.RunStarted(new_base=RunBase(**_BASE)))
            for name, *arguments in plot:
                if self.run.stopped:
                    self.spend("stopped", 7)
                    self.write(events.RunResumed(message="more"))
                self.spend("overhead", 1)
                getattr(self, name)(*arguments)
            if not self.run.stopped:
                self.write(events.RunCancelled())
        return self

    def spend(self, kind, seconds):
        self.seconds[kind] += seconds
        self.now += timedelta(seconds=seconds)

    def write(self, event):
        self.journal.append(event, next_state(self.run, event), "test", Secrets())
        if self._jumps:
            self.now += timedelta(seconds=self._jumps.pop())

    def carry_over(self):
        batch = batches.Batch(f"batch{next(_IDS)}", "nightly", "")
        with self.database.writing() as connection:
            batches.add(connection, batch)
            batches.add_runs(connection, batch.id, [self.id])
        self.batches.append(batch.id)

    def begin(self, seconds, price):
        """Start a step, let it work, and return the fields that its last event must have."""
        fields = self.start(self.run.state, seconds, price)
        self.spend("step", seconds)
        return fields

    def start(self, phase, seconds, price):
        engine = "acme" if self.run.as_if_in(phase).kind in _AGENTS else None
        own = {"step": self.run.steps + 1, "phase": phase}
        self.write(events.StepStarted(**own, engine=engine, is_side=phase != self.run.state))
        if engine:
            self.prices[self.batches[-1]].append(price)
        return own | {"seconds": seconds, "usage": results.Usage(cost_usd=engine and price)}

    def side_by_side(self, seconds, price, side_seconds, side_price, ending):
        """Go on to the first reviewer, and run the second beside it."""
        while not self.run.stopped and self.run.state != "review":
            self.step(1, None)
        if self.run.stopped or not side_steps.candidates(self.run):
            return
        if ending == "lost host":
            self.start("review", 0, None)
            self.lost_host(seconds, "security")
            return
        first = self.start("review", seconds, price)
        side = self.start("security", side_seconds, side_price)
        self.spend("step", max(seconds, side_seconds))
        if ending == "after a crash":
            self.spend("outage", 5)
            self.write(events.RunResumed())
        self.spend("overhead", 1)
        if ending in ("collected", "dropped"):
            self.write(events.StepInterrupted(**first))
        else:
            self.complete(recovered=ending == "after a crash", **first)
        self.spend("overhead", 1)
        if ending == "dropped":
            self.write(SideStepDropped(detail="it failed", is_out_of_turn=True, **side))
        else:
            self.complete(is_out_of_turn=ending == "collected", **side)

    def complete(self, **fields):
        kind, tree = self.run.kind, self.run.progress.tree
        if kind == "review":
            result = results.Reviewed(tree=tree, head=tree, verdict=Verdict(verdict="APPROVED"))
        elif kind in _AGENTS:
            tree = f"tree{self.run.steps}"
            result, fields["work"] = results.Coded(), results.Work(head=tree, tree=tree)
        else:
            result = results.Prepared() if kind == "prepare" else results.Delivered(tree=tree)
        self.write(events.PhaseCompleted(result=result, **fields))

    def step(self, seconds, price):
        fields = self.begin(seconds, price)
        self.spend("overhead", 2)
        self.complete(**fields)

    def killed_agent(self, seconds, price):
        fields = self.begin(seconds, price)
        self.write(events.StepFailed(stop=Stop(reason="engine_failed"), transient=True, **fields))
        if not self.run.stopped:
            self.kills += 1

    def dead_daemon(self, seconds, price, dead, is_carried_over, ends_step_first):
        fields = self.begin(seconds, price)
        self.spend("outage", dead)
        if is_carried_over:
            self.carry_over()
        self.spend("outage", 1)
        if ends_step_first:
            self.write(events.StepInterrupted(recovered=True, **fields))
        else:
            self.write(MessageReceived(message="meanwhile"))
        self.spend("overhead" if ends_step_first else "outage", 1)
        self.write(events.RunResumed())
        self.spend("overhead", 1)
        if not ends_step_first:
            self.complete(recovered=True, **fields)

    def usage_limit(self, limit, queue):
        fields = self.begin(1, None)
        wake_at = clock.stamp(self.now + timedelta(seconds=limit))
        self.write(events.UsageLimitHit(wake_at=wake_at, **fields))
        self.spend("wait", limit)
        self.spend("queue", queue)
        self.write(events.RunResumed())

    def outage(self, seconds, queue):
        disk = f"disk{next(_IDS)}"
        outages.record(self.database, outages.new(disk, "a disk", "it is full", "outage"))
        self.write(events.RunDeferred(stop=Stop(reason="outage"), resource=disk))
        self.spend("outage", seconds)
        self.write(PullRequestRead(status=PullStatus()))  # this ends no wait
        self.spend("outage", 1)
        outages.end(self.database, disk)
        self.spend("queue", queue)
        self.write(events.RunResumed())

    def next_night(self, day, queue):
        self.write(events.RunDeferred(stop=Stop(reason="batch_budget")))
        self.spend("wait", day + 1)
        self.carry_over()
        self.spend("queue", queue)
        self.write(events.RunResumed())

    def lost_host(self, seconds, phase=None):
        self.start(phase or self.run.state, 0, None)
        self.spend("outage", seconds)
        self.write(events.HostChanged(host=self.run.host, worktree=self.id))
        self.spend("overhead", 1)
        self.write(events.RunResumed())

    def pause(self, seconds):
        self.write(events.RunPaused())
        self.spend("stopped", seconds)
        self.write(events.RunResumed(queue=True))
        self.spend("queue", 2)
        self.write(events.RunStarted())
