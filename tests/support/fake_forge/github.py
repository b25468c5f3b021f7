"""GitHub's REST API for repositories, pull requests and accounts."""

import time

from support.fake_forge.github_checks import FakeGitHubChecks
from support.fake_forge.github_graphql import FakeGitHubGraphql
from support.fake_forge.github_issues import PAGE_SIZE, FakeGitHubIssues
from support.fake_forge.records import FORK_ID, OWN_ID, UPSTREAM_ID, USER_IDS, WRITERS
from support.fake_forge.server import TOKEN, Answer, HttpError, dispatch, one, route


class FakeGitHubApi:
    program, host, path = "gh", "api.github.localhost", "team/app"
    page, issue_page, pull_ref, shares_numbers = "pull", "issues", "refs/pull/{}/head", True

    def __init__(self, forge):
        self.forge = forge
        self.graphql, self.checks = FakeGitHubGraphql(forge), FakeGitHubChecks(forge)
        self.handlers = [self, FakeGitHubIssues(forge), self.checks]
        self.former_paths = []
        """Names that the repository had before it was renamed."""

    def log_in(self, project):
        project.env |= {"GH_TOKEN": TOKEN, "GH_CONFIG_DIR": str(project.root / "gh")}
        # Some versions take github.localhost for an Enterprise server.
        project.env["GH_ENTERPRISE_TOKEN"] = TOKEN

    def answer(self, request):
        if request.path == "/graphql":
            return self.graphql.answer(request.fields)
        if request.path == "/user":
            return Answer(self.user("user"))
        parts = request.path.split("/")
        name = "/".join(parts[2:4]).lower()
        if parts[1] != "repos" or name not in (
            self.path,
            self.forge.upstream_path,
            *self.former_paths,
        ):
            raise HttpError(404, "Not Found")
        request.upstream = name == self.forge.upstream_path
        return dispatch(self.handlers, request, "/".join(parts[4:]))

    def rate_limited(self, request):
        forge = self.forge
        headers = {"X-RateLimit-Limit": 5000, "X-RateLimit-Remaining": 0}
        headers["X-RateLimit-Reset"] = forge.reset
        message = "API rate limit exceeded for user ID 1."
        if forge.is_secondary:
            headers |= {"X-RateLimit-Remaining": 4000, "X-RateLimit-Reset": forge.reset + 3000}
            headers["Retry-After"] = forge.reset - int(time.time())
            return Answer({"message": "You have exceeded a secondary rate limit."}, 403, headers)
        if request.path == "/graphql":
            return Answer({"errors": [{"type": "RATE_LIMITED", "message": message}]}, 200, headers)
        return Answer({"message": message}, 403, headers)

    def login_of(self, name):
        return f"{name}[bot]" if name == "review-bot" else name

    def user(self, name):
        if name == "ghost":
            return None
        kind = "Bot" if name == "review-bot" else "User"
        return {"login": self.login_of(name), "id": USER_IDS[name], "type": kind}

    def repository(self, upstream):
        id, path = (UPSTREAM_ID, self.forge.upstream_path) if upstream else (OWN_ID, self.path)
        shown = {"id": id, "full_name": path, "owner": {"login": path.partition("/")[0]}}
        return shown | {
            "default_branch": "main",
            "clone_url": f"https://{self.forge.host}/{path}.git",
        }

    @route("GET", "")
    def get_repository(self, request):
        is_fork = self.forge.upstream and not request.upstream
        parent = {"parent": self.repository(upstream=True)} if is_fork else {}
        return self.repository(request.upstream) | parent

    @route("GET", "branches/(.+)")
    def get_branch(self, request, name):
        if not self.forge.tip(name, request.upstream):
            raise HttpError(404, "Branch not found")
        return {"name": name}

    @route("GET", "collaborators/([^/]+)/permission")
    def get_permission(self, request, login):
        if login not in USER_IDS:
            raise HttpError(404, f"{login} is not a user")
        permission = "write" if login in WRITERS else "read"
        return {"permission": permission, "role_name": permission, "user": self.user(login)}

    @route("GET", "pulls")
    def list_pulls(self, request):
        pulls = self.forge.pulls_in(request.upstream)
        pulls = [pull for pull in pulls if self.matches(pull, request.query)]
        step = 1 if request.query.get("direction") == "asc" else -1
        return request.page(pulls[::step], PAGE_SIZE, self.show)

    @route("GET", r"pulls/(\d+)")
    def get_pull(self, request, number):
        pull = one(self.forge.pulls_in(request.upstream), number=number)
        conflict = self.forge.has_conflict(pull, starts_check=True)
        state = {None: "unknown", True: "dirty", False: "clean"}[conflict]
        mergeable = None if conflict is None else not conflict
        return self.show(pull) | {"mergeable": mergeable, "mergeable_state": state}

    def matches(self, pull, query):
        """Return whether a query selects a pull request.

        The fork has the same owner. A head without an owner is ignored.
        """
        state, head = "open" if pull["state"] == "open" else "closed", query.get("head", "")
        named = ":" not in head or head == f"team:{pull['branch']}"
        return named and query.get("state", "open") in ("all", state)

    def show(self, pull):
        forge = self.forge
        fork = {"id": FORK_ID, "clone_url": forge.fork_url(pull["by"])}
        source = fork if pull.get("fork") else self.repository(upstream=False)
        return {
            "number": pull["number"],
            "node_id": f"PR_{pull['url']}",
            "html_url": pull["url"],
            "state": "open" if pull["state"] == "open" else "closed",
            "merged_at": "2025-01-01T00:00:00Z" if pull["state"] == "merged" else None,
            "updated_at": forge.updated_at(pull),
            "user": self.user(pull["by"]),
            "title": pull["title"],
            "body": pull["body"] or None,
            "draft": pull["draft"],
            "head": {
                "ref": pull["branch"],
                "sha": forge.head(pull),
                "repo": None if pull["by"] == "ghost" else source,
            },
            "base": {"ref": pull["base"], "repo": self.repository(pull.get("upstream"))},
        }

    @route("POST", "pulls")
    def create(self, request):
        fields, upstream = request.fields, request.upstream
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
        pull = forge.add(branch, base, title=title, body=body, draft=draft, upstream=upstream)
        return self.show(pull)

    @route("PATCH", r"pulls/(\d+)")
    def update(self, request, number):
        pull, fields = one(self.forge.pulls_in(request.upstream), number=number), request.fields
        if "base" in fields and not self.forge.tip(fields["base"], request.upstream):
            raise self.invalid(field="base", code="invalid")
        self.limit("body", fields.get("body", ""), 65536)
        pull |= {name: fields[name] for name in ("title", "body", "base") if name in fields}
        if "state" in fields and pull["state"] != "merged":
            pull["state"] = fields["state"]
        return self.show(pull)

    def limit(self, name, text, most):
        if len(text) > most:
            raise self.invalid(message=f"{name} is too long (maximum is {most} characters)")

    def invalid(self, **error):
        errors = [{"resource": "PullRequest", "code": "custom"} | error]
        return HttpError(422, "Validation Failed", errors=errors)
