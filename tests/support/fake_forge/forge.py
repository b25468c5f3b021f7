"""The stand-in itself: its server, its faults, and loopd's client for it."""

import re
import shutil
import socket
import threading
import time
from http.server import ThreadingHTTPServer
from pathlib import Path

from loopd.workspace import forges
from loopd.workspace.environment import clean_environment
from loopd.workspace.git import Git
from support.fake_forge.github import FakeGitHubApi
from support.fake_forge.gitlab import FakeGitLabApi
from support.fake_forge.people import People
from support.fake_forge.server import ForgeHandler, HttpError
from support.prerequisites import require

PROGRAMS = Path(__file__).parents[3] / ".venv/forges/bin"


class FakeForge(People):
    """A forge with one repository, which `make_fork` turns into a fork of another."""

    def __init__(self, project, kind):
        super().__init__(project)
        self.kind = kind
        self.api = {"github": FakeGitHubApi, "gitlab": FakeGitLabApi}[kind](self)
        self.host, self.path = f"{kind}.localhost", self.api.path
        self.url = f"https://{self.host}/{self.path}.git"
        self.targets_itself = False
        self.lets_maintainers_push = True
        self.requests = []
        """The method and the path of each request to the API."""
        self.refused = []
        """The other hosts that were asked for."""
        self.quick_actions = []
        """The quick actions that GitLab carried out."""
        self.failures = {}
        """The HttpError to answer with, by a pattern that is searched for in the path."""
        self.downloads = {}
        self.logged_in = self.has_drafts = True
        self.fail_next_create_after_storing = False
        self.answering = threading.Event()
        """Requests hang while this is cleared."""
        self.answering.set()
        self.stopped = False
        self.limit_rate(after=None)

    def __enter__(self):
        project, name = self.project, self.api.program
        program = shutil.which(name, path=PROGRAMS) or shutil.which(name)
        require(program, f"the {name} program: run `make forges`")
        (project.root / "bin" / name).symlink_to(program)
        project.git("init", "-q", "--bare", "--template=", "-b", "main", str(self.remote))
        project.git("remote", "add", "origin", self.url)
        project.git("config", f"url.{self.remote}.insteadOf", self.url)
        project.git("push", "-q", "origin", "main")
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), ForgeHandler)
        self.server.forge = self
        self.server.timeout = 1  # so that the thread ends even if nothing wakes it
        self.thread = threading.Thread(target=self.serve, daemon=True)
        self.thread.start()
        proxy = f"http://127.0.0.1:{self.server.server_port}"
        project.env |= {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "127.0.0.1"}
        project.env |= {"GOGC": "off", "GOMAXPROCS": "1"}  # these make both programs start faster
        self.api.log_in(project)
        return self

    def __exit__(self, *_):
        self.stopped = True
        self.answering.set()
        # A connection wakes the thread at once, where `shutdown` would wait for its next poll.
        socket.create_connection(self.server.server_address).close()
        self.thread.join()
        self.server.server_close()

    def serve(self):
        while not self.stopped:
            self.server.handle_request()

    def make_fork(self, upstream_path="upstream/app"):
        """Make the repository a fork, and return the URL of its parent."""
        self.upstream, self.upstream_path = self.project.root / "upstream.git", upstream_path
        url = f"https://{self.host}/{upstream_path}.git"
        self.project.git("clone", "-q", "--bare", str(self.remote), str(self.upstream))
        self.project.git("config", f"url.{self.upstream}.insteadOf", url)
        return url

    def client(self):
        # The programs must get no setting from this machine's environment.
        env = dict.fromkeys(clean_environment(), "") | self.project.env
        return forges.connect(self.kind, Git(self.project.repo, env), "origin")

    def limit_rate(self, after=0, seconds=3600, secondary=False):
        """Refuse requests once `after` more have come, until this is called with `after=None`.

        The answers say that the limit ends in `seconds`. Only GitHub has a secondary limit.
        """
        self.remaining, self.is_secondary = after, secondary
        self.reset = int(time.time()) + seconds

    def answer(self, request):
        with self.lock:
            self._tips.clear()
            if self.remaining == 0:
                return self.api.rate_limited(request)
            if self.remaining:
                self.remaining -= 1
            for pattern, error in self.failures.items():
                if re.search(pattern, request.path):
                    raise error
            count = len(self.pulls)
            answer = self.api.answer(request)
            if self.fail_next_create_after_storing and len(self.pulls) > count:
                self.fail_next_create_after_storing = False
                raise HttpError(502, "Bad Gateway")
            return answer
