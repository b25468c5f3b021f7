"""All that a night needs: the disks, the repository, its remote, the model and the daemon."""

import json
import re
import sqlite3
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from typing import NamedTuple
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import psycopg

from chaos import disks
from chaos.installation import Installation
from chaos.model import Model
from chaos.remote import Remote
from chaos.service import ManagedDaemon, pids_cgroup
from support.postgres_server import Postgres
from support.project import WITHOUT_DOCS, toml, wait_until

# Like a real gate, it needs processes and room on the disk.
GATE = "mkdir -p build && sleep 0.5 && cat *.txt > build/all"
JOURNAL = "SELECT run_id, at, event, from_state, to_state, data FROM journal ORDER BY at"


class JournalEntry(NamedTuple):
    run: str
    at: float
    event: str
    source: str
    dest: str
    is_out_of_turn: bool = False
    """It ends a side step, and so says nothing of the phase `source`."""


class World(ExitStack):
    def __init__(self, root, options):
        super().__init__()
        self.root = root
        self.options = options
        self.home = root / "home-disk/loopd"
        self.repo = root / "repository-disk/project"
        self.tasks = []
        self.postgres = None
        self._journal = []
        # Built from nothing, so that no run can reach the machine's own agents or keys.
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(root / "user"),
            "TMPDIR": str(root / "tmp"),
            "LOOPD_HOME": str(self.home),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "ANTHROPIC_API_KEY": "dummy-key-for-the-stand-in",
            "SSL_CERT_DIR": str(root / "tmp"),  # the real ones are slow to load
        }

    def start(self):
        """Set everything up, queue the tasks, and start the daemon."""
        for name in ("user", "tmp", "tasks"):
            (self.root / name).mkdir()
        disks.enter_private_namespace()
        self.enter_context(disks.mounted(self.home.parent, 128 + 2 * self.options.tasks))
        self.enter_context(disks.mounted(self.repo.parent, 64 + self.options.tasks))
        cgroup = self.enter_context(pids_cgroup()) if "processes" in self.options.faults else None
        self.installation = Installation(self.root / "installation")
        self.model = self.enter_context(Model(self.options.think))
        self.remote = self.enter_context(Remote(self.root / "remote.git", self.env))
        if self.options.postgres:
            self.postgres = self.enter_context(Postgres())
            self.env["LOOPD_DATABASE_URL"] = self.postgres.new_database("empty")
        self._make_repository()
        self.queue(self.options.tasks)
        # The command that `loopd serve --install` writes into a unit.
        serve = [self.installation.python, "-P", "-m", "loopd.cli", "serve", "--jobs"]
        command = [*serve, str(self.options.jobs)]
        self.daemon = ManagedDaemon(self.root, command, self.env, cgroup)
        self.callback(self.daemon.close)

    def queue(self, count):
        """Queue that many new tasks, as one batch."""
        first = len(self.tasks) + 1
        folder = self.root / f"tasks/from-{first}"
        folder.mkdir()
        for task in (f"chore-{number}" for number in range(first, first + count)):
            (folder / f"{task}.md").write_text(f"Add the file {task}.txt.\n")
            self.tasks.append(task)
        queued = self.loopd("batch", folder, "--repo", self.repo, "--queue")
        assert queued.returncode == 0, queued.stderr

    def _make_repository(self):
        (self.root / "user/.gitconfig").write_text("[user]\nname = Test\nemail = test@localhost\n")
        config = {
            "phases": WITHOUT_DOCS,
            "gate": [GATE],
            "publish": "push",
            "timeout": self.options.timeout,
            "engines": {"default": "anthropic"},
            "adapters": {"anthropic": {"base_url": self.model.url}},
        }
        files = {
            "loopd.toml": "".join(f"{key} = {toml(value)}\n" for key, value in config.items()),
            ".gitignore": "build/\n",
            "app.txt": "one\n",
        }
        self.repo.mkdir()
        for name, text in files.items():
            (self.repo / name).write_text(text)
        for command in (
            ("init", "--bare", "--initial-branch=main", self.remote.path),
            ("init", "--initial-branch=main"),
            ("add", "."),
            ("commit", "--message=Start"),
            ("remote", "add", "origin", self.remote.url),
            ("push", "--set-upstream", "origin", "main"),
        ):
            done = self.run("git", "-C", self.repo, *command)
            assert done.returncode == 0, done.stderr

    def run(self, *command):
        return subprocess.run(command, env=self.env, cwd=self.root, capture_output=True, text=True)

    def loopd(self, *args):
        return self.run(self.installation.loopd, *args)

    def runs(self):
        listed = self.loopd("status", "--all", "--json")
        assert listed.returncode == 0, listed.stderr
        return json.loads(listed.stdout)

    @contextmanager
    def dashboard(self):
        """Start `loopd ui`, and yield a function that returns the HTML of a path."""
        log = self.root / "ui.log"
        command = [self.installation.loopd, "ui", "--port", "0"]
        with (
            log.open("w") as output,
            subprocess.Popen(command, env=self.env, stdout=output, stderr=output) as server,
        ):
            try:
                link = wait_until(lambda: re.search(r"(http://\S+)/\?\S+", log.read_text()))
                browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
                browser.open(link[0]).close()
                yield lambda path: browser.open(link[1] + path).read().decode()
            finally:
                server.terminate()

    def is_published(self, run):
        """Return whether the remote has the run's last commit, with the file of its task."""
        git = ("git", "-C", self.remote.path)
        tip = self.run(*git, "rev-parse", f"refs/heads/{run['branch']}").stdout.strip()
        content = self.run(*git, "show", f"{tip}:{run['name']}.txt").stdout
        return (tip, content) == (run["head"], run["name"])

    def journal(self):
        """Return the entries of all runs, as they were when the database last answered."""
        with suppress(sqlite3.Error, psycopg.Error), closing(self._connect()) as connection:
            self._journal = [
                JournalEntry(
                    run,
                    datetime.fromisoformat(at).timestamp(),
                    *rest,
                    json.loads(data).get("is_out_of_turn", False),
                )
                for run, at, *rest, data in connection.execute(JOURNAL)
            ]
        return self._journal

    def _connect(self):
        if self.postgres:
            return psycopg.connect(self.env["LOOPD_DATABASE_URL"], autocommit=True)
        return sqlite3.connect(f"file:{self.home}/loopd.db?mode=ro", uri=True, timeout=1)
