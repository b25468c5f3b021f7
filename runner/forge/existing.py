"""Finds the pull request or the branch that a run is to adopt, and fetches its commits.

No ref is written, so a dry run can do all of this.
"""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from loopd.common.errors import InputError
from loopd.config.schema import Config
from loopd.runner.forge import issue_forge
from loopd.runner.forge.trust import Trust
from loopd.runner.git import upstream
from loopd.statemachine.forge_parts import Adoption
from loopd.workspace import remotes
from loopd.workspace.forges import Forge, PullRequest, remote_urls
from loopd.workspace.forges.forge import ForgeNotFound
from loopd.workspace.git import Git, GitError
from loopd.workspace.repository import Base, Repository

_PULL_URL = re.compile(r"(?P<repo>https?://\S+?)(/-)?/(pulls?|merge_requests)/(?P<number>\d+)\b.*")


@dataclass(frozen=True)
class ExistingChange:
    adoption: Adoption
    base: Base
    """The merge base, with the name of the branch that the change is for."""
    pull: PullRequest | None = None
    """The pull request, if its text is to describe the change."""
    is_by_stranger: bool = False
    """Whether the pull request's author is not trusted."""
    warnings: tuple[str, ...] = ()


def of_pull(repository: Repository, config: Config, reference: str) -> ExistingChange:
    git, remote = repository.git, config.remote
    forge = issue_forge.connect(git, config)
    pull = _open_pull(forge, reference.strip())
    target, upstream_path = upstream.of(git, forge, remote), upstream.path_of(git, forge, remote)
    is_on_remote = not pull.is_from_fork
    if forge.is_across_forks:
        is_on_remote = any(each.url == pull.url for each in forge.find(pull.branch))
    head = _fetch(git, remote, pull.branch) if is_on_remote else None
    adoption = Adoption(branch=pull.branch, head=head or "", remote_tip=head, pr_url=pull.url)
    if not head:
        adoption = _through_pull_ref(git, pull, target, upstream_path)
    adoption = adoption.replace(upstream=upstream_path)
    tip = _fetch(git, target, pull.base)
    if not tip:
        raise InputError(f"{pull.url} is for the branch {pull.base}, which is not there any more.")
    base = _merge_base(git, adoption, pull.base, [tip])
    # On Gitea, whoever may read can open a pull request that has no branch at all.
    if not head and (pull.is_from_fork or not remotes.tips(git, target, pull.branch)):
        adoption = adoption.replace(trusted_base=_trusted_base(git, adoption.head, base, tip))
    elif not pull.is_from_fork and config.publish != "none":
        _refuse_a_trunk(pull.branch, [forge.target.default_branch, config.base_branch])
    return ExistingChange(adoption, base, pull, pull.author not in Trust(forge, config.trusted))


def of_branch(
    repository: Repository, config: Config, name: str, target: str | None
) -> ExistingChange:
    """Find a branch, here or on the remote. `target` is the base branch that the user has named."""
    git, remote = repository.git, config.remote
    if not repository.is_branch_name(name):
        raise InputError(f"{name!r} is not a valid name for a git branch.")
    local = git.commit_of(f"refs/heads/{name}")
    branch = name if local else name.removeprefix(f"{remote}/")
    target = target or config.base_branch or remotes.default_branch(repository, remote)
    pushed, default, warnings = _ask_remote(git, config, branch, has_local=bool(local))
    target = target or default
    _refuse_a_trunk(branch, [default, target, config.base_branch, *remotes.USUAL_BRANCHES])
    head = _newer(git, config, branch, local, pushed)
    forge = upstream.forge_of(git, config)
    pulls = forge.find(branch) if forge and pushed else []
    pull = next((each for each in pulls if each.state == "open"), None)
    target = pull.base if pull else target
    if not target:
        raise InputError(f"say which branch {branch} is for, with --base-branch.")
    adoption = Adoption(branch=branch, head=head, remote_tip=pushed, pr_url=pull and pull.url)
    source = None if warnings else upstream.of(git, forge, remote)
    base = _merge_base(git, adoption, target, _tips(repository, config, source, target))
    # Anyone can open a pull request for a branch, and the user has named only the branch.
    is_trusted = forge and pull and pull.author in Trust(forge, config.trusted)
    return ExistingChange(adoption, base, pull if is_trusted else None, warnings=warnings)


