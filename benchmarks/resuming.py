"""`resume` of a long run and of a short one. Each starts one coder, which fails at once."""

import hashlib
import math
import re
from contextlib import closing
from functools import partial

from measuring import Measurement, medians
from sqlalchemy import insert, update

from loopd.statemachine.fold import fold
from loopd.storage import chain, projection, tables
from loopd.storage.database import Database
from loopd.storage.home import Home
from support.plans import RECURRING, WRITE_SCOPE, findings
from support.project import Project, approve

SHORT, LONG = 100, 10_000
BLOCKED = 3


def measure(folder):
    resumes = [partial(resume, blocked(folder / str(n), n)) for n in (SHORT, LONG)]
    short, long = medians(*resumes, times=5)
    yield Measurement(
        f"`resume` with {LONG:,} events, to the end of its first step",
        f"{long:.2f} s, against {short:.2f} s with {SHORT}",
        long / short,
    )


def resume(project):
    before = len(project.calls())
    process = project.spawn("resume", "job", "-y")
    assert process.wait() == BLOCKED, process.log.read_text()
    assert project.calls()[before:] == ["implement"], process.log.read_text()


def blocked(folder, events):
    """A recurring plan whose scopes each had a rejection, an answer and an approval."""
    project = Project(folder)
    project.configure(retries=0, max_scopes=1000)
    project.script(
        implement=[WRITE_SCOPE, "exit 1"],
        review=[findings("The empty list is not handled.", "No test covers it."), approve()],
        address="echo two > app.txt; echo 'F1: fixed. F2: fixed, with a test.'",
    )
    process = project.spawn("run", "-t", RECURRING, "-n", "job", "-y")
    assert process.wait() == BLOCKED, process.log.read_text()
    process = project.spawn("resume", "job", "-y")
    assert process.wait() == BLOCKED, process.log.read_text()
    [(run_id,)] = project.sql("SELECT id FROM runs")
    with closing(Database(Home(project.home))) as database, database.writing() as connection:
        real, run = chain.read_rows(connection, run_id), chain.load(connection, run_id)
        added = []
        for link in continued(real, events):
            link = link._replace(seq=run.seq + 1, from_state=run.state, prev_hash=run.hash)
            data = re.sub(r'"step":\d+', f'"step":{run.steps + 1}', link.data)
            link = link._replace(data=data, hash=link._replace(data=data).digest())
            run = fold(run, link.entry())
            added.append(link._asdict())
        connection.execute(insert(tables.journal), added)
        connection.execute(update(tables.runs), projection.summary(run))
    assert run.seq >= events
    return project


def continued(real, events):
    """The real scope again and again, with commits and findings of its own. The last is real."""
    first = next(n for n, link in enumerate(real) if link.from_state == "implement")
    last = next(n for n, link in enumerate(real) if link.event == "scope_completed")
    scope, (resumed, *failure) = real[first : last + 1], real[-3:]
    yield resumed
    for number in range(math.ceil((events - len(real)) / len(scope)), 0, -1):
        for link in scope:
            data = re.sub(r"\bF([12])\b", rf"F{number}\1", link.data)
            yield link._replace(data=re.sub(r"\b[0-9a-f]{40}\b", partial(other, number), data))
    yield from scope
    yield from failure


def other(number, commit):
    return hashlib.sha1(f"{number} {commit[0]}".encode()).hexdigest()
