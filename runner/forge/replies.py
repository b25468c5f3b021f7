"""Answers the comments on a pull request, once the work for them is pushed."""

from loopd.common.log import get_logger
from loopd.runner.base.context import Context
from loopd.runner.forge import comments, posts
from loopd.runner.forge.trust import Trust
from loopd.runner.git import upstream
from loopd.statemachine import feedback
from loopd.statemachine.feedback import NumberedComment
from loopd.workspace.forges import Forge, ForgeError, PullRequest
from loopd.workspace.remotes import RemoteUnavailable

_log = get_logger(__name__)


def post(context: Context, url: str, head: str) -> tuple[str, ...]:
    """Post each pending answer unless it is there already, and return the keys of them all.

    A forge that refuses one, as in a locked conversation, does not keep the run from being done.
    """
    run = context.run
    on_forge = (each for each in feedback.numbered(run.progress) if not each.comment.is_local)
    pending = [each for each in on_forge if not each.is_delivered]
    forge = upstream.forge_of(context.git, context.config) if pending else None
    if forge is None:
        return ()
    ids = []
    try:
        pull = forge.pull(url)
        existing, trust = forge.comments(pull), Trust(forge, context.config.trusted)
        for each in pending:
            key = f"answers:{each.comment.id}"
            found = posts.find(existing, run.id, key, trust)
            body = posts.compose(run.id, key, _text(context, each, head), context.secrets)
            context.confirm()
            ids.append(found.id if found else _reply(forge, pull, body, each.comment.thread))
    except RemoteUnavailable:
        raise
    except ForgeError as error:
        _log.warning("run %s cannot answer the comments on %s: %s", run.id, url, error)
    return tuple(map(comments.key_of, ids))


def _reply(forge: Forge, pull: PullRequest, body: str, thread: str | None) -> str:
    if thread:
        try:
            return forge.post(pull, body, thread)
        except RemoteUnavailable:
            raise
        except ForgeError as error:  # it may have been deleted
            _log.debug("the thread %s takes no reply: %s", thread, error)
    return forge.post(pull, body)


def _text(context: Context, each: NumberedComment, head: str) -> str:
    answer = posts.quoted(context, each.answer or "(It has written no answer.)")
    subject = f"[this comment]({each.comment.url})" if each.comment.url else "a comment"
    return f"loopd's coder answers {subject}:\n\n{answer}\n\nThe reviewed branch is at {head}."
