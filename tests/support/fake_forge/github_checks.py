"""GitHub's REST API for check runs, commit statuses and Actions.

A job's options are its `workflow`, the `event` that started that, and `run`, which tells runs of
the same workflow on one commit apart. A job with no name stands for a run that has no jobs.
"""

from support.fake_forge.github_issues import PAGE_SIZE
from support.fake_forge.server import LOG_HOST, Answer, HttpError, one, route

_WORDS = {"passed": "success", "failed": "failure"}
_GOOD = ("success", "neutral", "skipped")


def _suite(job):
    return job["commit"], job.get("workflow", "CI"), job.get("event", "push"), job.get("run", 1)


def _progress(state):
    if state in ("pending", "queued"):
        return {"status": "in_progress" if state == "pending" else state, "conclusion": None}
    return {"status": "completed", "conclusion": _WORDS.get(state, state)}


def _in_object(answer, key):
    answer.body = {"total_count": len(answer.body), key: answer.body}
    return answer


class FakeGitHubChecks:
    def __init__(self, forge):
        self.forge, self.numbers = forge, {}

    def number(self, key):
        return self.numbers.setdefault(key, len(self.numbers) + 1)

    def jobs(self, commit):
        """Return the latest job of each name in each suite, newest first."""
        jobs = [job for job in self.forge.checks if not job.get("external")]
        latest = {(_suite(job), job["name"]): job for job in jobs if job["commit"] == commit}
        return sorted(latest.values(), key=lambda job: -job["id"])

    @route("GET", r"commits/(\w+)/check-runs")
    def list_runs(self, request, commit):
        jobs = [job for job in self.jobs(commit) if job["name"]]
        return _in_object(request.page(jobs, PAGE_SIZE, self.show_run), "check_runs")

    def show_run(self, job):
        title, _, summary = job["description"].partition("\n")
        return _progress(job["state"]) | {
            "id": job["id"],
            "name": job["name"],
            "html_url": f"https://{self.forge.host}/{self.forge.path}/runs/{job['id']}",
            "output": {"title": title or None, "summary": summary or None},
            "check_suite": {"id": self.number(_suite(job))},
            "app": {"slug": "github-actions", "name": "GitHub Actions"},
        }

    @route("GET", r"commits/(\w+)/status")
    def list_statuses(self, request, commit):
        statuses = [check for check in self.forge.checks if check.get("external")]
        latest = {check["name"]: check for check in statuses if check["commit"] == commit}
        shown = [
            {
                "id": check["id"],
                "context": name,
                "state": _WORDS.get(check["state"], check["state"]),
                "description": check["description"] or None,
                "target_url": None,
            }
            for name, check in latest.items()
        ]
        return _in_object(request.page(shown, PAGE_SIZE), "statuses")

    @route("GET", "actions/runs")
    def list_workflow_runs(self, request):
        jobs = self.jobs(request.query["head_sha"])
        suites = sorted({_suite(job) for job in jobs}, key=lambda suite: -suite[3])
        shown = [self.show_workflow_run(suite, jobs) for suite in suites]
        return _in_object(request.page(shown, PAGE_SIZE), "workflow_runs")

    def show_workflow_run(self, suite, jobs):
        _, name, event, run = suite
        results = [_progress(job["state"]) for job in jobs if _suite(job) == suite]
        worst = min(results, key=lambda one: (bool(one["conclusion"]), one["conclusion"] in _GOOD))
        id = run * 1000 + self.number(suite)
        return worst | {
            "id": id,
            "name": name,
            "path": f".github/workflows/{name.lower()}.yml",
            "event": event,
            "workflow_id": self.number(name),
            "check_suite_id": self.number(suite),
            "html_url": f"https://{self.forge.host}/{self.forge.path}/actions/runs/{id}",
        }

    @route("GET", r"actions/jobs/(\d+)/logs")
    def get_log(self, request, id):
        log = one(self.forge.checks, id=id)["log"]
        if not log:
            raise HttpError(410, "Gone")
        lines = (f"2025-01-01T00:00:00.0000000Z {line}\n" for line in log.rstrip("\n").split("\n"))
        self.forge.downloads[f"/{id}.txt"] = ("\ufeff" + "".join(lines)).encode()
        return Answer(b"", 302, {"Location": f"http://{LOG_HOST}/{id}.txt?sig=signed"})
