"""A fresh repository on the real Gitea, and what people do there."""

from urllib.parse import quote

from loopd.workspace import forges
from loopd.workspace.git import Git
from support.gitea_server import OWNER, PASSWORD
from support.project import wait_until

_VERDICTS = {"approved": "APPROVED", "changes_requested": "REQUEST_CHANGES", None: "COMMENT"}
_STATES = {"pending": "pending", "passed": "success", "failed": "failure"}
_HELPER = "!f() {{ echo username={}; echo password={}; }}; f"


class GiteaRepository:
    """The project's `origin`. Only "user" and "colleague" may write to it."""

    kind = "gitea"

    def __init__(self, project, server):
        self.project, self.server = project, server
        self.name = f"app{next(server.numbers)}"
        self.path = f"{OWNER}/{self.name}"
        self.url = f"{server.url}/{self.path}.git"
        self.token = server.tokens["user"]
        self.requests = server.requests
        """The method and the path of each request that loopd or git has made."""
        self._labels, self._forks = {}, {}

    def __enter__(self):
        project = self.project
        self.server.api("POST", f"orgs/{OWNER}/repos", name=self.name, default_branch="main")
        # Each hook starts Gitea's program anew, and this one only guards refs/pull/.
        (self.server.folder / f"data/gitea-repositories/{self.path}.git/hooks/update").unlink()
        project.git("config", "--global", "credential.helper", _HELPER.format("user", PASSWORD))
        project.git("remote", "add", "origin", self.url)
        project.git("push", "-q", "origin", "main")
        wait_until(lambda: not self.api("GET", "")["empty"])
        project.env["GITEA_TOKEN"] = self.token
        project.env["SSL_CERT_DIR"] = str(project.root / "tmp")  # the real ones are slow to load
        project.configure(publish="gitea")
        self.requests.clear()
        return self

    def __exit__(self, *error):
        self.start()

    def stop(self, status=None):
        """Begin an outage of git and the API: hang up on each request, or answer with a status."""
        answer = f"HTTP/1.1 {status} No\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
        self.server.failure = answer.encode() if status else b""

    def start(self):
        self.server.failure = None

    def client(self):
        return forges.connect("gitea", Git(self.project.repo, self.project.env), "origin")

    def api(self, method, path, by="colleague", **fields):
        """Make a request under the repository's path. It is not logged, and no outage fails it."""
        return self.server.api(method, f"repos/{self.path}/{path}".rstrip("/"), by, **fields)

    def open_issue(self, title, body="", by="colleague", labels=()):
        """Open an issue. Gitea ignores the labels of someone who may not write."""
        ids = [self._label_id(name) for name in labels]
        return self.api("POST", "issues", by, title=title, body=body, labels=ids)["number"]

    def label(self, number, name, by="colleague"):
        self.api("POST", f"issues/{number}/labels", by, labels=[self._label_id(name)])

    def unlabel(self, number, name):
        self.api("DELETE", f"issues/{number}/labels/{self._label_id(name)}")

    def _label_id(self, name):
        if name not in self._labels:
            self._labels[name] = self.api("POST", "labels", name=name, color="#00aabb")["id"]
        return self._labels[name]

    def edit_issue(self, number, by, title=None, body=None):
        self.api("PATCH", f"issues/{number}", by, title=title, body=body)

    def close_issue(self, number):
        self.api("PATCH", f"issues/{number}", state="closed")

    def issue_url(self, number):
        return f"{self.server.url}/{self.path}/issues/{number}"

    def issue_is_open(self, number):
        return self.api("GET", f"issues/{number}")["state"] == "open"

    def comment_on_issue(self, number, text, by="colleague"):
        self.api("POST", f"issues/{number}/comments", by, body=text)

    comment_on_pull = comment_on_issue

    def comments_on_issue(self, number):
        return _authors_and_texts(self.api("GET", f"issues/{number}/comments"))

    def comments_on_pull(self, number):
        found = self.api("GET", f"issues/{number}/comments")
        for review in self.api("GET", f"pulls/{number}/reviews?limit=50"):
            found += self.api("GET", f"pulls/{number}/reviews/{review['id']}/comments")
        return _authors_and_texts(found)

    def open_pull(self, branch, title, body="", base="main", by="colleague", fork=False):
        head = f"{by}:{branch}" if fork else branch
        return self.api("POST", "pulls", by, head=head, base=base, title=title, body=body)["number"]

    def review(self, number, verdict, text="", lines=(), by="colleague"):
        comments = [{"path": path, "new_position": at, "body": said} for path, at, said in lines]
        fields = {"event": _VERDICTS[verdict], "body": text, "comments": comments}
        self.api("POST", f"pulls/{number}/reviews", by, **fields)

    def resolve(self, number, path, line):
        """Resolve a thread. The API cannot, so this sets what Gitea's own page would."""
        self.server.sql(
            "UPDATE comment SET resolve_doer_id = poster_id WHERE id = (SELECT min(id) "
            "FROM comment WHERE issue_id = ? AND tree_path = ? AND line = ?)",
            *(self.api("GET", f"issues/{number}")["id"], path, line),
        )

    def set_check(self, commit, name, state, description=""):
        fields = {"context": name, "state": _STATES[state], "description": description}
        self.api("POST", f"statuses/{commit}", **fields)

    def fork(self, by):
        """Return the URL of someone's fork, which is made if need be."""
        if by not in self._forks:
            self._forks[by] = self.api("POST", "forks", by, name=self.name)["clone_url"]
        return self._forks[by]

    def push(self, branch, files, by="colleague", start="main", fork=False):
        clone, url = self.project.root / "their-clone", self.fork(by) if fork else self.url
        if not clone.exists():
            self.project.git("init", "-q", "--template=", str(clone))

        def git(*args):
            helpers = ("credential.helper=", f"credential.helper={_HELPER.format(by, PASSWORD)}")
            return self.project.git("-c", helpers[0], "-c", helpers[1], *args, cwd=clone)

        source = (url, branch) if git("ls-remote", "--heads", url, branch) else (self.url, start)
        git("fetch", "-q", "--no-auto-gc", *source)
        git("checkout", "-q", "--detach", "FETCH_HEAD")
        commit = self.project.commit(files, clone)
        git("push", "-q", url, f"HEAD:refs/heads/{branch}")
        return commit

    def tip(self, branch):
        answer = self.server.http.get(f"/api/v1/repos/{self.path}/branches/{quote(branch)}")
        return answer.json()["commit"]["id"] if answer.is_success else None

    def merge(self, number, squash=False):
        """Merge a pull request, after taking it out of draft."""
        pull = self.pull_info(number)
        if pull["draft"]:
            self.api("PATCH", f"pulls/{number}", title=pull["title"])

        def is_mergeable():
            return self.api("GET", f"pulls/{number}")["mergeable"]

        try:
            wait_until(is_mergeable, seconds=20)
        except AssertionError:
            # On a busy machine Gitea's own check can stay out of date. A new base repeats it.
            self.push(pull["base"], {"unrelated.txt": "\n"})
            wait_until(is_mergeable)
        self.api("POST", f"pulls/{number}/merge", Do="squash" if squash else "merge")

    def close_pull(self, number):
        self.api("PATCH", f"pulls/{number}", state="closed")

    def pull_info(self, number):
        pull = self.api("GET", f"pulls/{number}")
        return {
            "url": pull["html_url"],
            "title": pull["title"].removeprefix("WIP: "),
            "body": pull["body"],
            "state": "merged" if pull["merged"] else pull["state"],
            "draft": pull["draft"],
            "base": pull["base"]["ref"],
            "head": pull["head"]["sha"],
            "branch": pull["head"]["label"],
        }

    def pull_numbers(self):
        return sorted(pull["number"] for pull in self.api("GET", "pulls?state=all&limit=50"))


def _authors_and_texts(comments):
    return [(one["user"]["login"], one["body"]) for one in sorted(comments, key=lambda c: c["id"])]
