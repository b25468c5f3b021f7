"""Finds, opens and describes a run's pull request. All of it can be repeated after a crash."""

import re
import shlex
import time

from loopd.common import backoff, titles
from loopd.common.text import shorten
from loopd.queries import branch_status
from loopd.runner.base import other_runs
from loopd.runner.base.context import Context
from loopd.runner.git import upstream
from loopd.storage import run_queries
from loopd.workspace import remotes
from loopd.workspace.forges import Forge, PullRequest, inert
from loopd.workspace.git import GitError

# GitHub allows 65,536 characters, and the user may add some of their own.
MAX_BODY_CHARACTERS = 50_000
# A forge shows a push only after a delay. These retries wait for about 30 seconds in all.
_HEAD_RETRIES = 7
_FIRST_HEAD_RETRY_SECONDS = 0.25
_BEGIN = "<!-- loopd: begin -->"
_END = "<!-- loopd: end -->"
_SECTION = re.compile(f"{_BEGIN}.*{_END}", re.DOTALL)


class PublishError(GitError):
    """The work is approved and saved, but could not be published."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.remedy = remedy


def _pulls(context: Context, forge: Forge) -> list[PullRequest]:
    adopted = context.run.adopted
    if adopted and adopted.pr_url:
        return [forge.pull(adopted.pr_url)]
    return forge.find(context.run.remote_branch)


def existing(context: Context, forge: Forge, head: str) -> PullRequest | None:
    """Return the run's pull request, or None if one has to be created.

    One that a person has merged or closed is not replaced, unless it was about other work.
    """
    run = context.run
    pulls = _pulls(context, forge)
    for pull in pulls:
        if pull.state == "open":
            return pull
    for pull in pulls:
        if pull.url != run.pr_url and run.id not in pull.body:
            continue
        if pull.state == "merged" and pull.head == head:
            return pull
        if run.pipeline.is_integration:
            if pull.state == "merged":  # the members that were fixed since get a new one
                return None
            raise PublishError(f"the pull request {pull.url} is closed. Reopen it, and resume.")
        onto = f"--onto {shlex.quote(pull.base)}"
        if pull.state == "merged":
            raise PublishError(
                f"the pull request {pull.url} is merged, and cannot take more commits", onto
            )
        raise PublishError(
            f"the pull request {pull.url} is closed. Reopen it, or continue with {onto}."
        )
    return None


def create_or_update(
    context: Context, forge: Forge, pull: PullRequest | None, head: str, description: str
) -> str:
    """Return the pull request's URL, once it has the description and shows the commit."""
    run = context.run
    _heading, _, text = description.partition("\n")
    # Close first, so that two are never open at once.
    replaced = _close_former_pulls(context, forge)
    replaces = "".join(f"\nIt replaces {former.url}." for former in replaced)
    text = inert.description(shorten(text.strip(), MAX_BODY_CHARACTERS))
    section = f"{_BEGIN}\n{text}{replaces}\n{_END}"
    if pull is None:
        title = inert.title(context.secrets.mask(titles.title(run.frozen_inputs.task)))
        base = _target_branch(context, forge)
        context.confirm()
        pull = forge.create(run.remote_branch, base, title, section)
    body = _with_section(pull.body, section)
    if pull.state == "open" and body != pull.body:
        context.confirm()
        forge.describe(pull, body)
    _wait_for_head(context, forge, pull, head)
    return pull.url


def _close_former_pulls(context: Context, forge: Forge) -> list[PullRequest]:
    """Close the pull requests of the branches that the run had before `--onto`, and return them."""
    run = context.run
    found = []
    for branch in run.former_branches:
        for pull in (pull for pull in forge.find(branch) if run.id in pull.body):
            found.append(pull)
            if pull.state != "open":
                continue
            if pull.head != run.remote_tips.get(branch, pull.head):
                raise PublishError(
                    f"someone has pushed to {pull.url} since the run left {branch}. Cherry-pick "
                    f"their commits onto {run.created.branch}, close that pull request, and resume."
                )
            context.confirm()
            forge.close(pull)
    return found


def _wait_for_head(context: Context, forge: Forge, pull: PullRequest, head: str) -> None:
    """Wait until the pull request shows the pushed commit, and raise if it never does."""
    for retries in range(_HEAD_RETRIES):
        seconds = backoff.delay(retries, first=_FIRST_HEAD_RETRY_SECONDS)
        if pull.head == head or seconds > context.config.timeout or context.workspace.give_up():
            break
        time.sleep(seconds)
        current = _pulls(context, forge)
        pull = next((other for other in current if other.url == pull.url), pull)
    if pull.head != head:
        raise PublishError(
            f"the pull request {pull.url} shows {pull.head[:10]}, not the approved commit "
            f"{head[:10]}. See whether someone else has pushed, and resume."
        )


def _with_section(body: str, section: str) -> str:
    """Return the body with loopd's section replaced or added, keeping what people have written."""
    if _SECTION.search(body):
        return _SECTION.sub(lambda _: section, body)
    return f"{body}\n\n{section}" if body.strip() else section


def without_section(body: str) -> str:
    return _SECTION.sub("", body).strip()


def _target_branch(context: Context, forge: Forge) -> str:
    """Return the branch that the pull request is for.

    For a stacked run this is its parent's branch, as long as that exists and is not merged.
    """
    run = context.run
    remote = context.config.remote
    trunk = branch_status.trunk(context.home, run_queries.find(context.home, run.id))
    if forge.is_across_forks:
        return upstream.target_branch(context.git, forge, trunk)
    trunk = trunk.removeprefix(f"{remote}/")
    target = run.created.base_branch.removeprefix(f"{remote}/")
    parent_id = run_queries.branches(context.home, run.created.repo).get(target)
    parent = other_runs.load(context.home, parent_id) if parent_id and target != trunk else None
    target = parent.remote_branch if parent else target
    tips = remotes.tips(context.git, remote, target, trunk)
    if target != trunk and not (target in tips and _is_pending(forge.find(target))):
        target = trunk
    if target not in tips:
        raise PublishError(
            f"the pull request would be for {target}, which {remote} does not have. Push that "
            "branch, or choose another with --onto."
        )
    return target


def _is_pending(pulls: list[PullRequest]) -> bool:
    """Return whether a branch with these pull requests is still waiting to be merged."""
    return not pulls or pulls[0].state == "open"
