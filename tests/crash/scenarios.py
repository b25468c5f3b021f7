"""The runs that the crash matrix kills, and how to read what each has made."""

import os
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from pathlib import Path

from crash import helpers, merge_scenarios
from crash.tripwire import BUSY, HELD
from support.consulting import ask, settle
from support.fake_forge import FakeForge
from support.night import Night
from support.plans import WRITE_SCOPE, queue
from support.project import Project, answer, approve, reject
from support.team import on_a_remote, on_remote

SECRET = "hunter2-hunter2"
SAMPLE = 1 if os.environ.get("EVERY_KILL") else 12
SMALL_SAMPLE = 1 if SAMPLE == 1 else 24


@dataclass(frozen=True)
class Scenario:
    name: str
    arrange: Callable[[Project], None]
    """Each step's script must contain `BUSY`, and do the same again if it is repeated."""
    command: tuple[str, ...] = helpers.RUN
    """It must name its run `job`."""
    code: int = 0
    result: Callable[[Project], object] = helpers.delivered_tree
    """Reads what the run has made, which kills must not change."""
    stages: Container[int] | None = None
    """The stages to kill in, if not all. Stage n begins when n phases are completed."""
    next_command: Callable[[Project, tuple[str, ...]], tuple[str, ...]] = helpers.next_command
    """Returns what the user types after a kill."""
    effects: tuple[str, ...] = ()
    """Some effects that the run is known to have, to show that the tripwire sees them."""
    sample: int = SAMPLE
    """One in so many cases is run."""
    shards: int = 3
    """The number of tests that share the cases, if all are run."""
    postgres: bool = False
    loses_the_host: bool = False
    """After a kill of everything, the home is deleted too."""
    has_side_steps: bool = False
    """Each step's script must then contain `HELD`."""


def two_rounds(project):
    helpers.arrange_two_rounds(project, BUSY)
    # `docs` would only repeat the effects of the other coders' phases. The soak test has it.
    project.configure(phases=["implement", "gate", "review", "address", "git"])


def tree_after_two_rounds(project):
    assert project.sql("SELECT round FROM runs") == [(2,)]
    return helpers.delivered_tree(project)


def side_by_side(project):
    """Script a round of three reviewers, whose second has to be asked again.

    That one's side step gets its turn. The third's is collected, and the clean check is stopped.
    """
    reviewers = ["review", "security", "api-compat"]
    project.configure(parallel_checks=True, phases=["implement", "gate", *reviewers])
    is_asked_again = 'grep -q "not a valid verdict" "$CONTROL/prompt.security.$n"'
    project.script(
        implement=f"{BUSY}; echo two > app.txt",
        gate=HELD.format("clean_check"),
        **{name: f"{HELD.format(name)}; {approve()}" for name in ("review", "api-compat")},
        security=f"{HELD.format('security')}; "
        f"if {is_asked_again}; then {approve()}; else {answer('Hm.')}; fi",
    )


def tree_with_three_approvals(project):
    ends = [data for event, data in helpers.journaled(project) if event == "phase_completed"]
    approvals = sorted(end["phase"] for end in ends if "verdict" in end["result"])
    assert approvals == ["api-compat", "review", "security"]
    return helpers.delivered_tree(project)


def screened(project):
    """Script a run whose commits loopd withholds, rewrites and adds to."""
    project.commit({".gitignore": ".env\n", "requirements.txt": "old\n"})
    project.write({".env": f"API_KEY={SECRET}\n"})
    project.configure(
        phases=["implement", "gate", "address"], copy=[".env"], setup=[[str(project.agent_script)]]
    )
    build = r"printf 'built\0' > app.bin"
    format_the_code = "grep -q TWO app.txt || echo TWO > app.txt"
    project.script(
        prepare=f"mkdir -p deps; {BUSY}; cp requirements.txt deps/installed",
        implement=f"echo two > app.txt; echo new > requirements.txt; {build}; "
        "grep KEY .env > settings.py; git add -A; git add -f .env; git commit -qm Mine; "
        f"{BUSY}",
        address=f"{BUSY}; echo safe > settings.py",
        gate=f"{build}; {BUSY}; {format_the_code}; cmp requirements.txt deps/installed",
    )


def screened_history(project):
    assert not project.has_object_with(SECRET)
    assert {"setup_outdated", "gate_changed_files"} <= set(project.events())
    changed = project.git("log", "--format=", "--name-only", "main..loopd/job").split()
    assert set(changed) == {"app.txt", "requirements.txt", "settings.py"}
    assert (project.show("app.txt"), project.show("settings.py")) == ("TWO", "safe")
    return project.git("log", "--format=%s %T", "main..loopd/job"), helpers.delivered_tree(project)


