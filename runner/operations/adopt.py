"""Drafts a run on work that loopd did not start: a pull request or a branch."""

import re
from collections.abc import Iterator
from dataclasses import replace

from loopd.common.errors import InputError
from loopd.common.markdown import SECTION, paragraphs
from loopd.common.text import count, listing, shorten
from loopd.config import base_copy, loader, repos
from loopd.config.base_copy import ConfigFolder
from loopd.config.schema import Config, matching
from loopd.runner.base import other_runs
from loopd.runner.forge import existing, issue_task
from loopd.runner.forge.existing import ExistingChange
from loopd.runner.git import pulls
from loopd.runner.git.paths import printable
from loopd.runner.operations import create, naming
from loopd.runner.operations.drafts import RunDraft, RunRequest
from loopd.statemachine import states
from loopd.statemachine.records import storable
from loopd.storage import run_queries
from loopd.storage.home import Home
from loopd.workspace import remotes
from loopd.workspace.checkout import local_files
from loopd.workspace.checkout.source import Source
from loopd.workspace.forges import ForgeError
from loopd.workspace.git import GitError
from loopd.workspace.repository import Base, Repository

_RUN_IN_DESCRIPTION = re.compile(r"^loopd run `(\w+)`", re.MULTILINE)


def draft_for(
    home: Home, request: RunRequest, *, pr: str | None, branch: str | None, has_task: bool
) -> RunDraft:
    """Return the run that would gate, review and repair a pull request, or else a branch."""
    _check_options(request, pr, branch, has_task=has_task)
    repository = repos.find(home, request.repo)
    if pr is not None:
        repository = repository.without_hooks()
    config = _config_for_looking(repository, request, may_be_a_strangers=pr is not None)
    try:
        if pr is not None:
            change = existing.of_pull(repository, config, pr)
        else:
            change = existing.of_branch(repository, config, f"{branch}", request.flags.base_branch)
        _check_change(home, repository, change, request, has_task=has_task)
        request = _request_for(repository, change, request, has_task=has_task)
        draft = create.draft_run(home, request)
        if draft.inputs.config.remote != config.remote:
            raise InputError("your checkout and the base name different remotes. Give --config.")
        warnings = (*change.warnings, *_warnings(repository, change, draft.inputs.config))
    except (ForgeError, GitError) as error:
        raise InputError(str(error)) from None
    return replace(draft, warnings=(*draft.warnings, *warnings))


def _check_options(
    request: RunRequest, pr: str | None, branch: str | None, *, has_task: bool
) -> None:
    if pr is not None and branch is not None:
        raise InputError("give either --pr or --adopt.")
    if request.queue_entry and request.queue_entry.parents:
        raise InputError("an existing change has its base already. Leave --after out.")
    if request.flags.plan and not has_task:
        raise InputError('--plan needs a task to plan. Add --task "...", or leave --plan out.')


def _config_for_looking(
    repository: Repository, request: RunRequest, *, may_be_a_strangers: bool
) -> Config:
    """Return the config that says where the change is.

    A pull request that is checked out could name its own fork as the remote, and so pass for ours.
    """
    git, root = repository.git, repository.root
    default = remotes.default_branch(repository, "origin") if may_be_a_strangers else None
    trunk = repository.base(default, "origin").commit if default else None
    changed = git.changed_paths(trunk, "HEAD") if trunk and git.commit_of("HEAD") else []
    if trunk and any(path.endswith(".toml") for path in changed):
        with base_copy.temporary(repository, trunk, trunk) as folder:
            values = folder.read(request.config, request.flags)
    else:
        values = ConfigFolder(root, root).read(request.config, request.flags)
    return loader.validate(loader.for_url(values) if repository.url else values, "the config")


def _check_change(
    home: Home,
    repository: Repository,
    change: ExistingChange,
    request: RunRequest,
    *,
    has_task: bool,
) -> None:
    adoption, base, git = change.adoption, change.base, repository.git
    subject = adoption.pr_url or adoption.branch
    run_id = _run_on(home, repository, change)
    if run_id:
        raise InputError(
            f"{subject} belongs to run {run_id}. `loopd resume {run_id}` takes in new commits, "
            "and --message asks for more."
        )
    named = request.flags.base_branch
    if change.pull and named and base.branch not in (named, named.partition("/")[2]):
        raise InputError(f"{subject} is for {base.branch}. Leave --base-branch out.")
    if not has_task and git.tree_of(adoption.head) == base.tree:
        raise InputError(
            f"{subject} changes nothing against {base.branch}, so there is nothing to review. Say "
            'what to do on it with --task "...".'
        )
    if adoption.trusted_base and Source(git, repository.root).git_crypt_keys:
        raise InputError(
            f"{subject} comes from a fork, and its code would get your git-crypt keys. Use a "
            "clone that is not unlocked, with --repo."
        )


def _run_on(home: Home, repository: Repository, change: ExistingChange) -> str | None:
    """Return the run that has this pull request or branch already, if there is one."""
    adoption = change.adoption
    for row in run_queries.newest(home, repo=None if adoption.pr_url else repository.address):
        if row.state == states.CANCELLED:
            continue
        if adoption.pr_url and row.pr_url == adoption.pr_url:
            return row.id
        if row.repo != repository.address or adoption.pull_ref:
            continue
        is_open = row.state != states.DONE
        run = other_runs.load(home, row.id) if is_open else None
        if adoption.branch in (row.branch, run and run.remote_branch):
            return row.id
    return None


def _request_for(
    repository: Repository, change: ExistingChange, request: RunRequest, *, has_task: bool
) -> RunRequest:
    adoption, pull = change.adoption, change.pull
    head = Base(adoption.head, repository.git.tree_of(adoption.head), adoption.branch)
    if pull:
        body = pulls.without_section(pull.body)
        text = issue_task.text_of(pull.title, body, by_stranger=change.is_by_stranger)
    else:
        text = _from_commits(repository, change.base, head)
    text = storable(shorten(text, SECTION))
    return replace(
        request,
        task=request.task if has_task else text,
        name=request.name or (f"pr-{pull.number}" if pull else naming.slug(adoption.branch)),
        span=(change.base, head),
        adoption=adoption.replace(description=text if has_task else None),
    )


def _from_commits(repository: Repository, base: Base, head: Base) -> str:
    """Return the messages as a task, whose title is the first commit's."""
    messages = [each.partition(" ")[2].strip() for each in repository.messages(base, head)]
    first, *later = [*filter(None, messages)] or [head.branch]
    intro = f"The messages of {count(len(later), 'later commit')}, oldest first:" if later else None
    return paragraphs([f"# {first}", intro, *later])


def _warnings(repository: Repository, change: ExistingChange, config: Config) -> Iterator[str]:
    adoption, pull = change.adoption, change.pull
    if pull and config.sandbox.kind == "none" and change.is_by_stranger:
        yield (
            f"{pull.url} was written by {pull.author.login}, who cannot write to the repository. "
            "With no sandbox, an agent acts on that text with all your rights."
        )
    earlier = _RUN_IN_DESCRIPTION.search(pull.body) if pull else None
    if earlier:
        yield f"run {earlier[1]} has worked on this pull request. Stop it if it still does."
    changed = repository.git.changed_paths(change.base.commit, adoption.head)
    protected = matching(config.protect, changed)
    if protected:
        yield f"the change has edited {listing(printable(protected))}, which `protect` covers."
    copied = local_files.to_copy(repository.root, config.copy_) if adoption.trusted_base else []
    if copied:
        yield f"code from a fork gets none of your local files, so it lacks {listing(copied)}."
