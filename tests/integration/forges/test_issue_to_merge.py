"""The whole story on the real Gitea, with only the daemon at work, and that killed all along."""

import os
import signal
from functools import partial
from pathlib import Path

import pytest

from loopd.statemachine.events.forge import ForgeEvent
from loopd.storage.journal import Journal
from loopd.workspace.forges.gitea_api import GiteaApi
from support.night import Night
from support.project import wait_until

BRANCH = "loopd/1-make-it-two"


def die_after_each_effect(log):
    """Kill this daemon after each write to the forge, and each new event that it has caused.

    The first leaves the journal behind the forge, and the second the forge behind the journal.
    """
    call, append = GiteaApi.call, Journal.append

    def die(effect):
        with Path(log).open("a") as file:
            print(effect, file=file)
        os.kill(os.getpid(), signal.SIGKILL)

    def call_and_die(self, method, path, **fields):
        result = call(self, method, path, **fields)
        if method != "GET":
            is_repeated = f"{method} {path} {fields}\n" in Path(log).read_text()
            if not is_repeated:  # an edit may be made again, since that does no harm
                die(f"{method} {path} {fields}")
        return result

    def append_and_die(self, event, *rest):
        entry = append(self, event, *rest)
        effect = f"{event.type} {event!r}"
        if isinstance(event, ForgeEvent) and effect not in Path(log).read_text():
            die(effect)
        return entry

    GiteaApi.call, Journal.append = call_and_die, append_and_die


class DyingDaemon:
    def __init__(self, project):
        self.project, self.process = project, None
        self.log = project.root / "kills"
        self.log.touch()

    def until(self, condition):
        def restart_and_test():
            if self.process is None or self.process.poll() is not None:
                assert self.process is None or self.process.poll() == -signal.SIGKILL
                prelude = partial(die_after_each_effect, str(self.log))
                self.process = self.project.fork("serve", prelude=prelude)
                self.project.daemons.append(self.process)
            return condition()

        return wait_until(restart_and_test, seconds=300)


@pytest.mark.each_database
def test_a_labelled_issue_ends_as_a_pull_request_that_is_ready_to_merge(project, gitea):
    night = Night(project, "2030-03-04T21:59:00+00:00")
    project.configure(follow=True, phases=["implement", "gate", "review", "address"])
    repairs = [
        "echo clean > lint.txt",
        'echo docs > docs.txt; echo "C1: Added." > "$LOOPD_RUN_DIR/replies.md"',
        "echo both > app.txt",
    ]
    project.script(implement="echo two > app.txt", address=repairs)
    issue = gitea.open_issue("Make it two", "It says one.", labels=["loopd"])
    mine = project.git("rev-parse", "HEAD")
    project.loopd("schedule", "add", "nightly", "--cron", "0 22 * * *", "--issues", "loopd")
    night.set_clock("2030-03-04T22:00:01+00:00")
    daemon = DyingDaemon(project)

    def delivered(after=None):
        """Wait until the run is done with a commit other than this, and return that."""
        query = "SELECT head FROM runs WHERE state = 'done'"
        return daemon.until(lambda: [h for (h,) in project.sql(query) if h != after])[0]

    first = delivered()
    [pull] = gitea.pull_numbers()
    gitea.set_check(first, "lint", "failed", "lint.txt is missing")
    second = delivered(after=first)
    gitea.review(pull, None, lines=[("app.txt", 1, "Document this")])
    third = delivered(after=second)
    gitea.push("main", {"app.txt": "three\n"})
    last = delivered(after=third)
    assert gitea.pull_info(pull)["draft"]
    gitea.set_check(last, "lint", "passed")
    gitea.review(pull, "approved")
    daemon.until(lambda: "pull_request_changed" in daemon.log.read_text())
    assert not gitea.pull_info(pull)["draft"]
    daemon.until(lambda: project.sql("SELECT 1 FROM runs WHERE pr_review = 'approved'"))
    gitea.merge(pull)
    daemon.until(lambda: "was merged" in gitea.comments_on_issue(issue)[0][1])

    assert not gitea.issue_is_open(issue)
    assert (gitea.pull_numbers(), len(gitea.comments_on_issue(issue))) == ([pull], 1)
    [_, (author, reply)] = gitea.comments_on_pull(pull)
    assert (author, "> Added." in reply) == ("user", True)
    assert project.calls().count("implement") == 1
    assert project.calls().count("address") == 3
    assert project.calls().count("review") == 4
    assert "lint.txt is missing" in project.prompt("address", 1)
    assert "Document this" in project.prompt("address", 2)
    [run] = project.loopd("status", "--all", "--json").json
    assert (run["status"], run["branch"]) == ("done", BRANCH)
    assert run["pr"] == {"state": "merged", "checks": "passed", "review": "approved"}
    assert project.events(run["id"]).count("follow_up_queued") == 3
    project.loopd("verify", run["id"])
    assert project.git("rev-parse", "HEAD") == mine
    kills = {line.split()[0] for line in daemon.log.read_text().splitlines()}
    assert kills >= {"POST", "PATCH", "follow_up_queued", "pull_request_changed"}
