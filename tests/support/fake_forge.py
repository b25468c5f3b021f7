"""A stand-in for the servers of GitHub and GitLab, for the real `gh` and `glab`.

It is their HTTP proxy, so it sees every request, and refuses those for another host. The hosts end
in .localhost: gh speaks plain HTTP to github.localhost alone, and glab is configured to.
"""

import json
import re
import shutil
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from support.prerequisites import require

PROGRAMS = Path(__file__).parents[2] / ".venv/forges/bin"
TOKEN = "dummy-forge-token"
OWN_ID, FORK_ID, UPSTREAM_ID = 7, 8, 9


class HttpError(Exception):
    def __init__(self, status, message, **more):
        self.status, self.body = status, {"message": message, **more}


class FakeForge:
    """A forge with one repository, which `make_fork` turns into a fork of another.

    A test may add to `pulls`. An entry with `"fork": True` comes from someone else's fork, and one
    with `"upstream": True` is in the other repository.
    """

    def __init__(self, project, kind):
        self.project, self.kind = project, kind
        self.api = {"github": FakeGitHubApi, "gitlab": FakeGitLabApi}[kind](self)
        self.host, self.path = f"{kind}.localhost", self.api.path
        self.url = f"https://{self.host}/{self.path}.git"
        self.remote = project.root / "remote.git"
        self.upstream = self.upstream_path = None
        self.targets_itself = False
        self.lets_maintainers_push = True
        self.pulls, self.requests = [], []
        self.refused = []
        """The other hosts that were asked for."""
        self.quick_actions = []
        """The quick actions that GitLab carried out."""
        self.logged_in = self.has_drafts = True
        self.fail_next_create_after_storing = False
        self.stale_head = None
        self.answering = threading.Event()
        """Requests hang while this is cleared."""
        self.answering.set()
        self.lock, self.heads, self.stopped = threading.Lock(), {}, False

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

    def tip(self, branch, upstream=False):
        folder = self.upstream if upstream else self.remote
        command = ["git", "-C", folder, "show-ref", "--verify", "-s", f"refs/heads/{branch}"]
        done = subprocess.run(command, env=self.project.env, capture_output=True, text=True)
        return done.stdout.strip() or None

    def head(self, pull):
        """Return a pull request's head commit. Only an open one follows its branch."""
        key = pull["url"] if pull.get("upstream") else pull["number"]
        if pull["state"] == "open" or key not in self.heads:
            self.heads[key] = self.tip(pull["branch"]) or self.heads.get(key, "0" * 40)
        return self.stale_head or self.heads[key]

    def pulls_in(self, upstream):
        return [pull for pull in self.pulls if pull.get("upstream", False) == upstream]

    def add(self, branch, base="main", **fields):
        upstream = fields.get("upstream", False)
        number = max((pull["number"] for pull in self.pulls_in(upstream)), default=0) + 1
        path = self.upstream_path if upstream else self.path
        url = f"https://{self.host}/{path}/{self.api.page}/{number}"
        pull = {"number": number, "url": url, "state": "open", "branch": branch, "base": base}
        self.pulls.append(pull | {"title": "By hand", "body": "", "draft": False} | fields)
        return self.pulls[-1]

    def open_pull_for(self, branch, base, upstream):
        """Return the open pull request for two branches. Both forges allow only one."""
        for pull in self.pulls_in(upstream):
            same = (pull["branch"], pull["base"], pull["state"]) == (branch, base, "open")
            if same and not pull.get("fork"):
                return pull
        return None

    def answer(self, method, path, query, fields):
        api = self.api
        known = api.look_up(path) if method == "GET" else None
        if known:
            return 200, known
        upstream = bool(self.upstream) and path.startswith(f"{api.root(upstream=True)}/")
        path = path.removeprefix(f"{api.root(upstream)}/")
        branch = unquote(path.removeprefix(f"{api.branches}/"))
        if method == "GET" and path.startswith(api.branches) and self.tip(branch, upstream):
            return 200, {"name": branch}
        if (method, path) == ("GET", api.pulls):
            pulls = [pull for pull in reversed(self.pulls_in(upstream)) if api.matches(pull, query)]
            size = min(int(query.get("per_page", 20)), 100)
            start = (int(query.get("page", 1)) - 1) * size
            return 200, [api.show(pull) for pull in pulls[start : start + size]]
        if (method, path) == ("POST", api.pulls):
            shown = api.show(api.create(fields, upstream))
            if self.fail_next_create_after_storing:
                self.fail_next_create_after_storing = False
                raise HttpError(502, "Bad Gateway")
            return 201, shown
        for pull in self.pulls_in(upstream):
            if (method, path) == (api.update_method, f"{api.pulls}/{pull['number']}"):
                api.update(pull, fields)
                return 200, api.show(pull)
        raise HttpError(404, "Not Found")


