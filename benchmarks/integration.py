"""What `loopd integrate` costs for 20 members, with no clash and with a hidden one."""

import subprocess

from measuring import Measurement, medians

from support.integration import GATE, Landing, changelog, statuses
from support.night import Night
from support.project import Project

MEMBERS = 20
BY_HAND = 'git switch -qC by-hand main; for b; do git merge -q --no-ff "loopd/$b" || exit; done'


def measure(folder):
    project = Project(folder)
    landing = Landing(Night(project))
    plain = [f"task-{number:02}" for number in range(1, MEMBERS)]
    for name in plain:
        landing.task(name, changelog(name))
    landing.task("renames", "echo new > lib.defines", changelog("renames"))
    landing.task("calls", "echo old > mine.calls", changelog("calls"))
    landing.work()
    project.script(address="echo new > mine.calls")
    yield from _without_clash(landing, ["renames", *plain])
    yield from _with_clash(landing, plain[:-1])


def _without_clash(landing, members):
    project, calls = landing.project, []
    clone = project.root / "clone"
    project.git("clone", "-q", ".", str(clone))
    project.git("fetch", "-q", "origin", "refs/heads/loopd/*:refs/heads/loopd/*", cwd=clone)
    project.write({".git/info/attributes": "CHANGELOG.md merge=union\n"}, clone)

    def with_loopd():
        landing.forget_calls()
        assert statuses(landing.integrate(*members)) == dict.fromkeys(members, "merged")
        calls.append(project.calls())

    def by_hand():
        script, env = f"{BY_HAND}\n{GATE}", project.env | {"CONTROL": str(project.root)}
        command = ["sh", "-c", script, "sh", *members]
        subprocess.run(command, cwd=clone, env=env, check=True, capture_output=True)

    seconds, baseline = medians(with_loopd, by_hand, times=5)
    checks = [each.count("gate") for each in calls]
    agents = max(len(each) - each.count("gate") for each in calls)
    assert min(checks) > 0
    title = f"An integration of {MEMBERS} members with no clash"
    yield Measurement(f"{title}: clean checks", f"{checks} in five runs", max(checks), target=1)
    yield Measurement(f"{title}: agent calls", "the most in five runs", agents, target=0)
    figures = f"{seconds:.2f} s, against {baseline:.2f} s for `git merge` of each and one gate"
    yield Measurement(f"{title}: time", figures, seconds / baseline)


def _with_clash(landing, others):
    """Put the member that calls the old name at each place after the one that renames it."""
    counts = []
    for index in range(len(others) + 1):
        members = ["renames", *others[:index], "calls", *others[index:]]
        landing.forget_calls()
        found = statuses(landing.integrate(*members))
        assert list(found) == members
        assert found == dict.fromkeys(members, "merged") | {"calls": "repaired"}
        counts.append(landing.project.calls().index("address"))
    yield Measurement(
        f"One hidden clash among {MEMBERS} members: runs of the gate before the repair",
        f"{counts} with the culprit at places 2 to {MEMBERS}",
        max(counts),
        target=9,
    )
