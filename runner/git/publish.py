"""Pushes the approved commit, and keeps one pull request for it. Each effect looks first."""

import re
import shlex
import time
from dataclasses import replace

from loopd.common import titles
from loopd.common.errors import InputError
from loopd.common.text import count, shorten
from loopd.config.schema import Config
from loopd.queries import branch_status
from loopd.runner.base.context import Context
from loopd.statemachine.events import RunCreated
from loopd.storage import run_queries
from loopd.workspace import clones, forges, remotes
from loopd.workspace.forges import Forge, ForgeError, PullRequest
from loopd.workspace.git import Git, GitError, GitStopped
from loopd.workspace.repository import Repository

# GitHub takes 65,536 characters, and the user may add some of their own.
LONGEST_BODY = 50_000
# A forge learns of a push a moment after git does.
HEAD_PAUSES = (0.2, 1, 2, 4, 8, 15)
_BEGIN, _END = "<!-- loopd: begin -->", "<!-- loopd: end -->"
# The tasks of a batch mostly share one remote, which need not be asked for each.
_TRUST_SECONDS = 60
_checked: dict[tuple[object, ...], float] = {}


class PublishError(GitError):
    """The work is approved and kept, but is not where it should be yet."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.remedy = remedy


def check(repository: Repository, config: Config) -> None:
    """The remote is there and takes pushes, and the forge's program is there and logged in."""
    git, remote, key = (
        repository.git,
        config.remote,
        (repository.root, config.remote, config.publish),
    )
    if config.publish == "none" or time.monotonic() < _checked.get(key, 0):
        return
    if not remotes.exists(git, remote):
        raise InputError(
            f'publish = "{config.publish}" needs the remote {remote!r}, which {repository.root} '
            f"lacks. Add it with `git remote add {shlex.quote(remote)} URL`, or name another with "
            "`remote`."
        )
    try:
        if forge := _forge(git, config):
            forge.check()
        commit = git("rev-list", "-1", "--all")
        patient = replace(git, timeout=remotes.NETWORK_TIMEOUT_SECONDS)
        remotes.push(patient, remote, commit, "loopd-may-i-push", "--dry-run", "--no-verify")
    except ForgeError as error:
        raise InputError(str(error)) from None
    except GitError as error:
        raise InputError(
            f"cannot push to {remote}. Check its URL and your login. {error}"
        ) from None
    _checked[key] = time.monotonic() + _TRUST_SECONDS


def check_again(context: Context) -> None:
    try:
        check(context.repository, context.config)
    except InputError as error:
        raise PublishError(str(error)) from None


def check_branches(
    repository: Repository, config: Config, run: RunCreated, *, stacked: bool
) -> tuple[str, ...]:
    """Returns warnings."""
    if config.publish == "none":
        return ()
    git, remote = repository.git, config.remote
    base = run.base_branch.removeprefix(f"{remote}/")
    try:
        tips = remotes.tips(git, remote, run.branch, base)
    except GitError as error:
        raise InputError(str(error)) from None
    if run.branch in tips:
        raise InputError(
            f"{remote} already has a branch {run.branch}. Choose another with --branch or --name."
        )
    if stacked or (run.queue_entry and not config.base_branch):
        return ()
    if base not in tips and config.publish != "push":
        raise InputError(
            f"the pull request would be for {base}, which {remote} does not have. Push that "
            "branch, or start from another with --base-branch."
        )
    known = ("--ignore-missing", *filter(None, [tips.get(base)]), f"--remotes={remote}")
    if ahead := int(git("rev-list", "--count", run.base, "--not", *known)):
        return (f"the base has {count(ahead, 'commit')} that {remote} lacks, to be pushed too.",)
    return ()


def remote_tip(context: Context) -> str | None:
    branch = context.run.created.branch
    if context.config.publish == "none":
        return None
    return remotes.tips(context.git, context.config.remote, branch).get(branch)


def publish(context: Context, head: str, description: str) -> str | None:
    """Returns the pull request's address, if there is to be one."""
    forge = _forge(context.git, context.config)
    try:
        pull = _open_pull(context, forge, head) if forge else None
        if pull is None or pull.state == "open":
            _push(context, head)
        return _propose(context, forge, pull, head, description) if forge else None
    except ForgeError as error:
        raise PublishError(f"{error} The work is kept on its branch.") from None


