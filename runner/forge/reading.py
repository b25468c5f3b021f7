"""Reads a run's pull request, and works out what loopd should do about it. It changes nothing."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from loopd.common.text import listing, one_line
from loopd.runner.base.context import Context
from loopd.runner.forge import checks, comments, other_pulls
from loopd.runner.forge.session import ForgeSession
from loopd.runner.git import pushed
from loopd.statemachine.forge_parts import Feedback, FollowUp, PullStatus
from loopd.statemachine.states import BLOCKED, DONE
from loopd.workspace.forges import PullRequest
from loopd.workspace.forges.model import Comment, ForgeCheck


@dataclass
class Reading:
    status: PullStatus
    follow_up: FollowUp | None = None
    new_base: str | None = None
    """The branch that the pull request should be for, if that is another one now."""
    is_ready: bool = False
    landed_with: str | None = None
    """The integration through which the base has all of its work, so that it can be closed."""
    notes: list[str] = field(default_factory=list)
    """What is left to a person."""
    is_unsettled: bool = False
    """Something that the pull request does not show may soon call for a follow-up."""


def read(context: Context, session: ForgeSession, pull: PullRequest) -> Reading:
    run = context.run
    if pull.state != "open":
        known = run.pr or PullStatus()
        notes = [known.note] if known.state == pull.state else []
        return Reading(known.replace(state=pull.state), notes=notes)
    return _Reader(context, session, pull).read()


class _Reader:
    def __init__(self, context: Context, session: ForgeSession, pull: PullRequest) -> None:
        self._context, self._run, self._session, self._pull = context, context.run, session, pull
        self._handled = set(context.run.following.handled)
        self._trust = session.trust(context.config.trusted)
        self._comments = session.forge.comments(pull)
        status = PullStatus(
            checks=checks.state_of(session.checks(pull, pull.head)),
            review=comments.review_state(self._comments, self._trust),
        )
        self._reading = Reading(status)

    def read(self) -> Reading:
        run = self._run
        if not self._context.config.follow or run.open_steps:
            return self._reading
        if run.state == DONE or run.following.postponed:
            self._read_for_delivered_run()
        elif run.state == BLOCKED:
            follow_up = self._follow_up(self._new_comments())
            if follow_up and follow_up.is_from_a_person:
                self._reading.follow_up = follow_up
        return self._reading

    def _read_for_delivered_run(self) -> None:
        reading, pull = self._reading, self._pull
        reading.new_base = other_pulls.new_base(self._context, self._session, pull)
        if reading.new_base:  # all else depends on the base, so it is read again then
            return
        if pull.head != self._run.progress.head:
            reading.follow_up = self._follow_up(self._new_comments(), is_pushed=self._is_pushed())
            return
        reading.landed_with = other_pulls.landed_integration(self._context, self._session, pull)
        if reading.landed_with:
            return
        failed, is_fixed_on_base = self._failed_checks()
        update = self._update(is_fixed_on_base)
        reading.follow_up = self._follow_up(self._new_comments(), failed, update)
        reading.is_ready = reading.status.checks == "passed" and not reading.follow_up

    def _new_comments(self) -> list[Comment]:
        return comments.new(self._comments, self._handled, self._trust)

    @property
    def _push_key(self) -> str:
        """It has both ends, since a force-push may go back to a commit that was taken in before."""
        return f"pushed:{self._run.progress.head[:12]}..{self._pull.head[:12]}"

    def _is_pushed(self) -> bool:
        """Ask git, since a forge shows a push late, and so may still have an older commit."""
        if self._push_key in self._handled:
            return False
        is_pushed = pushed.has_new_commits(self._context)
        self._reading.is_unsettled = not is_pushed
        return is_pushed

    def _failed_checks(self) -> tuple[list[ForgeCheck], bool]:
        """Return the checks to repair, and whether the base has a fix for any other."""
        reading, pull = self._reading, self._pull
        if reading.status.checks != "failed":
            return [], False
        blame = checks.blame(self._session, pull, self._run.created.base)
        reading.is_unsettled = blame.is_base_pending
        if blame.red_on_base:
            reading.notes.append(
                f"{_names(blame.red_on_base)} also fails on {pull.base}, so loopd does not repair "
                "that here."
            )
        new = [check for check in blame.own if checks.key_of(check, pull.head) not in self._handled]
        if blame.own and not new:
            answers = (each.answer for each in reversed(self._run.progress.feedback) if each.checks)
            answer = next(answers, None)
            said = f" It said: {one_line(answer, 600)}" if answer else ""
            reading.notes.append(
                f"{_names(blame.own)} has failed, and the coder has changed nothing for that.{said}"
            )
        return new, bool(blame.fixed_on_base)

    def _update(self, is_fixed_on_base: bool) -> str | None:
        """Return the key of the update that is due, if one is."""
        session, pull = self._session, self._pull
        has_conflict = session.has_conflict(pull)
        is_due = is_fixed_on_base or other_pulls.was_rewritten(self._context, session, pull)
        key = f"update:{session.tip(pull.base)}"
        if not (has_conflict or is_due):
            return None
        if not other_pulls.is_updatable(self._context, session, pull):
            self._reading.notes.append(
                f"It needs an update from {pull.base}, which the run does not build on. `loopd "
                f"resume {self._run.id} --onto {shlex.quote(pull.base)}` moves the run there."
            )
        elif key not in self._handled:
            return key
        elif has_conflict:
            self._reading.notes.append(
                f"It conflicts with {pull.base}, and an update has not settled that."
            )
        return None

    def _follow_up(
        self,
        said: Sequence[Comment],
        failed: Sequence[ForgeCheck] = (),
        update: str | None = None,
        *,
        is_pushed: bool = False,
    ) -> FollowUp | None:
        head, trust, secrets = self._pull.head, self._trust, self._context.secrets
        keys = (
            *(comments.key_of(comment.id) for comment in said),
            *(checks.key_of(check, head) for check in failed),
            *filter(None, [update, self._push_key if is_pushed else None]),
        )
        postponed = self._run.following.postponed
        if not keys or (postponed and postponed.keys == keys):  # this saves reading the logs
            return postponed if keys else None
        feedback = Feedback(
            comments=tuple(comments.for_coder(one, self._comments, trust, secrets) for one in said),
            checks=tuple(checks.for_coder(self._session.forge, failed, secrets)),
        )
        return FollowUp(
            feedback=feedback if said or failed else None,
            pushed=head if is_pushed else None,
            update=update is not None,
            is_from_a_person=any(trust.is_person(comment.author) for comment in said),
            keys=keys,
        )


def _names(failed: Sequence[ForgeCheck]) -> str:
    names = sorted({f"`{one_line(check.name.replace('`', ''), 100)}`" for check in failed})
    return f"The check {names[0]}" if len(names) == 1 else f"Each of the checks {listing(names)}"
