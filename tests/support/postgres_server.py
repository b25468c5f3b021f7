"""A throwaway PostgreSQL on loopback, started from the installed programs."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psycopg

from loopd.storage.database import Database
from loopd.storage.home import Home
from support.project import wait_until

PASSWORD = "hunter2/s3cret@db"
QUOTED_PASSWORD = "hunter2%2Fs3cret%40db"
# Without fsync only a crash of the machine loses data, and these tests kill the server alone.
SETTINGS = ("fsync=off", "unix_socket_directories=", "shared_buffers=16MB", "jit=off")


def programs():
    """Return the folder with the server's programs, or None. Debian keeps them off PATH."""
    on_path = shutil.which("initdb")
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda p: float(p.parent.name))
    return Path(on_path).parent if on_path else next(reversed(debians), None)


class Postgres:
    def __init__(self, settings=SETTINGS):
        self.folder = Path(tempfile.mkdtemp(prefix="loopd-pg-"))
        self._numbers = itertools.count()
        self._settings = settings
        self._process = None
        self._user = {}
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        # The port stays bound, so that no other test gets it while the server is stopped.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        if sys.platform != "linux":  # elsewhere the server could not bind it too
            self._reservation.close()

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
        self._reservation.close()
        shutil.rmtree(self.folder)

    def url(self, name):
        return f"postgresql://loopd:{QUOTED_PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self, template="migrated", options=""):
        name = f"test{next(self._numbers)}"
        self._admin(f"CREATE DATABASE {name} OWNER loopd TEMPLATE {template} {options}")
        return self.url(name)

    def drop(self, url):
        self._admin(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def start(self):
        settings = (f"port={self.port}", "listen_addresses=127.0.0.1", *self._settings)
        self._process = self._run("postgres", *(f"--{setting}" for setting in settings))
        self.pid = self._process.pid
        wait_until(self._answers)

    def stop(self):
        """Stop the server as a crash would: with no checkpoint, and no message to its clients."""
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
            return subprocess.Popen(command, cwd=self.folder, env={}, **streams, **self._user)


class Proxy:
    """A TCP proxy between one host and the server, which a test can make fail."""

    def __init__(self, team):
        self._connected = True
        self._port = team.server.port
        self._sockets = []
        self._dropping = False
        self._dropped = set()
        self._flowing = threading.Event()
        self._flowing.set()
        self._trigger = None
        # Without it, a connection that is being accepted could survive `disconnect`.
        self._lock = threading.Lock()
        self._listener = team.closing.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.url = team.database.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")
        threading.Thread(target=self._accept, daemon=True).start()

    def disconnect(self):
        with self._lock:
            self._connected = False
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def drop_traffic(self, *, of_new_connections=True):
        """Keep the connections open, and from now on discard all that they carry."""
        with self._lock:
            self._dropping = of_new_connections
            self._dropped.update(self._sockets)

    def drop_at_commit(self, after, *, delivered):
        """Drop the traffic of the next connection that sends `after`, from its commit on."""
        self._trigger = (after, delivered)

    def stall(self):
        """Delay all traffic until `reconnect`, as a stopped process would."""
        self._flowing.clear()

    def reconnect(self):
        self._connected = True
        self._dropping = False
        self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                with self._lock:
                    if self._connected:
                        self._connect(client)
                    else:
                        client.close()

    def _connect(self, client):
        server = socket.create_connection(("127.0.0.1", self._port))
        self._sockets += [client, server]
        if self._dropping:
            self._dropped.update((client, server))
        for source, sink in ((client, server), (server, client)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._forward, args=(source, sink), daemon=True).start()

    def _forward(self, source, sink):
        trigger = None
        with suppress(OSError):
            while data := source.recv(65536):
                self._flowing.wait()
                if self._trigger and self._trigger[0] in data:
                    trigger, self._trigger = self._trigger, None
                is_passed_on = source not in self._dropped
                if trigger and b"COMMIT" in data:
                    self._dropped.update((source, sink))
                    is_passed_on, trigger = trigger[1], None
                if is_passed_on:
                    sink.sendall(data)
        if source not in self._dropped:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)
