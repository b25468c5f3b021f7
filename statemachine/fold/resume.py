"""The fold's part for a resume and for a message: what they clear, and what they change."""

from loopd.statemachine import events, findings
from loopd.statemachine.events.messages import MessageReceived
from loopd.statemachine.fold import escalation, merges, questions, stages
from loopd.statemachine.kinds import CODER_KINDS
from loopd.statemachine.run import FailureCounts, Run
from loopd.statemachine.states import ADDRESS, BLOCKED, PLAN, PREPARE

_ANSWERED = "\nThe user answered: "
_WROTE = "\nThe user, who may not have seen that, wrote: "
_NO_ANSWER = "(No answer here. If you were given none directly, decide, and say what you assumed.)"


def resumed(run: Run, event: events.RunResumed) -> Run:
    """Return the run after a resume."""
    progress = run.progress.replace(
        integration=merges.resumed(run, event), escalation_request=escalation.request(run, event)
    )
    run = run.replace(progress=progress)
    return _with_overrides(_unblocked(run) if run.state == BLOCKED else run, event)


def told(run: Run, event: MessageReceived) -> Run:
    """Return the run after a message. It is guidance as a resume's is, and clears no failure."""
    guidance = (*run.progress.guidance, *_guidance(run, event.message))
    progress = questions.closed(run.progress)
    progress = progress.replace(guidance=guidance, guidance_told=len(guidance))
    return run.replace(
        progress=stages.reopened(progress) if run.pipeline.product == "plan" else progress,
        is_answered=run.stop.reason == "needs_input",
        frozen_inputs=event.frozen_inputs or run.frozen_inputs,
        unneeded_hosts=run.refused_hosts,
        following=run.following.replace(when_done=None),
    )


def _unblocked(run: Run) -> Run:
    """Clear the failures. The user has seen them, and may have fixed what made a gate red."""
    progress = run.progress
    # The coder continues before any check runs, and has nothing else that says what to repair.
    is_repairing = progress.unfinished_phase == ADDRESS
    kept = {phase: gate for phase, gate in progress.gates.items() if gate.passed or is_repairing}
    progress = progress.replace(gates=kept, rounds_before_resume=len(progress.rounds))
    return run.replace(failures=FailureCounts(), progress=progress)


def _with_overrides(run: Run, event: events.RunResumed) -> Run:
    pipeline, progress = event.pipeline or run.pipeline, run.progress
    if run.stopped and not run.open_steps:
        # The `copy` files may have changed. If they have not, the clean check is reused.
        # An integration's red one stays, since another would count as a failed repair.
        kept = {
            phase: gate
            for phase, gate in progress.gates.items()
            if not gate.is_clean_check or (progress.integration and not gate.passed)
        }
        progress = progress.replace(gates=kept)
    if event.new_gate:
        notes = progress.check_notes.replace(first_failure=None, always_rewritten=())
        progress = progress.replace(gates={}, baselines={}, check_notes=notes)
    if event.new_setup:
        progress = progress.replace(baselines={})
    if event.config_file and progress.proof:
        # It is reused if its inputs are the same. What has failed may work with the new config.
        tests = "" if progress.proof.outcome == "unknown" else progress.proof.tests
        progress = progress.replace(proof=progress.proof.replace(tree="", tests=tests))
    if progress.unfinished_phase not in pipeline.names(*CODER_KINDS):
        progress = progress.replace(unfinished_phase=None)
    guidance = _guidance(run, event.message)
    if guidance or event.from_phase or not progress.unfinished_phase:
        progress = questions.closed(progress)
    progress = progress.replace(
        guidance=(*progress.guidance, *guidance),
        allowed=(*progress.allowed, *event.allow),
        allowed_by=progress.allowed_by | dict.fromkeys(event.allow, event.by),
        rebase_onto=event.onto or progress.rebase_onto,
        wants_update=not progress.integration and (event.update or progress.wants_update),
    )
    if event.for_coder:
        progress = progress.replace(guidance_told=len(progress.guidance))
    if event.config_file:
        run = run.replace(refused_hosts=(), unneeded_hosts=())
    elif event.message:
        run = run.replace(unneeded_hosts=run.refused_hosts)
    if event.waive:
        progress = merges.with_approval(run, findings.waived(progress, event.waive, event.by))
    if event.from_phase == PLAN or (event.message and pipeline.product == "plan"):
        progress = stages.reopened(progress)
    run = run.replace(
        failures=run.failures.replace(adoptions=0),
        pipeline=pipeline,
        frozen_inputs=event.frozen_inputs or run.frozen_inputs,
        queue_entry=event.queue_entry or run.queue_entry,
        config_file=event.config_file or run.config_file,
        cleaned=False,
        is_answered=False,
        interactive=run.interactive if event.interactive is None else event.interactive,
        prepared=run.prepared and not event.new_setup and event.from_phase != PREPARE,
        progress=progress,
        step=None if run.step and event.voids(run.step) else run.step,
        side_steps=tuple(each for each in run.side_steps if not event.voids(each.start)),
        side_tries=(),
    )
    return _rewound(run, event.from_phase) if event.from_phase in pipeline.names() else run


def _guidance(run: Run, message: str | None) -> list[str]:
    """Return the user's message, with the question that it answers if there was one."""
    question = run.progress.question
    if run.stop.reason == "needs_input" and not run.is_answered:
        asker = "planner" if run.phase == PLAN else "coder"
        answer = message or _NO_ANSWER
        return [f"The {asker} asked: {question or run.stop.detail}{_ANSWERED}{answer}"]
    if message and question:
        return [f"The coder asked: {question}{_WROTE}{message}"]
    return [message] if message else []


def users_words(guidance: str) -> str:
    """Return an item of the guidance without the agent's question that it may start with."""
    return guidance.rpartition(_ANSWERED)[2].rpartition(_WROTE)[2].removeprefix(_NO_ANSWER)


def _rewound(run: Run, start: str) -> Run:
    """Make `start` and what follows pending. Earlier coders are skipped, but no check is."""
    names, coders = run.pipeline.names(), run.pipeline.names(*CODER_KINDS)
    earlier = names[: names.index(start)]
    skipped = [name for name in earlier if name in (PLAN, *coders)]
    progress = (
        run.progress.replace(finished=())
        .finishing(*skipped)
        .replace(
            gates={phase: gate for phase, gate in run.progress.gates.items() if phase in earlier},
            judged={phase: tree for phase, tree in run.progress.judged.items() if phase in earlier},
        )
    )
    if run.pipeline.is_integration and start in run.pipeline.names("review"):
        unapproved = (each.replace(approved=False) for each in progress.additions)
        progress = progress.replace(additions=tuple(unapproved))
    if start in coders:
        return run.replace(progress=progress.replace(unfinished_phase=start), conversation=None)
    refusal = progress.refusal if progress.conflict else None  # a conflict still needs the coder
    return run.replace(progress=progress.replace(refusal=refusal), conversation=None)
