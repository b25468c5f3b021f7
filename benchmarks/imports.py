"""What a run's own repository adds to a coder's step, against the commit that it needs anyway."""

import os
import subprocess
from dataclasses import replace
from unittest import mock

from large_repository import FILES, create_project
from measuring import Measurement, medians

from loopd.queries import history
from loopd.runner.base.context import Context
from loopd.runner.git import changes
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.workspace import files

REFS, SHORT_HISTORY, LONG_HISTORY, TIMES = 20_000, 100, 100_000, 21


def measure(folder):
    projects = [_project(folder / str(length), length) for length in (SHORT_HISTORY, LONG_HISTORY)]
    with mock.patch.dict(os.environ, projects[0].env, clear=True):
        short, long = map(Step, projects)
        commit, added, _, added_with_history = medians(
            short.commit, short.add_ons, long.commit, long.add_ons, times=TIMES
        )
    yield Measurement(
        f"What the private repository adds to a step, with {FILES:,} files and {REFS:,} refs",
        f"{added * 1000:.0f} ms, against {commit * 1000:.0f} ms for `git add` and `git commit`",
        added / commit,
        target=1,
    )
    yield Measurement(
        f"The same after {LONG_HISTORY:,} commits",
        f"{added_with_history * 1000:.0f} ms, against {added * 1000:.0f} ms after {SHORT_HISTORY}",
        added_with_history / added,
        target=1.25,
    )


class Step:
    """The two parts of a step's work with git, in the workspace of a finished run."""

    def __init__(self, project):
        home = Home(project.home)
        run = history.last_valid_state(Database(home), project.run()["id"])
        self.context = Context(home, run)
        self.status = self.context.workspace.status()

    def commit(self):
        workspace = self.context.workspace
        for number in range(5):
            with (workspace.path / f"src/{number}/0/file_{number * 1000}.py").open("a") as file:
                file.write("# more\n")
        workspace.git("add", "--all")
        workspace.git("commit", "-qm", "More")

    def add_ons(self):
        """Do all that a step would not need if the workspace shared the user's repository."""
        context, workspace = self.context, self.context.workspace
        known = context.run.progress.head
        workspace.git_dir.inherit_refs(but=context.branch.name)
        files.sync_filesystem(workspace.path)
        workspace.settings.restore()
        status = replace(self.status, head=workspace.git("rev-parse", "HEAD"))
        context.branch.take(known, status, check=lambda tip: None)
        work = changes.save_work(context, status, by_coder=True)
        assert context.branch.tip() == work.head != known
        progress = context.run.progress.replace(head=work.head, tree=work.tree)
        context.run = context.run.replace(progress=progress, seq=context.run.seq + 1)


def _project(folder, commits):
    project = create_project(folder)
    project.configure(phases=["implement"])
    commit = "commit refs/heads/main\nmark :{}\ncommitter Test <test@localhost> {} +0000\ndata 0\n"
    lines = [commit.format(1, 1) + "from refs/heads/main^0\n"]
    lines += [commit.format(n, n) for n in range(2, commits + 1)]
    lines += [f"reset refs/tags/v{n}\nfrom :{n * commits // REFS + 1}\n" for n in range(REFS)]
    options = {"cwd": project.repo, "env": project.env, "check": True}
    subprocess.run(["git", "fast-import", "--quiet"], input="".join(lines).encode(), **options)
    project.git("pack-refs", "--all")
    return project