def _push(context: Context, head: str) -> None:
    run, remote, tip = context.run, context.config.remote, remote_tip(context)
    git, branch = (
        replace(context.worktree.git, give_up=context.worktree.give_up),
        run.created.branch,
    )
    if tip == head:
        return
    # A branch that is only behind could be someone's trunk, and pushing there would be a merge.
    if tip and not (git.is_ancestor(tip, head) and not git.is_ancestor(tip, run.created.base)):
        pull = shlex.join(["git", "-C", str(git.cwd), "pull", "--no-rebase", remote, branch])
        raise PublishError(
            f"{remote}/{branch} has other commits than this run, and loopd never forces a push. "
            f"Take them in with `{pull}` and resume, or go on on a new branch with --onto "
            f"{shlex.quote(run.created.base_branch)}."
        )
    git = replace(git, timeout=context.commit_timeout)
    try:
        fence = clones.Fence(git, run.id) if run.portable else None
        context.confirm()
        if fence:
            fence.push(f"Run {run.id} pushes {head}", f"{head}:refs/heads/{branch}")
        else:
            remotes.push(git, remote, head, branch)
    except GitStopped:
        raise
    except GitError as error:
        raise PublishError(f"the push was refused, and the work is kept. {error}") from None


def _open_pull(context: Context, forge: Forge, head: str) -> PullRequest | None:
    """One that a person has ended is not replaced. Only one about other work is passed over."""
    run, pulls = context.run, forge.find(context.run.created.branch)
    if pull := next((pull for pull in pulls if pull.state == "open"), None):
        return pull
    for pull in (pull for pull in pulls if pull.url == run.pr_url or run.id in pull.body):
        if pull.state == "merged" and pull.head == head:
            return pull
        onto = f"--onto {shlex.quote(pull.base)}"
        if pull.state == "merged":
            raise PublishError(f"the pull request {pull.url} is merged, and takes no more", onto)
        raise PublishError(
            f"the pull request {pull.url} is closed. Reopen it, or go on with {onto}."
        )
    return None


def _propose(
    context: Context, forge: Forge, pull: PullRequest | None, head: str, description: str
) -> str:
    run = context.run
    _heading, _, text = description.partition("\n")
    # The old one goes first, so that two are never open.
    old = [pull for branch in run.former_branches for pull in forge.find(branch)]
    for former in (pull for pull in old if pull.state == "open" and run.id in pull.body):
        context.confirm()
        forge.close(former)
    replaces = "".join(f"\nIt replaces {pull.url}." for pull in old if run.id in pull.body)
    ours = f"{_BEGIN}\n{shorten(text.strip(), LONGEST_BODY)}{replaces}\n{_END}"
    if pull is None:
        title = context.secrets.mask(titles.title(run.frozen_inputs.task))
        base = _base(context, forge)
        context.confirm()
        pull = forge.create(run.created.branch, base, title, ours)
    if pull.state == "open" and (body := _with_ours(pull.body, ours)) != pull.body:
        context.confirm()
        forge.describe(pull, body)
    for pause in HEAD_PAUSES:
        if pull.head == head or pause > context.config.timeout or context.worktree.give_up():
            break
        time.sleep(pause)
        pull = next((p for p in forge.find(run.created.branch) if p.url == pull.url), pull)
    if pull.head != head:
        raise PublishError(
            f"the pull request {pull.url} shows {pull.head[:10]}, not the approved commit "
            f"{head[:10]}. See whether someone else has pushed, and resume."
        )
    return pull.url


def _with_ours(body: str, ours: str) -> str:
    """What people have written around loopd's part stays."""
    part = re.compile(f"{_BEGIN}.*{_END}", re.DOTALL)
    return part.sub(lambda _: ours, body) if part.search(body) else f"{body}\n\n{ours}".lstrip()


def _base(context: Context, forge: Forge) -> str:
    """A stacked run's is its parent's branch, for as long as that is there and not merged."""
    run, remote = context.run, context.config.remote
    trunk = branch_status.trunk(context.home, run_queries.find(context.home, run.id))
    own, trunk = (name.removeprefix(f"{remote}/") for name in (run.created.base_branch, trunk))
    there = remotes.tips(context.git, remote, own, trunk)
    if own != trunk and not (own in there and _is_pending(forge.find(own))):
        own = trunk
    if own not in there:
        raise PublishError(
            f"the pull request would be for {own}, which {remote} does not have. Push that branch, "
            "or choose another with --onto."
        )
    return own


def _is_pending(pulls: list[PullRequest]) -> bool:
    return not pulls or pulls[0].state == "open"


def _forge(git: Git, config: Config) -> Forge | None:
    if config.publish in ("github", "gitlab"):
        return forges.connect(config.publish, git, config.remote)
    return None