def _open_pull(forge: Forge, reference: str) -> PullRequest:
    url = _PULL_URL.fullmatch(reference)
    number = url["number"] if url else reference.lstrip("#!")
    if not re.fullmatch(r"[1-9][0-9]{0,9}", number):
        raise InputError(f"--pr takes the number or the URL of a pull request, not {reference!r}.")
    path = forge.target.path
    if url and not url["repo"].lower().endswith(f"/{path.lower()}"):
        raise InputError(f"{reference} is not in {path}. Name its repository with --repo.")
    try:
        pull = forge.pull(int(number))
    except ForgeNotFound:
        raise InputError(f"{path} has no pull request {number}.") from None
    if url and urlsplit(reference).hostname != urlsplit(pull.url).hostname:
        raise InputError(f"{reference} is not on the forge that has {path}. Check --repo.")
    if pull.state == "merged":
        raise InputError(f"{pull.url} is merged. To build on it, start a run with --task.")
    if pull.state != "open":
        raise InputError(f"{pull.url} is closed. Reopen it first.")
    return pull


def _through_pull_ref(
    git: Git, pull: PullRequest, target: str, upstream_path: str | None
) -> Adoption:
    """Return the adoption of a pull request whose branch is not on the run's remote."""
    folder = "merge-requests" if "/merge_requests/" in pull.url else "pull"
    ref = f"refs/{folder}/{pull.number}/head"
    head = remotes.fetch_ref(git, target, ref)
    if not head:
        raise InputError(f"git cannot fetch {pull.url} yet. Try again in a moment.")
    fork = remote_urls.path_of(pull.fork_url or "") if pull.is_from_fork else upstream_path
    return Adoption(
        branch=pull.branch,
        head=head,
        remote_tip=head,
        pr_url=pull.url,
        pull_ref=ref,
        fork=fork,
    )


def _trusted_base(git: Git, head: str, base: Base, tip: str) -> str:
    """Return the user's copy of the target if it is ahead, and has nothing of the change."""
    local = git.commit_of(f"refs/heads/{base.branch}")
    is_ahead = local and git.is_ancestor(tip, local)
    return local if local and is_ahead and git("merge-base", local, head) == base.commit else tip


def _ask_remote(
    git: Git, config: Config, branch: str, *, has_local: bool
) -> tuple[str | None, str | None, tuple[str, ...]]:
    """Return the branch's commit on the remote, the remote's default branch, and any warning."""
    remote = config.remote
    if not remotes.exists(git, remote):
        return None, None, ()
    try:
        return _fetch(git, remote, branch), remotes.head_branch(git, remote), ()
    except GitError:
        if config.publish != "none" or not has_local:
            raise
        return None, None, (f"{remote} could not be fetched, so {branch} is taken as you have it.",)


def _newer(git: Git, config: Config, branch: str, local: str | None, pushed: str | None) -> str:
    """Return the copy of a branch that has all the commits of the other."""
    remote = config.remote
    if pushed and (not local or git.is_ancestor(local, pushed)):
        return pushed
    if not local:
        raise InputError(f"there is no branch {branch}, here or on {remote}.")
    if pushed and config.publish != "none" and not git.is_ancestor(pushed, local):
        raise InputError(
            f"{branch} and {remote}/{branch} each have commits that the other lacks, and loopd "
            f"never forces a push. Pull or push first, or use --adopt {remote}/{branch}."
        )
    return local


def _tips(repository: Repository, config: Config, source: str | None, target: str) -> list[str]:
    """Return the target's commits. The user's own copy counts only if nothing is published."""
    git, name = repository.git, target.removeprefix(f"{config.remote}/")
    is_there = source and (source != config.remote or remotes.exists(git, source))
    fetched = _fetch(git, source, name) if source and is_there else None
    if not fetched:
        return [repository.base(target, config.remote).commit]
    local = git.commit_of(f"refs/heads/{target}") if config.publish == "none" else None
    return list(filter(None, [fetched, local]))


def _merge_base(git: Git, adoption: Adoption, target: str, tips: list[str]) -> Base:
    commit = git.ask("merge-base", adoption.head, *tips)
    if not commit:
        raise InputError(
            f"{adoption.branch} and {target} have no commit in common. In a shallow clone, run "
            "`git fetch --unshallow` first."
        )
    return Base(commit, git.tree_of(commit), target)


def _refuse_a_trunk(branch: str, trunks: list[str | None]) -> None:
    if branch in trunks:
        raise InputError(
            f"{branch} is a trunk, and loopd puts no repair on one. Make a branch for the change "
            "with `git branch NAME COMMIT`, and adopt that."
        )


def _fetch(git: Git, remote: str, branch: str) -> str | None:
    return remotes.fetch_ref(git, remote, f"refs/heads/{branch}")
