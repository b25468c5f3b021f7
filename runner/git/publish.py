"""Pushes the approved commit, and maintains one pull request for it.

Each effect first checks whether it has already happened, so all of this can be repeated after a
crash.
"""

import re
import shlex
import time
from contextlib import suppress
from dataclasses import replace

from loopd.common import backoff, titles
from loopd.common.errors import InputError
from loopd.common.text import count, one_line, shorten
from loopd.config.schema import Config
from loopd.queries import branch_status
from loopd.runner.base.context import Context
from loopd.runner.git import pre_push, pushed, screening, upstream
from loopd.statemachine.events import RunCreated
from loopd.storage import run_queries
from loopd.workspace import clones, forges, remotes
from loopd.workspace.checkout import lfs
from loopd.workspace.forges import Forge, ForgeError, PullRequest
from loopd.workspace.git import Git, GitError, GitStopped
from loopd.workspace.remotes import RemoteUnavailable
from loopd.workspace.repository import Repository, any_commit

# GitHub allows 65,536 characters, and the user may add some of their own.
MAX_BODY_CHARACTERS = 50_000
# A forge shows a push only after a delay. These retries wait for about 30 seconds in all.
_HEAD_RETRIES = 7
_FIRST_HEAD_RETRY_SECONDS = 0.25
_PROBE_SECONDS = 30
_BEGIN = "<!-- loopd: begin -->"
_END = "<!-- loopd: end -->"
# The tasks of a batch usually share one remote, so one check serves them all.
_CHECK_VALID_SECONDS = 60
_check_valid_until: dict[tuple[object, ...], float] = {}


class PublishError(GitError):
    """The work is approved and saved, but could not be published."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.remedy = remedy


class CannotPublishNow(InputError):
    """A new run cannot be checked, since its remote is unavailable."""


def check(repository: Repository, config: Config) -> None:
    """Raise unless the remote accepts pushes, and the forge's CLI is installed and logged in."""
    git = repository.git
    remote = config.remote
    key = (repository.root, remote, config.publish)
    if config.publish == "none" or time.monotonic() < _check_valid_until.get(key, 0):
        return
    if not remotes.exists(git, remote):
        raise InputError(
            f'publish = "{config.publish}" needs the remote {remote!r}, which {repository.root} '
            f"lacks. Add it with `git remote add {shlex.quote(remote)} URL`, or name another with "
            "`remote`."
        )
    try:
        _rehearse(replace(git, timeout=remotes.NETWORK_TIMEOUT_SECONDS), config)
    except (ForgeError, GitError) as error:
        kind = CannotPublishNow if isinstance(error, RemoteUnavailable) else InputError
        advice = f"cannot push to {remote}. Check its URL and your login. "
        raise kind(str(error) if isinstance(error, ForgeError) else f"{advice}{error}") from None
    _check_valid_until[key] = time.monotonic() + _CHECK_VALID_SECONDS


def check_again(context: Context) -> None:
    """Repeat `check` for a run that exists. It can work while the remote is unavailable."""
    try:
        check(context.repository, context.config)
    except CannotPublishNow:
        return
    except InputError as error:
        raise PublishError(str(error)) from None


def probe(context: Context) -> str | None:
    """Return how the run's remote or forge fails, or None if they answer, even with a refusal."""
    repository, config = context.repository, context.config
    git = replace(repository.git, timeout=_PROBE_SECONDS, give_up=context.workspace.give_up)
    try:
        if git.cwd.is_dir() and (config.publish != "none" or context.run.portable):
            _rehearse(git, config)
        elif repository.url:
            remotes.tips(replace(git, cwd=context.home.root), repository.url, "HEAD")
    except (RemoteUnavailable, GitStopped) as error:
        said = str(error).partition(f"{git.cwd}: ")[2] or str(error)
        cause = one_line(context.secrets.mask(said), 300)
        return f"the remote {repository.url or config.remote} is unavailable ({cause})"
    except (ForgeError, GitError):
        return None
    return None


def _rehearse(git: Git, config: Config) -> None:
    """Ask the forge and the remote whether they would take a branch, and change nothing."""
    forge = forge_of(git, config)
    if forge:
        forge.check()
    remotes.push(git, config.remote, any_commit(git) or "HEAD", "loopd-may-i-push", "--dry-run")


def check_branches(
    repository: Repository, config: Config, run: RunCreated, *, stacked: bool
) -> tuple[str, ...]:
    """Raise if the remote has the new run's branch or lacks its base, and return any warnings."""
    if config.publish == "none":
        return ()
    git = repository.git
    remote = config.remote
    base = run.base_branch.removeprefix(f"{remote}/")
    try:
        tips = remotes.tips(git, remote, run.branch, base)
    except GitError as error:
        raise InputError(str(error)) from None
    if run.branch in tips:
        raise InputError(
            f"{remote} already has a branch {run.branch}. Choose another with --branch or --name."
        )
    has_own_base = not (stacked or (run.queue_entry and not config.base_branch))
    # A run for another host is created without the forge's program. Its start checks that.
    with suppress(ForgeError):
        forge = forge_of(git, config)
        if forge and forge.is_across_forks:
            return upstream.check(git, forge, run.base_branch if has_own_base else None)
    if not has_own_base:
        return ()
    if base not in tips and config.publish != "push":
        raise InputError(
            f"the pull request would be for {base}, which {remote} does not have. Push that "
            "branch, or start from another with --base-branch."
        )
    on_remote = ("--ignore-missing", *filter(None, [tips.get(base)]), f"--remotes={remote}")
    ahead = int(git("rev-list", "--count", run.base, "--not", *on_remote))
    if ahead:
        return (f"the base has {count(ahead, 'commit')} that {remote} lacks, to be pushed too.",)
    return ()


