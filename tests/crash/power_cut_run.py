"""The run whose power is cut, and what must be true afterwards.

The checks use only loopd's commands, git, and what the scripts have recorded.
"""

import subprocess
from collections import Counter

from crash.helpers import REVIEWERS, RUN, add_second_reviewer
from support.project import approve, reject

CODERS = ("implement", "address", "docs")
AGENTS = (*CODERS, *REVIEWERS)
# A file of several pages can be written back in part.
LINES = 4000
LONG_TEXT = "".join(f"{number}\n" for number in range(1, LINES + 1))
WRITE_LONG_TEXT = f"seq {LINES} >"

BASE = {"README.md": "# App\n", "app.txt": "one\n", "src/kept.txt": LONG_TEXT, "old.txt": "old\n"}
SETUP = f"mkdir -p deps; {WRITE_LONG_TEXT} deps/lib"
WRITE_BACK = "sync --file-system ."
# The gate does not read the coder's new files, so it cannot save loopd from delivering empty ones.
GATE = f"seq {LINES} | cmp -s - deps/lib || complain 'the gate found deps/lib damaged'"
OWN_COMMIT = (
    f"{WRITE_LONG_TEXT} src/own.txt; "
    "git add src/own.txt && { git diff --cached --quiet || git commit -qm 'Add own.txt'; } "
    "|| complain 'git failed for the coder'"
)
IMPLEMENT = (
    "echo two > app.txt; rm -f old.txt; echo '# Guide' > GUIDE.md; "
    f"mkdir -p lib; {WRITE_LONG_TEXT} lib/new.txt"
)
IMPLEMENTED = {
    "README.md": "# App\n",
    "GUIDE.md": "# Guide\n",
    "app.txt": "two\n",
    "src/kept.txt": LONG_TEXT,
    "lib/new.txt": LONG_TEXT,
}
DOCS = "echo '# Docs' > README.md; echo '# Usage' > USAGE.md"
DOCUMENTED = {"README.md": "# Docs\n", "USAGE.md": "# Usage\n"}