class FakeGitHubApi:
    program, host, path, page = "gh", "api.github.localhost", "team/app", "pull"
    pulls, branches, update_method = "pulls", "branches", "PATCH"

    def __init__(self, forge):
        self.forge = forge

    def log_in(self, project):
        project.env |= {"GH_TOKEN": TOKEN, "GH_CONFIG_DIR": str(project.root / "gh")}
        # Some versions take github.localhost for an Enterprise server.
        project.env["GH_ENTERPRISE_TOKEN"] = TOKEN

    def look_up(self, path):
        parent = self.forge.upstream and self.repository(UPSTREAM_ID, self.forge.upstream_path)
        if path.lower() == self.root(upstream=False):
            return self.repository(OWN_ID, self.path) | ({"parent": parent} if parent else {})
        return parent if path.lower() == self.root(upstream=True) else None

    def repository(self, id, path):
        owner = {"login": path.partition("/")[0]}
        return {"id": id, "full_name": path, "owner": owner, "default_branch": "main"}

    def root(self, upstream):
        return f"/repos/{self.forge.upstream_path if upstream else self.path}"

    def matches(self, pull, query):
        """Return whether a query selects a pull request.

        The fork has the same owner. A head without an owner is ignored.
        """
        state, head = "open" if pull["state"] == "open" else "closed", query.get("head", "")
        named = ":" not in head or head == f"team:{pull['branch']}"
        return named and query.get("state", "open") in ("all", state)

    def show(self, pull):
        source = {"id": FORK_ID if pull.get("fork") else OWN_ID}
        return {
            "number": pull["number"],
            "html_url": pull["url"],
            "state": "open" if pull["state"] == "open" else "closed",
            "merged_at": "2025-01-01T00:00:00Z" if pull["state"] == "merged" else None,
            "title": pull["title"],
            "body": pull["body"] or None,
            "draft": pull["draft"],
            "head": {"ref": pull["branch"], "sha": self.forge.head(pull), "repo": source},
            "base": {"ref": pull["base"]},
        }

    def create(self, fields, upstream):
        forge, base = self.forge, fields["base"]
        owner, _, branch = fields["head"].rpartition(":")
        title, body, draft = fields["title"], fields.get("body", ""), fields.get("draft", False)
        # Within one organization, only `head_repo` tells the fork from its parent.
        is_ambiguous = upstream and forge.upstream_path.startswith("team/")
        names_fork = fields.get("head_repo") == self.path if is_ambiguous else owner == "team"
        tips = {
            "base": forge.tip(base, upstream),
            "head": forge.tip(branch, upstream and not names_fork),
        }
        for name, tip in tips.items():
            if not tip:
                raise self.invalid(field=name, code="invalid")
        if (
            upstream
            and fields.get("maintainer_can_modify", True)
            and not forge.lets_maintainers_push
        ):
            raise self.invalid(field="fork_collab", message="fork_collab can't be granted")
        if forge.open_pull_for(branch, base, upstream):
            raise self.invalid(message=f"A pull request already exists for team:{branch}.")
        if not forge.project.git(
            "rev-list", "--ignore-missing", tips["head"], f"^{tips['base']}", cwd=forge.remote
        ):
            raise self.invalid(message=f"No commits between {base} and {branch}")
        if draft and not forge.has_drafts:
            raise HttpError(422, "Draft pull requests are not supported in this repository.")
        self.limit("title", title, 256)
        self.limit("body", body, 65536)
        return forge.add(branch, base, title=title, body=body, draft=draft, upstream=upstream)

    def update(self, pull, fields):
        self.limit("body", fields.get("body", ""), 65536)
        pull |= {name: fields[name] for name in ("title", "body", "base") if name in fields}
        if "state" in fields and pull["state"] != "merged":
            pull["state"] = fields["state"]

    def limit(self, name, text, most):
        if len(text) > most:
            raise self.invalid(message=f"{name} is too long (maximum is {most} characters)")

    def invalid(self, **error):
        errors = [{"resource": "PullRequest", "code": "custom"} | error]
        return HttpError(422, "Validation Failed", errors=errors)