def remote_tip(context: Context) -> str | None:
    """Return the commit of the run's branch on the remote, if the run has been published."""
    branch = context.run.created.branch
    if context.config.publish == "none":
        return None
    return remotes.tips(context.git, context.config.remote, branch).get(branch)


def publish(context: Context, head: str, description: str) -> str | None:
    """Push the commit, and return the URL of its pull request if the config asks for one."""
    forge = forge_of(context.git, context.config)
    try:
        pull = _existing_pull(context, forge, head) if forge else None
        if pull is None or pull.state == "open":
            _push(context, head)
        return _create_or_update_pull(context, forge, pull, head, description) if forge else None
    except ForgeError as error:
        kind = RemoteUnavailable if isinstance(error, RemoteUnavailable) else PublishError
        raise kind(f"{error} The work is kept on its branch.") from None


def _push(context: Context, head: str) -> None:
    run = context.run
    remote = context.config.remote
    branch = run.created.branch
    tip = remote_tip(context)
    git = context.git
    if tip == head:
        return
    # A branch that is only behind could be someone's trunk, and pushing there would be a merge.
    if tip and not (git.is_ancestor(tip, head) and not git.is_ancestor(tip, run.created.base)):
        raise PublishError(_why_diverged(context))
    # Release 0.1.0 did not screen commits, and more secrets may be known by now.
    screening.refuse_if_unsafe(context, head, since=tip or run.created.base)
    git = replace(git, timeout=context.commit_timeout)
    try:
        pre_push.run_hook(context, head, tip)
        lfs.push(context.workspace.source, git, remote, head)
        fence = clones.Fence(git, run.id) if run.portable else None
        context.confirm()
        if fence:
            fence.push(f"Run {run.id} pushes {head}", f"{head}:refs/heads/{branch}")
        else:
            remotes.push(git, remote, head, branch)
    except GitStopped:
        raise
    except RemoteUnavailable as error:
        raise RemoteUnavailable(f"the push has failed, and the work is kept. {error}") from None
    except GitError as error:
        raise PublishError(f"the push was refused, and the work is kept. {error}") from None


def _why_diverged(context: Context) -> str:
    run, remote = context.run, context.config.remote
    branch = run.created.branch
    start = f"{remote}/{branch} has other commits than this run, and loopd never forces a push."
    if pushed.fetch(context):
        return f"{start} Resume to take them in."
    pull = ["git", "-C", str(context.workspace.path), "pull", "--no-rebase", remote, branch]
    merge = f"{start} Merge them with `{shlex.join(pull)}` and resume"
    if run.pipeline.is_integration:
        return f"{merge}."
    return (
        f"{merge}, or continue on a new branch with --onto {shlex.quote(run.created.base_branch)}."
    )


def _existing_pull(context: Context, forge: Forge, head: str) -> PullRequest | None:
    """Return the run's pull request, or None if one has to be created.

    One that a person has merged or closed is not replaced, unless it was about other work.
    """
    run = context.run
    pulls = forge.find(run.created.branch)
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


def _create_or_update_pull(
    context: Context, forge: Forge, pull: PullRequest | None, head: str, description: str
) -> str:
    """Return the pull request's URL, once it has the description and shows the commit."""
    run = context.run
    _heading, _, text = description.partition("\n")
    # Close first, so that two are never open at once.
    replaced = _close_former_pulls(context, forge)
    replaces = "".join(f"\nIt replaces {former.url}." for former in replaced)
    section = f"{_BEGIN}\n{shorten(text.strip(), MAX_BODY_CHARACTERS)}{replaces}\n{_END}"
    if pull is None:
        title = context.secrets.mask(titles.title(run.frozen_inputs.task))
        base = _target_branch(context, forge)
        context.confirm()
        pull = forge.create(run.created.branch, base, title, section)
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
        current = forge.find(context.run.created.branch)
        pull = next((other for other in current if other.url == pull.url), pull)
    if pull.head != head:
        raise PublishError(
            f"the pull request {pull.url} shows {pull.head[:10]}, not the approved commit "
            f"{head[:10]}. See whether someone else has pushed, and resume."
        )


def _with_section(body: str, section: str) -> str:
    """Return the body with loopd's section replaced or added, keeping what people have written."""
    pattern = re.compile(f"{_BEGIN}.*{_END}", re.DOTALL)
    if pattern.search(body):
        return pattern.sub(lambda _: section, body)
    return f"{body}\n\n{section}".lstrip()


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


def forge_of(git: Git, config: Config) -> Forge | None:
    """Return the forge that `publish` names, if it names one."""
    if config.publish in ("github", "gitlab", "gitea"):
        return forges.connect(config.publish, git, config.remote)
    return None