class PowerCutRun:
    """A run with setup, a coder, a gate and a reviewer. A repeated step does the same again."""

    def __init__(self, machine):
        self.machine = machine
        self.files = dict(IMPLEMENTED)
        """What the branch must have in the end."""
        self.calls = Counter(implement=1, review=1)
        """The calls of agents in an undisturbed run."""
        self.may_repeat = Counter()
        machine.commit(BASE)
        machine.git("branch", "feature")
        machine.git("tag", "v1")
        machine.write({"app.txt": "stashed\n"})
        machine.git("stash", "-q")
        machine.write({"notes.txt": "not committed\n"})
        # With the phase fixed, they do the same in whichever checkout loopd runs them.
        script = str(machine.agent_script)
        machine.configure(
            setup=[["env", "LOOPD_PHASE=prepare", script]],
            gate=[["env", "LOOPD_PHASE=gate", script]],
        )
        complain = 'complain() { echo "$1" >> "$CONTROL/complaints"; exit 1; }\n'
        first_line, rest = machine.agent_script.read_text().split("\n", 1)
        machine.agent_script.write_text(f"{first_line}\n{complain}{rest}")
        machine.script(prepare=SETUP, implement=IMPLEMENT, gate=GATE)
        machine.with_database()

    def with_checkout_written_back(self):
        """Sync the disk after setup, as the kernel has done by the time a real coder works."""
        self.machine.script(prepare=[f"{SETUP}; {WRITE_BACK}", SETUP])

    def with_own_commit(self):
        self.machine.script(implement=f"{OWN_COMMIT}; {IMPLEMENT}")
        self.files["src/own.txt"] = LONG_TEXT

    def with_docs(self):
        self.machine.script(docs=DOCS)
        self.files |= DOCUMENTED
        self.calls["docs"] = 1

    def with_repair_and_rejection(self):
        finding = "fix.txt is missing"
        # It goes by its prompt, since the files may have the work of a lost call in them.
        address = (
            f'if grep -qF "{finding}" "$CONTROL/prompt.address.$n"; '
            f"then {WRITE_LONG_TEXT} fix.txt; "
            "else echo three > app.txt; echo repair > repair.txt; fi"
        )
        self.machine.script(
            gate=f"{GATE}; ! grep -q two app.txt",
            review=f"if [ -e fix.txt ]; then {approve()}; else {reject(finding)}; fi",
            address=address,
        )
        self.files |= {"app.txt": "three\n", "repair.txt": "repair\n", "fix.txt": LONG_TEXT}
        self.calls.update(address=2, review=1)

    def with_side_steps(self):
        """Add a reviewer, which runs beside the first. Call this after the others."""
        add_second_reviewer(self.machine)
        self.machine.configure(parallel_checks=True)
        self.calls["security"] = self.calls["review"]

    def start(self):
        """Start the run in the background. All that the user had before is safe on the disk."""
        self.users_own = self._read_users_own()
        self.machine.disk.sync()
        return self.machine.fork(*RUN)

    def phase(self):
        """Return the run's phase, `created` or `done`, or None if there is no run yet."""
        runs = self.machine.loopd("status", "--all", "--json").json
        if not runs:
            return None
        [run] = runs
        return "done" if run["status"] == "done" else run["phase"] or "created"

    def cut(self, survivors, **options):
        """Cut the power, and check the user's repository before loopd can repair anything."""
        self.machine.cut_power(survivors, **options)
        in_flight = self._agent_in_flight()
        if in_flight in CODERS:
            self.may_repeat[in_flight] += 1
        if in_flight in ("docs", *REVIEWERS):  # what a lost `docs` has changed keeps no approval
            self.may_repeat.update(REVIEWERS)
        self._check_repository("after the cut")

    def repeated_calls(self):
        return self._agent_calls() - self.calls

    def finish(self):
        """Resume the run, and check how it ends."""
        resumed = self.machine.loopd("resume", "job", code=None)
        assert resumed.code == 0, f"resume exited with {resumed.code}: {resumed.text}"
        self.check()

    def check(self):
        machine = self.machine
        status = machine.status()
        assert status["status"] == "done", f"the run is {status['status']}"
        complaints = machine.control / "complaints"
        assert not complaints.exists(), complaints.read_text()
        self.check_branch(status["head"])
        assert not self.calls - self._agent_calls(), f"missing calls: {machine.calls()}"
        assert not self.repeated_calls() - self.may_repeat, f"repeated calls: {machine.calls()}"
        machine.loopd("verify")
        assert not machine.processes(), "a process is left"
        self._git("after the resume", "gc", "--quiet", "--prune=now")
        self._check_repository("after the resume")

    def check_branch(self, commit):
        """Check that the user's repository has the branch at this commit, with each file whole."""
        tip = self.machine.git("rev-parse", "loopd/job")
        assert tip == commit, f"the branch is at {tip}, and the journal at {commit}"
        found = {
            name: self._git("on the branch", "show", f"loopd/job:{name}")
            for name in self.machine.files()
        }
        wrong = {
            name: f"{len(found[name])} bytes" if name in found else "missing"
            for name in sorted({*found, *self.files})
            if found.get(name) != self.files.get(name)
        }
        assert not wrong, f"wrong files on the branch: {wrong}"

    def _agent_calls(self):
        return Counter(call for call in self.machine.calls() if call in AGENTS)

    def _agent_in_flight(self):
        """Return the last agent that was called, unless it is a coder whose gate has started."""
        gate_started = False
        for call in reversed(self.machine.calls()):
            if call in AGENTS:
                return None if gate_started and call in CODERS else call
            if call == "gate":
                gate_started = True
        return None

    def _check_repository(self, when):
        self._git(when, "fsck", "--full", "--no-dangling")
        now = self._read_users_own()
        assert now == self.users_own, f"{when}, the user has {now} instead of {self.users_own}"

    def _read_users_own(self):
        git = self.machine.git
        refs = git("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
        return {
            "refs": [
                ref for ref in refs if not ref.startswith(("refs/loopd/", "refs/heads/loopd/"))
            ],
            "checkout": git("--no-optional-locks", "status", "--porcelain", "--branch"),
            "config": git("config", "--local", "--list"),
        }

    def _git(self, when, *args):
        """Return git's exact output."""
        done = subprocess.run(
            ["git", *args], cwd=self.machine.repo, env=self.machine.env, capture_output=True
        )
        out, err = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
        assert done.returncode == 0, f"git {args[0]} fails {when}: {err}{out}"
        return out
