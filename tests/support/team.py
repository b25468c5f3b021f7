"""A project whose runs are in PostgreSQL, with further hosts and a remote that all can reach."""

import copy
import shutil
import signal
from collections import defaultdict
from contextlib import suppress

import psycopg

from support.project import Project, approve, wait_until

SHORT_TIMEOUT = {"LOOPD_WORKER_TIMEOUT": "2s"}
# For a host that must keep its runs however slow the test's machine is.
LONG_TIMEOUT = {"LOOPD_WORKER_TIMEOUT": "10m"}
# Each call notes its run, its phase and its host.
NOTE = 'echo "$LOOPD_RUN_ID $LOOPD_PHASE $(cat "$LOOPD_HOME/host")" >> "$CONTROL/notes"'


class Connections:
    """Runs statements on connections that it keeps, since opening one costs far more."""

    def __init__(self):
        self._idle = defaultdict(list)

    def query(self, url, statement, values):
        connection = self._take(url)
        try:
            cursor = connection.execute(statement.replace("?", "%s"), values or None)
            return cursor.fetchall() if cursor.description else []
        finally:
            self._idle[url].append(connection)

    def close(self):
        for idle in self._idle.values():
            for connection in idle:
                connection.close()

    def _take(self, url):
        with suppress(IndexError, psycopg.OperationalError):
            connection = self._idle[url].pop()
            connection.execute("")  # the server may have been restarted
            return connection
        return psycopg.connect(url, autocommit=True, prepare_threshold=None)


class Team(Project):
    """A project on PostgreSQL. It is a host itself: the one that the user works on."""

    def __init__(self, root, server, template="migrated"):
        super().__init__(root)
        self.server = server
        self.hosts = []
        self.database = server.new_database(template)
        self.env["LOOPD_DATABASE_URL"] = self.database
        self.closing.callback(server.drop, self.database)
        self._connections = Connections()
        self.closing.callback(self._connections.close)

    def with_database(self):
        pass

    def sql(self, statement, *values):
        return self._connections.query(self.database, statement, values)

    def host(self, name, **env):
        """Return another host. It shares only the database, the repository and the scripts."""
        other = copy.copy(self)
        other.root = self.root / name
        other.home = other.root / "state"
        other.hosts = []
        other.started = []
        other.env = self.env | {"LOOPD_HOME": str(other.home)} | env
        other.home.mkdir(parents=True)
        (other.home / "host").write_text(name)
        self.hosts.append(other)
        return other

    def serve(self, *args):
        self.daemon = self.fork("serve", *args)
        self.daemons.append(self.daemon)
        registered = "SELECT 1 FROM workers WHERE pid = ? AND jobs > 0"
        wait_until(lambda: self.daemon.poll() is not None or self.sql(registered, self.daemon.pid))
        assert self.daemon.poll() is None, self.daemon.log.read_text()
        return self

    def freeze(self):
        self.daemon.send_signal(signal.SIGSTOP)

    def unfreeze(self):
        self.daemon.send_signal(signal.SIGCONT)

    def destroy(self):
        self.reboot()
        shutil.rmtree(self.home)

    def processes(self):
        return [*super().processes(), *(p for host in self.hosts for p in host.processes())]

    def reboot(self):
        for host in self.hosts:
            host.reboot()
        super().reboot()


def on_a_remote(project):
    """Push the project with its current config to a remote, and return that remote's URL."""
    project.remote = project.root / "remote.git"
    project.git("add", "loopd.toml")
    project.git("commit", "-qm", "Configure", "--allow-empty")
    if not project.remote.exists():
        project.git("init", "-q", "--bare", "-b", "main", str(project.remote))
    project.git("push", "-q", str(project.remote), "main")
    return project.remote.as_uri()


def on_remote(project, *args):
    """Run git in the remote."""
    return project.git(*args, cwd=project.remote)


def queue(project, *args, name="job"):
    return project.loopd("run", "-t", "Make it two", "-n", name, "--queue", *args)


def notes(project):
    path = project.control / "notes"
    return [tuple(line.split()) for line in path.read_text().splitlines()] if path.exists() else []


def phases_and_hosts(project):
    return [note[1:] for note in notes(project)]


def wait_for(project, state, name="job"):
    wait_until(lambda: project.sql("SELECT 1 FROM runs WHERE name = ? AND state = ?", name, state))


def wait_for_step(project):
    wait_until((project.control / "waiting").exists)
    (project.control / "waiting").unlink()


def agents_of(host):
    return [process for process in host.processes() if process.pid != host.daemon.pid]


def remote_with_notes(project):
    """Return the URL of a project with setup and a review, whose scripts leave notes."""
    project.configure(phases=["implement", "gate", "review"], setup=[[str(project.agent_script)]])
    project.script(
        prepare=NOTE, implement=f"{NOTE}; echo two > app.txt", review=f"{NOTE}; {approve()}"
    )
    return on_a_remote(project)
