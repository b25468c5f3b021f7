"""GitLab's API for pipelines, commit statuses and jobs.

A job's options are `allow_failure`, `in_fork`, and `merged`, which puts it in a pipeline on the
result of merging its commit. A job with no name stands for a pipeline that has no jobs.
"""

from support.fake_forge.gitlab_issues import PAGE_SIZE
from support.fake_forge.records import FORK_ID, OWN_ID, UPSTREAM_ID
from support.fake_forge.server import Answer, HttpError, one, route

_WORDS = {"passed": "success", "pending": "running"}
_PRECEDENCE = ["running", "created", "failed", "canceled", "manual", "success", "skipped"]


def _sha(job):
    """Return the commit that a job runs on. A merge's id is made up from its parent's."""
    return job["commit"][::-1] if job.get("merged") else job["commit"]


def _status(job):
    return _WORDS.get(job["state"], job["state"])


class FakeGitLabPipelines:
    def __init__(self, forge):
        self.forge = forge

    def project_of(self, job):
        if job.get("in_fork"):
            return FORK_ID
        return UPSTREAM_ID if self.forge.upstream else OWN_ID

    def jobs(self, project, sha):
        """Return the jobs on a commit, without those that were retried."""
        here = [job for job in self.forge.checks if self.project_of(job) == project]
        return list({job["name"]: job for job in here if _sha(job) == sha}.values())

    def of(self, pull):
        """Return a merge request's latest pipeline. Just after a push, it is an older commit's."""
        head = self.forge.head(pull)
        commits = self.forge.git("rev-list", head, f"^{pull['base']}").stdout.split()
        own = [job for job in self.forge.checks if job["commit"] in (head, *commits)]
        if not own:
            return None
        last = own[-1]
        jobs = self.jobs(self.project_of(last), _sha(last))
        states = [_status(job) for job in jobs if not job.get("allow_failure")]
        merge_ref = f"refs/merge-requests/{pull['number']}/merge"
        return {
            "id": last["id"],
            "project_id": self.project_of(last),
            "sha": _sha(last),
            "ref": merge_ref if last.get("merged") else pull["branch"],
            "status": min(states, key=_PRECEDENCE.index, default="success"),
            "yaml_errors": None if last["name"] else last["description"],
            "web_url": f"https://{self.forge.host}/{self.forge.path}/-/pipelines/{last['id']}",
        }

    @route("GET", r"repository/commits/(\w+)")
    def get_merge_commit(self, request, sha):
        return {"id": sha, "parent_ids": [self.forge.tip("main"), sha[::-1]]}

    @route("GET", r"repository/commits/(\w+)/statuses")
    def list_statuses(self, request, sha):
        statuses = [
            {
                "id": job["id"],
                "sha": sha,
                "name": job["name"],
                "status": _status(job),
                "allow_failure": job.get("allow_failure", False),
                "description": job["description"] or None,
                "target_url": None,
            }
            for job in self.jobs(request.project, sha)
            if job["name"]
        ]
        return request.page(statuses, PAGE_SIZE)

    @route("GET", r"jobs/(\d+)/trace")
    def get_trace(self, request, id):
        job = one(self.forge.checks, id=id)
        if job.get("external") or self.project_of(job) != request.project:
            raise HttpError(404, "404 Not found")
        start, end = (
            f"section_{edge}:1735689600:step_script\r\x1b[0K" for edge in ("start", "end")
        )
        return Answer(f"{start}{job['log']}\n{end}".encode() if job["log"] else b"")