class FakeGitLabApi:
    program, host, path, page = "glab", "gitlab.localhost", "team/tools/app", "-/merge_requests"
    pulls, branches, update_method = "merge_requests", "repository/branches", "PUT"

    def __init__(self, forge):
        self.forge = forge

    def log_in(self, project):
        project.env |= {"GITLAB_TOKEN": TOKEN, "GLAB_CONFIG_DIR": str(project.root / "glab")}
        config = f"hosts:\n  {self.host}:\n    api_protocol: http\n"
        project.write({"glab/config.yml": config}, project.root)
        (project.root / "glab/config.yml").chmod(0o600)

    def look_up(self, path):
        if path == "/api/v4/user":
            return {"id": 1, "username": "test"}
        name = path.removeprefix("/api/v4/projects/")
        forge = self.forge
        own = {"id": OWN_ID, "path_with_namespace": self.path, "default_branch": "main"}
        known = {self.path: own}
        if forge.upstream:
            parent = own | {"id": UPSTREAM_ID, "path_with_namespace": forge.upstream_path}
            own |= {"forked_from_project": parent, "mr_default_target_self": forge.targets_itself}
            known[forge.upstream_path] = parent
        return None if "/" in name else known.get(unquote(name).lower())

    def root(self, upstream):
        return f"/api/v4/projects/{UPSTREAM_ID if upstream else OWN_ID}"

    def matches(self, pull, query):
        named = query.get("source_branch") in (None, pull["branch"])
        return named and query.get("state", "all") in ("all", self.state(pull))

    def state(self, pull):
        return "opened" if pull["state"] == "open" else pull["state"]

    def show(self, pull):
        return {
            "id": 1000 + pull["number"],
            "iid": pull["number"],
            "web_url": pull["url"],
            "state": self.state(pull),
            "title": f"Draft: {pull['title']}" if pull["draft"] else pull["title"],
            "description": pull["body"] or None,
            "draft": pull["draft"],
            "sha": self.forge.head(pull),
            "source_branch": pull["branch"],
            "target_branch": pull["base"],
            "source_project_id": FORK_ID if pull.get("fork") else OWN_ID,
            "target_project_id": UPSTREAM_ID if pull.get("upstream") else OWN_ID,
        }

    def create(self, fields, asked_upstream):
        """Open a merge request. The project that is asked is its source."""
        branch, base = fields["source_branch"], fields["target_branch"]
        upstream = fields.get("target_project_id") == UPSTREAM_ID
        for name, place in (("source_branch", asked_upstream), ("target_branch", upstream)):
            if not self.forge.tip(fields[name], place):
                raise HttpError(400, {name: ["does not exist"]})
        existing = self.forge.open_pull_for(branch, base, upstream)
        if existing:
            message = "Another open merge request already exists for this source branch"
            raise HttpError(409, [f"{message}: !{existing['number']}"])
        if len(fields["title"]) > 255:
            raise HttpError(400, {"title": ["is too long (maximum is 255 characters)"]})
        pull = self.forge.add(branch, base, upstream=upstream)
        self.update(pull, fields)
        return pull

    def update(self, pull, fields):
        """Change a merge request.

        Only the title's prefix makes it a draft. `pulls` stores the title without it, as for
        GitHub.
        """
        title = fields.get("title")
        if title:
            pull |= {"title": title.removeprefix("Draft: "), "draft": title.startswith("Draft: ")}
        if "description" in fields:
            action = re.compile(r"(?im)^/(merge|close|ready|approve|label)(?: .*)?\s*$")
            text = fields["description"].replace("\r", "")
            self.forge.quick_actions += action.findall(text)
            pull["body"] = action.sub("", text).rstrip()
        if fields.get("state_event") == "close" and pull["state"] == "open":
            pull["state"] = "closed"


class ForgeHandler(BaseHTTPRequestHandler):
    def respond(self):
        forge, url = self.server.forge, urlsplit(self.path)
        data = self.read_body()
        if self.command == "CONNECT" or url.netloc != forge.api.host:
            forge.refused.append(self.path if self.command == "CONNECT" else url.netloc)
            return self.send(403, {"message": "This is not the stand-in's host."})
        forge.requests.append((self.command, url.path))
        forge.answering.wait()
        if forge.stopped:
            return None
        token = self.headers["Private-Token"] or self.headers["Authorization"] or ""
        try:
            if not forge.logged_in or token.rpartition(" ")[2] != TOKEN:
                raise HttpError(401, "Unauthorized")
            if data and "json" not in self.headers.get("Content-Type", ""):
                raise HttpError(415, "Unsupported Media Type")
            query, fields = dict(parse_qsl(url.query)), json.loads(data.decode() or "{}")
            with forge.lock:
                status, body = forge.answer(self.command, url.path, query, fields)
        except HttpError as error:
            status, body = error.status, error.body
        return self.send(status, body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = respond

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        data = b""
        while size := int(self.rfile.readline(), 16):
            data += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return data

    def send(self, status, body):
        data = json.dumps(body, ensure_ascii=False).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json; charset=utf-8")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