def proving(project):
    project.configure(phases=["implement", "gate"], prove_tests=True, clean_check=False)
    project.script(
        implement=f"{BUSY}; echo two | tee app.txt > app_test.txt",
        gate=f"{BUSY}; [ ! -e app_test.txt ] || cmp app.txt app_test.txt",
    )


def tree_with_proven_tests(project):
    assert project.status()["tests_proven"] is True
    return helpers.delivered_tree(project)


def planned(project):
    project.commit({"task.md": "Build two parts."})
    project.configure(phases=["implement", "review", "address"], gate=[])
    project.script(
        plan=f"{BUSY}; {answer(queue(None, None))}",
        plan_review=f"{BUSY}; {approve()}",
        implement=f"{BUSY}; {WRITE_SCOPE}",
        review=f"{BUSY}; {approve()}",
    )


def tree_after_two_scopes(project):
    assert project.events().count("scope_completed") == 2
    return helpers.delivered_tree(project)


def plan_and_backups(project):
    return {path.name: path.read_text() for path in project.repo.glob("task.md*")}


def consulted(project):
    """Script a coder that asks in the middle of its work, and goes on once it has the answer."""
    project.configure(
        phases=["implement"],
        gate=[],
        engines={"default": {"name": "scripted"}, "consultant": {"model": "wise"}},
    )
    is_answered = 'grep -q "In words" "$CONTROL/prompt.implement.$n"'
    project.script(
        implement=f"if {is_answered}; then {BUSY}; echo two > app.txt; "
        f"else echo half > half.txt; {BUSY}; {ask('How?')}; fi",
        consultant=f"{BUSY}; {settle('In words.', 'task', 'Make it two')}",
    )


def tree_after_one_answer(project):
    assert project.events().count("question_settled") == 1
    return helpers.delivered_tree(project)


def commit_to_review(project):
    project.commit({"app.txt": "two\n"})
    project.script(review_draft=f"{BUSY}; {reject()}", review_judge=f"{BUSY}; {reject()}")


def work_item(project):
    project.commit({"item.md": "---\nstatus: TODO\n---\nMake it two\n"})
    project.configure(phases=["review"], preset="work-item")
    project.script(review=f"{BUSY}; {approve()}")


def item_without_ids(project):
    text = (project.repo / "item.md").read_text()
    assert text.count("APPROVED") == text.count("UNDER REVIEW") == 1
    return [line for line in text.splitlines() if not line.startswith(("<!--", "###"))]


def scheduled(project):
    night = Night(project)
    night.notify()
    project.script(implement=f"{BUSY}; echo two > app.txt")
    project.write({"job.md": "---\nrepeat: true\n---\nMake it two"}, night.tasks)
    project.loopd("schedule", "add", "nightly", "--cron", "0 23 * * *", "--batch", night.tasks)
    night.set_clock("2030-03-04T23:00:00Z")


def one_trigger_and_its_notification(project):
    assert project.sql("SELECT outcome FROM firings") == [("fired",)]
    assert "nightly has ended: 1 done" in (project.root / "inbox").read_text()
    return helpers.delivered_tree(project)


def published(project, kind="gitlab"):
    project.forge = project.closing.enter_context(FakeForge(project, kind))
    project.configure(phases=["implement", "address"], publish=kind, squash=True)
    first_commit = "grep -q one app.txt && echo 1 > app.txt && git commit -qam One"
    project.script(implement=f"{first_commit}; {BUSY}; echo two > app.txt")


def one_pull_request(project):
    run = project.status()
    forge = project.forge
    [pull] = (pull for pull in forge.pulls if pull["state"] == "open")
    assert (pull["url"], forge.tip(run["branch"])) == (run["pr_url"], run["head"])
    return len(forge.pulls), project.git("log", "--format=%an %T", f"main..{run['branch']}")


def fixed_by_hand_while_main_moved(project):
    published(project, "github")
    project.configure(squash=None)
    reply = 'echo "C1: One is too few." > "$LOOPD_RUN_DIR/replies.md"'
    project.script(implement="echo two > two.txt", address=f"{BUSY}; echo both > app.txt; {reply}")
    worktree = Path(project.run()["worktree"])
    project.commit({"fix.txt": "by hand\n"}, worktree)
    project.write({"app.txt": "not even committed\n"}, worktree)
    project.commit({"app.txt": "on main\n"})
    project.git("push", "-q", "origin", "main")


