"""A throwaway PostgreSQL on loopback, started from the installed programs."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psycopg

from loopd.storage.database import Database
from loopd.storage.home import Home
from support.project import wait_until

PASSWORD, IN_A_URL = "hunter2/s3cret@db", "hunter2%2Fs3cret%40db"
# What is lost without a sync is lost only with the machine, and these tests kill the server alone.
SETTINGS = ("fsync=off", "unix_socket_directories=", "shared_buffers=16MB", "jit=off")


def programs():
    """Debian keeps them off PATH."""
    on_path = shutil.which("initdb")
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda p: float(p.parent.name))
    return Path(on_path).parent if on_path else next(reversed(debians), None)


class Postgres:
    def __init__(self, settings=SETTINGS):
        self.folder, self._numbers = Path(tempfile.mkdtemp(prefix="loopd-pg-")), itertools.count()
        self._settings, self._process, self._as = settings, None, {}
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # which it refuses to run as
            nobody = pwd.getpwnam("nobody")
            self._as = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        login = ("--username=admin", "--auth=md5", "--pwfile=password")
        assert self._run("initdb", "--no-sync", "-E", "UTF8", "--locale=C", *login).wait() == 0
        self.start()
        self._admin(f"CREATE ROLE loopd LOGIN PASSWORD '{PASSWORD}'")
        # As most servers do, it sorts by a language's rules, if it was built to.
        with suppress(psycopg.Error):
            self._admin(
                "CREATE DATABASE empty TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE en"
            )
        with suppress(psycopg.errors.DuplicateDatabase):
            self._admin("CREATE DATABASE empty")
        self._admin("CREATE DATABASE migrated OWNER loopd TEMPLATE empty")
        Database(Home(self.folder / "home", url=self.url("migrated"))).close()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, name):
        return f"postgresql://loopd:{IN_A_URL}@127.0.0.1:{self.port}/{name}"

    def new_database(self, template="migrated", options=""):
        name = f"test{next(self._numbers)}"
        self._admin(f"CREATE DATABASE {name} OWNER loopd TEMPLATE {template} {options}")
        return self.url(name)

    def drop(self, url):
        self._admin(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def start(self):
        settings = (f"port={self.port}", "listen_addresses=127.0.0.1", *self._settings)
        self._process = self._run("postgres", *(w for s in settings for w in ("-c", s)))
        self.pid = self._process.pid
        wait_until(self._answers)

    def stop(self):
        """As in a crash: with no checkpoint, and no word to its clients."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        with suppress(psycopg.OperationalError):
            return self._admin("SELECT 1")

    def _admin(self, statement):
        login = {"user": "admin", "password": PASSWORD, "dbname": "postgres", "autocommit": True}
        with psycopg.connect(host="127.0.0.1", port=self.port, **login) as connection:
            return connection.execute(statement).statusmessage

    def _run(self, program, *args):
        with (self.folder / "log").open("ab") as log:
            command = [programs() / program, "-D", self.folder / "data", *args]
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(command, cwd=self.folder, env={}, **streams, **self._as)


class Cable:
    """Between one host and the server, to be pulled and plugged in again."""

    def __init__(self, team):
        self.plugged, self._port, self._ends = True, team.server.port, []
        self._listener = team.closing.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.url = team.database.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")
        threading.Thread(target=self._accept, daemon=True).start()

    def pull(self):
        self.plugged = False
        for end in self._ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                if not self.plugged:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._port))
                self._ends += [near, far]
                for pair in ((near, far), (far, near)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
