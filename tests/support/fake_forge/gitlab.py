"""GitLab's API for projects, merge requests and accounts."""

import re
import time
from urllib.parse import unquote

from support.fake_forge.gitlab_issues import PAGE_SIZE, FakeGitLabIssues, local_time
from support.fake_forge.gitlab_pipelines import FakeGitLabPipelines
from support.fake_forge.records import FORK_ID, OWN_ID, UPSTREAM_ID, USER_IDS
from support.fake_forge.server import TOKEN, Answer, HttpError, dispatch, one, route

_QUICK_ACTION = re.compile(r"(?im)^/(merge|close|ready|approve|label)(?: .*)?\s*$")
_DRAFT = re.compile(r"(?i)^(\[draft\]|\(draft\)|draft:)\s*")
_DIRECT_MEMBERS = {"user": 30, "stranger": 20, "review-bot": 20}
_GROUP_MEMBERS = {"colleague": 40}


class FakeGitLabApi:
    program, host, path = "glab", "gitlab.localhost", "team/tools/app"
    page, issue_page, pull_ref = "-/merge_requests", "-/issues", "refs/merge-requests/{}/head"
    shares_numbers = False

    def __init__(self, forge):
        self.forge = forge
        self.pipelines = FakeGitLabPipelines(forge)
        self.handlers = [self, FakeGitLabIssues(forge), self.pipelines]
        self.former_paths = []
        """Names that the project had before it was renamed."""

    def log_in(self, project):
        project.env |= {"GITLAB_TOKEN": TOKEN, "GLAB_CONFIG_DIR": str(project.root / "glab")}
        config = f"hosts:\n  {self.host}:\n    api_protocol: http\n"
        project.write({"glab/config.yml": config}, project.root)
        (project.root / "glab/config.yml").chmod(0o600)

    def answer(self, request):
        kind, _, rest = request.path.removeprefix("/api/v4/").partition("/")
        name, _, rest = rest.partition("/")
        if kind in ("user", "users"):
            return self.look_up_user(request, name if kind == "users" else USER_IDS["user"])
        ids = dict.fromkeys([self.path, *self.former_paths], OWN_ID)
        ids |= {self.forge.upstream_path: UPSTREAM_ID} if self.forge.upstream else {}
        ids |= {str(id): id for id in (*ids.values(), FORK_ID)}
        request.project = ids.get(unquote(name).lower())
        if kind != "projects" or not request.project:
            raise HttpError(404, "404 Project Not Found")
        request.upstream = request.project == UPSTREAM_ID
        return dispatch(self.handlers, request, rest)

    def rate_limited(self, request):
        headers = {"RateLimit-Remaining": 0, "RateLimit-Reset": self.forge.reset}
        headers["Retry-After"] = self.forge.reset - int(time.time())
        return Answer(b"Retry later\n", 429, headers)

    def login_of(self, name):
        return name

    def user(self, name):
        return {"id": USER_IDS[name], "username": name, "state": "active"}

    def look_up_user(self, request, id):
        users = [self.user(name) for name in USER_IDS]
        if not id:
            return Answer([user for user in users if user["username"] == request.query["username"]])
        user = one(users, id=id)
        return Answer(user | {"bot": user["username"] == "review-bot"})

    def run_quick_actions(self, text):
        """Record a text's quick actions, and return the rest of it."""
        text = text.replace("\r", "")
        self.forge.quick_actions += _QUICK_ACTION.findall(text)
        return _QUICK_ACTION.sub("", text).rstrip()

    @route("GET", "")
    def get_project(self, request):
        forge = self.forge
        own = {"id": OWN_ID, "path_with_namespace": self.path, "default_branch": "main"}
        own["http_url_to_repo"] = forge.url
        if request.project == FORK_ID:
            owner = [pull["by"] for pull in forge.pulls if pull.get("fork")][-1]
            fork = {"id": FORK_ID, "path_with_namespace": f"{owner}/app"}
            return own | fork | {"http_url_to_repo": forge.fork_url(owner)}
        if not forge.upstream:
            return own
        parent = own | {"id": UPSTREAM_ID, "path_with_namespace": forge.upstream_path}
        own |= {"forked_from_project": parent, "mr_default_target_self": forge.targets_itself}
        return parent if request.upstream else own

    @route("GET", "repository/branches/([^/]+)")
    def get_branch(self, request, name):
        if not self.forge.tip(name, request.upstream):
            raise HttpError(404, "404 Branch Not Found")
        return {"name": name}

    @route("GET", r"members/(all/|)(\d+)")
    def get_member(self, request, inherited, id):
        levels = _DIRECT_MEMBERS | (_GROUP_MEMBERS if inherited else {})
        members = [self.user(name) | {"access_level": level} for name, level in levels.items()]
        return one(members, id=id)

    @route("GET", "merge_requests")
    def list_pulls(self, request):
        pulls = self.forge.pulls_in(request.upstream)
        pulls = [pull for pull in pulls if self.matches(pull, request.query)]
        step = 1 if request.query.get("sort") == "asc" else -1
        return request.page(pulls[::step], PAGE_SIZE, self.show)

    @route("GET", r"merge_requests/(\d+)")
    def get_pull(self, request, number):
        pull = one(self.forge.pulls_in(request.upstream), number=number)
        return self.show(pull, starts_check=True) | {"head_pipeline": self.pipelines.of(pull)}

    def matches(self, pull, query):
        named = query.get("source_branch") in (None, pull["branch"])
        return named and query.get("state", "all") in ("all", self.state(pull))

    def state(self, pull):
        return "opened" if pull["state"] == "open" else pull["state"]

    def show(self, pull, starts_check=False):
        conflict = self.forge.has_conflict(pull, starts_check)
        status, detail = {
            None: ("checking", "checking") if starts_check else ("unchecked", "unchecked"),
            True: ("cannot_be_merged", "conflict"),
            False: ("can_be_merged", "mergeable"),
        }[conflict]
        source = FORK_ID if pull.get("fork") else OWN_ID
        return {
            "id": 1000 + pull["number"],
            "iid": pull["number"],
            "web_url": pull["url"],
            "state": self.state(pull),
            "updated_at": local_time(self.forge.updated_at(pull)),
            "author": self.user(pull["by"]),
            "title": f"Draft: {pull['title']}" if pull["draft"] else pull["title"],
            "description": pull["body"] or None,
            "draft": pull["draft"],
            "sha": self.forge.head(pull),
            "source_branch": pull["branch"],
            "target_branch": pull["base"],
            "source_project_id": None if pull["by"] == "ghost" else source,
            "target_project_id": UPSTREAM_ID if pull.get("upstream") else OWN_ID,
            "has_conflicts": bool(conflict),
            "merge_status": status,
            "detailed_merge_status": "draft_status" if pull["draft"] else detail,
        }

    @route("POST", "merge_requests")
    def create(self, request):
        """Open a merge request. The project that is asked is its source."""
        fields, asked_upstream = request.fields, request.upstream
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
        return self.change(pull, fields)

    @route("PUT", r"merge_requests/(\d+)")
    def update(self, request, number):
        return self.change(
            one(self.forge.pulls_in(request.upstream), number=number), request.fields
        )

    def change(self, pull, fields):
        """Change a merge request. Its title is stored without the prefix that makes it a draft."""
        title = fields.get("title")
        if title:
            pull |= {"title": _DRAFT.sub("", title), "draft": bool(_DRAFT.match(title))}
        if "description" in fields:
            pull["body"] = self.run_quick_actions(fields["description"])
        pull["base"] = fields.get("target_branch", pull["base"])
        if fields.get("state_event") == "close" and pull["state"] == "open":
            pull["state"] = "closed"
        return self.show(pull)
