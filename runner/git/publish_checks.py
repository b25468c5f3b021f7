"""Checks whether a run could be published, and changes nothing on the remote."""

import shlex
import time
from contextlib import suppress
from dataclasses import replace

from loopd.common.errors import InputError
from loopd.common.text import count, one_line
from loopd.config.schema import Config
from loopd.runner.base.context import Context
from loopd.runner.git import pulls, upstream
from loopd.runner.git.pulls import PublishError
from loopd.runner.git.upstream import forge_of
from loopd.statemachine.events import RunCreated
from loopd.workspace import remotes
from loopd.workspace.forges import ForgeError
from loopd.workspace.git import Git, GitError, GitStopped
from loopd.workspace.remotes import RemoteUnavailable
from loopd.workspace.repository import Repository, any_commit

_PROBE_SECONDS = 30
# The tasks of a batch usually share one remote, so one check serves them all.
_CHECK_VALID_SECONDS = 60
_check_valid_until: dict[tuple[object, ...], float] = {}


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
        forge = forge_of(context.git, context.config) if context.run.adopted else None
        if forge:  # it may have been closed while the run was queued
            pulls.existing(context, forge, head="")
    except (CannotPublishNow, RemoteUnavailable):
        return
    except (InputError, ForgeError) as error:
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
    if config.publish == "none" or run.adoption:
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