def both_branches(project):
    assert project.show("app.txt") == "not even committed"
    assert project.show("fix.txt", "loopd/job-on-main") == "by hand"
    assert project.events().count("changes_requested") == 1
    last_prompt = project.prompt("address", project.calls().count("address"))
    assert all(said in last_prompt for said in ("> 1 | two", "Why two?"))
    assert project.sql("SELECT 1 FROM journal WHERE CAST(data AS text) LIKE '%One is too few.%'")
    return one_pull_request(project)


def on_a_url(project):
    helpers.arrange_two_rounds(project, BUSY)
    project.configure(phases=["implement", "gate"])
    project.script(implement=f"echo two > app.txt; {BUSY}; echo new > new.txt")
    project.git("config", "--global", f"url.{on_a_remote(project)}.insteadOf", URL)


def tree_on_the_remote(project):
    assert project.sql("SELECT head FROM runs") == [(on_remote(project, "rev-parse", "loopd/job"),)]
    return on_remote(project, "diff", "main", "loopd/job")


def repeat_until_journaled(project, command):
    resumed = project.sql(
        "SELECT 1 FROM journal WHERE event IN ('run_resumed', 'changes_requested')"
    )
    return command[:2] if resumed else command


URL = "https://git.localhost/team/app.git"
REQUEST = ("resume", "job", "--comment", "two.txt:1", "Why two?")
SERVE = ("serve", "--until-idle")
SCENARIOS = [
    Scenario(
        "two rounds",
        two_rounds,
        result=tree_after_two_rounds,
        effects=("git init", "git commit", "git index-pack", "git update-ref"),
        sample=1,
    ),
    Scenario(
        "screening",
        screened,
        result=screened_history,
        effects=("git index-pack", "git reset"),
    ),
    # From the start of the round until the second reviewer's verdict.
    Scenario(
        "side steps",
        side_by_side,
        result=tree_with_three_approvals,
        stages=(3, 4, 5),
        effects=("stop",),
        sample=SMALL_SAMPLE,
        has_side_steps=True,
    ),
    # The step with the test files, and the one on the base alone.
    Scenario("prove tests", proving, result=tree_with_proven_tests, stages=(3, 4)),
    # From the plan's acceptance, and from the end of each scope. `plan` has the stages before.
    Scenario(
        "scopes",
        planned,
        (*helpers.RUN, "--plan"),
        result=tree_after_two_scopes,
        stages=(3, 6, 9),
    ),
    Scenario(
        "consultant", consulted, result=tree_after_one_answer, stages=(1,), sample=SMALL_SAMPLE
    ),
    Scenario(
        "plan",
        planned,
        ("plan", "task.md", "-n", "job"),
        result=plan_and_backups,
        effects=("file",),
    ),
    Scenario(
        "review",
        commit_to_review,
        ("review", "--last", "1", "-n", "job"),
        code=3,
        result=lambda project: project.status()["findings"],
    ),
    # From the trigger to the worktree, and from the run's end to the notification.
    Scenario(
        "daemon",
        scheduled,
        SERVE,
        result=one_trigger_and_its_notification,
        stages=(0, 3),
        next_command=lambda project, command: command,
    ),
    Scenario(
        "publish",
        published,
        result=one_pull_request,
        stages=(2,),
        effects=("git push", "forge POST"),
    ),
    Scenario(
        "reopen onto",
        fixed_by_hand_while_main_moved,
        (*REQUEST, "--message", "One more change", "--onto", "main"),
        result=both_branches,
        next_command=repeat_until_journaled,
        effects=("git push", "forge PATCH", "forge POST"),
    ),
    Scenario(
        "integration",
        merge_scenarios.four_members,
        ("integrate", "-n", "job", "-y"),
        result=merge_scenarios.integrated,
        sample=SMALL_SAMPLE,
        shards=12,
    ),
    Scenario(
        "update",
        merge_scenarios.main_moved_with_a_conflict,
        ("resume", "job", "--update"),
        result=merge_scenarios.updated,
        sample=SMALL_SAMPLE,
        next_command=repeat_until_journaled,
    ),
    Scenario(
        "work item",
        work_item,
        ("run", "-f", "item.md", "-n", "job", "-y"),
        result=item_without_ids,
        effects=("file",),
    ),
]
SCENARIOS += [
    replace(scenario, name=f"{scenario.name}, postgresql", postgres=True, sample=SAMPLE, effects=())
    for scenario in SCENARIOS
    if SAMPLE == 1 or scenario.name in ("two rounds", "daemon")
]
SCENARIOS.append(
    Scenario(
        "lost host",
        on_a_url,
        (*helpers.RUN, "--repo", URL),
        result=tree_on_the_remote,
        effects=("git push",),
        shards=8,
        postgres=True,
        loses_the_host=True,
    )
)
