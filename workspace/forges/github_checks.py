"""Combines a commit's check runs, statuses and workflow runs on GitHub into one list of checks."""

from collections import defaultdict
from typing import Any

from loopd.statemachine.kinds import CheckState
from loopd.workspace.forges.model import ForgeCheck

# Any other is pending: `action_required` waits for a person, and `stale` for a new run.
_STATES: dict[str, CheckState] = {
    "success": "passed",
    "neutral": "passed",
    "skipped": "passed",
    "failure": "failed",
    "error": "failed",
    "cancelled": "failed",
    "timed_out": "failed",
    "startup_failure": "failed",
}
_PRECEDENCE: list[CheckState] = ["passed", "failed", "pending"]


def is_job(run: Any) -> bool:
    """Return whether a check run is a job of GitHub Actions. It then has the job's id."""
    return (run["app"] or {}).get("slug") == "github-actions"


def combine(
    repository: str, runs: list[Any], statuses: list[Any], workflows: list[Any]
) -> list[ForgeCheck]:
    """Return one check for each name. `repository` is the API's path of the repository."""
    by_suite = {workflow["check_suite_id"]: workflow for workflow in workflows}
    # A workflow may run again on the same commit, and cancel its earlier run.
    current = {_trigger(workflow): workflow for workflow in sorted(workflows, key=_id)}
    latest, owners = {}, defaultdict(set)
    for run in sorted(runs, key=_id):
        suite = (run["check_suite"] or {}).get("id")
        workflow = by_suite.get(suite)
        if workflow and _is_replaced(run, workflow, current[_trigger(workflow)]):
            continue
        if workflow:
            owner, origin = _name(workflow), _trigger(workflow)
        else:
            owner, origin = (run["app"] or {}).get("name", ""), suite
        latest[origin, run["name"]] = owner, run
        owners[run["name"]].add(owner)
    checks = [
        _check_run(repository, run, owner if len(owners[run["name"]]) > 1 else "")
        for owner, run in latest.values()
    ]
    checks += [_status(status) for status in statuses]
    checks += [_workflow(one) for one in current.values() if _says_more_than_jobs(one, runs)]
    # One workflow often runs twice, for the push and for the pull request. Both must pass.
    ranked = sorted(checks, key=lambda check: _PRECEDENCE.index(check.state))
    return sorted({check.name: check for check in ranked}.values(), key=lambda check: check.name)


def _is_replaced(job: Any, workflow: Any, newest: Any) -> bool:
    """Return whether a job was cancelled in favour of a newer run, which may lack that job."""
    return workflow is not newest and job["conclusion"] == "cancelled"


def _says_more_than_jobs(workflow: Any, runs: list[Any]) -> bool:
    """A job that waits for another has no check run yet, and an invalid workflow has no job."""
    suite = workflow["check_suite_id"]
    states = {_state(run) for run in runs if (run["check_suite"] or {}).get("id") == suite}
    return _state(workflow) != "passed" and _state(workflow) not in states


def _id(item: Any) -> int:
    return int(item["id"])


def _trigger(workflow: Any) -> Any:
    return workflow["workflow_id"], workflow["event"]


def _name(workflow: Any) -> str:
    return str(workflow.get("name") or workflow["path"])


def _state(run: Any) -> CheckState:
    return _STATES.get(run["conclusion"], "pending") if run["status"] == "completed" else "pending"


def _check_run(repository: str, run: Any, owner: str) -> ForgeCheck:
    texts = [run["output"]["title"], run["output"]["summary"]]
    if run["conclusion"] not in (None, "success", "failure"):
        texts.insert(0, f"Its result is {run['conclusion']}.")
    return ForgeCheck(
        name=f"{owner} / {run['name']}" if owner else run["name"],
        state=_state(run),
        id=f"run-{run['id']}",
        description="\n".join(filter(None, texts)),
        url=run["html_url"] or "",
        log_path=f"{repository}/actions/jobs/{run['id']}/logs" if is_job(run) else "",
    )


def _status(status: Any) -> ForgeCheck:
    return ForgeCheck(
        name=status["context"],
        state=_STATES.get(status["state"], "pending"),
        id=f"status-{status['id']}",
        description=status["description"] or "",
        url=status["target_url"] or "",
    )


def _workflow(workflow: Any) -> ForgeCheck:
    return ForgeCheck(
        name=_name(workflow),
        state=_state(workflow),
        id=f"workflow-{workflow['id']}-{workflow.get('run_attempt', 1)}",
        description=f"{workflow['path']}: {workflow['conclusion'] or workflow['status']}",
        url=workflow["html_url"],
    )
