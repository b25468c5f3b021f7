"""A night whose runs are merged, with a gate and a coder that a test can follow."""

from support.project import approve

# It is red if a file `*.calls` names something that no file `*.defines` has.
GATE = """
git rev-parse HEAD >> "$CONTROL/checked"
for name in $(cat *.calls 2>/dev/null); do
    cat *.defines | grep -qx "$name" || { echo "undefined: $name"; exit 1; }
done
"""
KEEP_BOTH = "sed -i '/^[<=>]\\{7\\}/d' *.txt"
PHASES = ["implement", "gate", "review", "address", "git"]


class Landing:
    """Its tasks run with no check, which is quicker. The checks are on once they are done."""

    def __init__(self, night):
        self.night, self.project = night, night.project
        self.project.commit({"lib.defines": "old\n", "CHANGELOG.md": "# Changes\n\n- Began.\n"})
        self.project.with_database()
        self.task = night.task

    def work(self, *args, code=0):
        runs = self.night.batch(*args, code=code)
        self.turn_checks_on()
        return runs

    def turn_checks_on(self, **keys):
        self.project.configure(phases=PHASES, **keys)
        self.project.script(gate=GATE, review=approve(), address="true")
        self.forget_calls()

    def forget_calls(self):
        for name in ("calls", "checked"):
            (self.project.control / name).unlink(missing_ok=True)

    def integrate(self, *args, code=0):
        return self.project.loopd("integrate", "-n", "all", "-y", "--json", *args, code=code).json

    def resume(self, *args, code=0, run="all"):
        self.forget_calls()
        return self.project.loopd("resume", run, "--json", *args, code=code).json

    def subjects(self, branch="loopd/all"):
        """Return the subjects on the branch itself, oldest first."""
        options = ("--first-parent", "--reverse", "--format=%s")
        return self.project.git("log", *options, f"main..{branch}").splitlines()

    def agent_calls(self):
        return [phase for phase in self.project.calls() if phase != "gate"]

    def review_diff(self, run, name="changes.diff"):
        return (self.project.home / "runs" / run["id"] / "review/exchange" / name).read_text()


def changelog(entry):
    return f"sed -i '2a - {entry}' CHANGELOG.md"


def statuses(run):
    return {member["name"]: member["status"] for member in run["members"]}


def member(run, name):
    return next(each for each in run["members"] if each["name"] == name)


def merge_of(name):
    return f"Merge branch 'loopd/{name}'"
