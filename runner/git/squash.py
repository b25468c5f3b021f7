"""`squash = true`: the run's commits become one, with the same tree."""

from loopd.common import titles
from loopd.common.markdown import bullets, paragraphs
from loopd.runner.base.context import Context
from loopd.workspace import rebase

_CREDITS = "%(trailers:key=Co-authored-by,key=Signed-off-by,unfold)"


def made(context: Context) -> str | None:
    """The commit that this step has made, perhaps before a crash."""
    return context.git.commit_of(f"refs/loopd/{context.run.id}/{_name(context)}")


def squash(context: Context) -> str:
    """Returns the branch's new tip. The old commits stay under the run's refs."""
    run, git = context.run, context.git
    head, base = run.progress.head, run.created.base
    commits = git.paths("log", "--reverse", "--format=%aN <%aE>%n%s", head, f"^{base}", "--")
    if len(commits) < 2:
        return head
    if not (folded := made(context)):
        me = git("var", "GIT_AUTHOR_IDENT").rsplit(" ", 2)[0]
        authors, _, subjects = zip(*(commit.partition("\n") for commit in commits), strict=True)
        credits = "\n".join(f"Co-authored-by: {who}" for who in dict.fromkeys(authors) if who != me)
        given = git("log", f"--format={_CREDITS}", head, f"^{base}", "--")
        trailers = "\n".join(dict.fromkeys(filter(None, f"{credits}\n{given}".splitlines())))
        # The first subject has passed the project's hooks. In a plan it names only one scope.
        title = titles.title(run.frozen_inputs.task) if run.progress.stages else subjects[0]
        message = context.message(paragraphs([title, bullets(subjects), trailers]))
        folded = rebase.commit(git, run.progress.tree, base, message)
        context.worktree.keep(_name(context), folded)
    context.worktree.git("update-ref", "-m", "loopd: squash", "HEAD", folded, head)
    return folded


def _name(context: Context) -> str:
    return f"squash-{context.number}"
