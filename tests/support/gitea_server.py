"""A throwaway Gitea, behind a proxy on loopback that logs its requests and can fail them."""

import itertools
import os
import pwd
import re
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import threading
from contextlib import closing, suppress
from pathlib import Path

import httpx2

from support.project import wait_until

PASSWORD = "dummy-pass-1"
WRITERS = ("user", "colleague")
READERS = ("stranger", "review-bot")
OWNER = "team"
SCOPES = ["write:repository", "write:issue", "read:user", "read:organization"]
SUBFOLDER = "/git"
"""Gitea also answers under this path, as if it were installed there."""
# Gitea keeps the name `user` for its own pages, so it is renamed in the database.
_SIGN_UP_AS = {"user": "to-be-user"}
_REQUEST_LINE = re.compile(rb"([A-Z]+) (?:%b(?=/))?(\S+) HTTP/1\.1\r\n" % SUBFOLDER.encode())
_SETTINGS = """
WORK_PATH = {folder}
[server]
PROTOCOL = http+unix
HTTP_ADDR = {folder}/socket
ROOT_URL = {url}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$1$32
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[oauth2]
ENABLED = false
[mirror]
ENABLED = false
[i18n]
LANGS = en-US
NAMES = English
[git.config]
core.fsync = none
receive.autogc = false
[log]
LEVEL = Warn
"""


def program():
    installed = Path(__file__).parents[2] / ".venv/forges/bin"
    return shutil.which("gitea", path=installed) or shutil.which("gitea")


class GiteaServer:
    """Has the organisation `team`, whose teams `writers` and `readers` are in all its repositories.

    Each test worker has its own, so a test may change `failure` without disturbing another.
    """

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="loopd-gitea-"))
        self.numbers = itertools.count(1)
        self.tokens = {}
        self.requests = []
        """The method and the path of each request through the proxy."""
        self.failure = None
        """If it is set, the proxy sends these bytes as its whole answer, and hangs up."""
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        transport = httpx2.HTTPTransport(uds=str(self.folder / "socket"), verify=False)
        self.http = httpx2.Client(transport=transport, base_url=self.url, timeout=120)
        """Goes around the proxy."""

    def __enter__(self):
        self._start()
        threading.Thread(target=self._accept, daemon=True).start()
        for login in ("owner", *WRITERS, *READERS):  # the first becomes the server's admin
            self.sign_up(login)
        self.api("POST", "orgs", username=OWNER)
        for name, right, logins in (("writers", "write", WRITERS), ("readers", "read", READERS)):
            units = dict.fromkeys(("code", "issues", "pulls", "actions"), right)
            self.add_team(OWNER, name, units, logins)
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.http.close()
        shutil.rmtree(self.folder, ignore_errors=True)  # a git of Gitea's may still be writing

    def api(self, method, path, by="owner", **fields):
        headers = {"Authorization": f"token {self.tokens[by]}"}
        answer = self.http.request(method, f"/api/v1/{path}", json=fields or None, headers=headers)
        assert answer.is_success, f"{method} {path}: {answer.status_code} {answer.text}"
        return answer.json() if answer.content else None

    def sign_up(self, login):
        name = _SIGN_UP_AS.get(login, login)
        form = {"user_name": name, "email": f"{login}@example.test"}
        self.http.post("/user/sign_up", data=form | {"password": PASSWORD, "retype": PASSWORD})
        self.http.cookies.clear()
        if name != login:
            self.sql("UPDATE user SET name = ?1, lower_name = ?1 WHERE name = ?2", login, name)
        self.tokens[login] = self.new_token(login, SCOPES if login == "user" else ["all"])

    def new_token(self, login, scopes):
        fields = {"name": f"token{next(self.numbers)}", "scopes": scopes}
        path = f"/api/v1/users/{login}/tokens"
        return self.http.post(path, json=fields, auth=(login, PASSWORD)).json()["sha1"]

    def add_team(self, organisation, name, units, logins):
        rights = {f"repo.{unit}": right for unit, right in units.items()}
        fields = {"name": name, "units_map": rights, "includes_all_repositories": True}
        team = self.api("POST", f"orgs/{organisation}/teams", **fields)
        for login in logins:
            self.api("PUT", f"teams/{team['id']}/members/{login}")

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.folder / "gitea.db", timeout=60)) as database, database:
            return database.execute(statement, values).fetchall()

    def _start(self):
        folder, user = self.folder, {}
        (folder / "app.ini").write_text(_SETTINGS.format(folder=folder, url=self.url))
        # The checkout may lie in a folder that only root can enter.
        try:
            os.link(os.path.realpath(program()), folder / "gitea")
        except OSError:
            shutil.copy(program(), folder / "gitea")
        if os.geteuid() == 0:  # Gitea refuses to run as root
            nobody = pwd.getpwnam("nobody")
            user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "app.ini"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        env = {"PATH": "/usr/bin:/bin", "HOME": str(folder), "GOGC": "400", "GOMAXPROCS": "2"}
        with (folder / "log").open("wb") as log:
            command = [folder / "gitea", "--config", folder / "app.ini", "web"]
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._process = subprocess.Popen(command, cwd=folder, env=env, **streams, **user)
        wait_until(self._answers)

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        with suppress(httpx2.TransportError):
            return self.http.get("/api/v1/version").is_success

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.socket(socket.AF_UNIX) as server:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.connect(str(self.folder / "socket"))
            threading.Thread(target=_forward, args=(server, client), daemon=True).start()
            while data := client.recv(65536):
                line = _REQUEST_LINE.match(data)
                if line:
                    self.requests.append((line[1].decode(), line[2].decode()))
                    data = b"%b %b HTTP/1.1\r\n%b" % (line[1], line[2], data[line.end() :])
                if line and self.failure is not None:
                    client.sendall(self.failure)
                    break
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)


def _forward(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
