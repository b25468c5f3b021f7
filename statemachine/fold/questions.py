"""The fold's part for a coder's question, in a run that has a consultant."""

from loopd.statemachine import events
from loopd.statemachine.consultation import Consultation
from loopd.statemachine.events.questions import QuestionReferred, QuestionSettled
from loopd.statemachine.kinds import CODER_KINDS
from loopd.statemachine.progress import Progress
from loopd.statemachine.run import Run


def consulting(progress: Progress, step: events.StepStarted) -> Progress:
    """Note that the consultant is asked. A step that is repeated is the same consultation."""
    earlier = progress.consultations[:-1] if progress.is_consulting else progress.consultations
    current = Consultation(question=progress.question or "", consultant=step.actor)
    return progress.replace(consultations=(*earlier, current))


def after_step(run: Run, event: events.StepEnded) -> Run:
    """Open a question, or end its consultation. One that goes to the user stays open."""
    match event:
        case events.QuestionAsked() if run.pipeline.consults and run.kind in CODER_KINDS:
            return _with_fresh_retries(run, run.progress.replace(question=event.stop.detail))
        case QuestionSettled():
            progress = _ended(run.progress, consultant=event.consultant, advice=event.advice)
            return _with_fresh_retries(run, progress.replace(question=None))
        case QuestionReferred():  # it is the coder that waits
            return run.replace(progress=_ended(run.progress), phase=run.progress.unfinished_phase)
    return run


def closed(progress: Progress) -> Progress:
    """Drop the open question, since the user has answered it or has sent the run elsewhere."""
    return _ended(progress).replace(question=None)


def _ended(progress: Progress, **outcome: object) -> Progress:
    if not progress.is_consulting:
        return progress
    *earlier, current = progress.consultations
    return progress.replace(consultations=(*earlier, current.replace(is_over=True, **outcome)))


def _with_fresh_retries(run: Run, progress: Progress) -> Run:
    """The failures of the coder's engine and of the consultant's do not count for each other."""
    failures = run.failures.replace(transient_errors=0, usage_limits=0, exhausted_engines=())
    return run.replace(progress=progress, failures=failures)
