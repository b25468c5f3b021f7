"""`squash = true`: replaces the run's commits with one that has the same tree."""

from loopd.common import titles
from loopd.common.markdown import bullets, paragraphs
from loopd.runner.base.context import Context
from loopd.workspace import rebase

_CREDIT_TRAILERS = "%(trailers:key=Co-authored-by,key=Signed-off-by,unfold)"


def existing_commit(context: Context) -> str | None:
    """Return the squashed commit if this step has already made it, perhaps before a crash."""
    return context.git.commit_of(f"refs/loopd/{context.run.id}/{_ref_name(context)}")


def squash(context: Context) -> str:
    """Squash the branch, and return its new tip. The old commits stay under the run's refs."""
    run = context.run
    git = context.git
    head = run.progress.head
    base = run.created.base
    commits = git.paths("log", "--reverse", "--format=%aN <%aE>%n%s", head, f"^{base}", "--")
    if len(commits) < 2:
        return head
    squashed = existing_commit(context)
    if not squashed:
        squashed = rebase.commit(git, run.progress.tree, base, _message(context, commits))
        context.worktree.save_ref(_ref_name(context), squashed)
    context.worktree.git("update-ref", "-m", "loopd: squash", "HEAD", squashed, head)
    return squashed


def _message(context: Context, commits: list[str]) -> str:
    """Return a message that lists the commits' subjects and credits their authors."""
    run = context.run
    git = context.git
    own_identity = git("var", "GIT_AUTHOR_IDENT").rsplit(" ", 2)[0]
    authors, _, subjects = zip(*(commit.partition("\n") for commit in commits), strict=True)
    co_authors = [f"Co-authored-by: {author}" for author in authors if author != own_identity]
    existing = git(
        "log", f"--format={_CREDIT_TRAILERS}", run.progress.head, f"^{run.created.base}", "--"
    )
    trailers = "\n".join(dict.fromkeys(filter(None, [*co_authors, *existing.splitlines()])))
    # The first subject has passed the project's hooks, but in a plan it names only one scope.
    title = titles.title(run.frozen_inputs.task) if run.progress.stages else subjects[0]
    return context.commit_message(paragraphs([title, bullets(subjects), trailers]))


def _ref_name(context: Context) -> str:
    return f"squash-{context.step_number}"
