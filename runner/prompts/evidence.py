"""Formats gate results and reviews as Markdown, for prompts and pull request descriptions."""

from collections.abc import Sequence

from loopd.common.markdown import ITEM, SECTION, bullets, fenced, paragraphs
from loopd.common.text import duration, listing, shorten
from loopd.statemachine.progress import Round
from loopd.statemachine.results import Gated
from loopd.statemachine.run import Run
from loopd.statemachine.states import PREPARE


def receipts(gate: Gated) -> str:
    """Return a list of the gate's commands, with the exit code and duration of each."""
    return bullets(
        [
            f"`{receipt.command}`: exit {receipt.exit_code} in {duration(receipt.seconds)}"
            for receipt in gate.receipts
        ]
    )


def gate_status(run: Run, *, logs: str | None = None) -> str:
    """Return the result of each gate that has failed, or has passed on the current code.

    `logs` is the run's folder, for a reader who can open the whole output there.
    """
    names = (PREPARE, *run.pipeline.checks)
    results = [(name, run.progress.gates.get(name)) for name in names]
    known = [
        _gate(run, name, gate, logs)
        for name, gate in results
        if gate and (not gate.passed or gate.tree == run.progress.tree)
    ]
    if not (known or run.pipeline.names("gate")):
        return "This run has no gate, so nothing has tested the change."
    return paragraphs([*(known or ["They have not run on this code yet."]), flaky_checks(run)])


def flaky_checks(run: Run) -> str:
    """Return the output of each check that was red, and then green on the same code."""
    latest = {
        (flake.phase, flake.result.failure): flake for flake in run.progress.check_notes.flaky
    }
    return paragraphs(
        f"`{flake.phase}` is flaky: {flake.result.failure}, and passed when it was run again on "
        f"the same code. The output of the failure:\n\n{fenced(shorten(flake.result.tail, ITEM))}"
        for flake in latest.values()
    )


def _gate(run: Run, name: str, gate: Gated, logs: str | None) -> str:
    if gate.passed and not gate.receipts:
        return f"`{name}` had nothing to run, so it has not tested the change."
    if gate.passed:
        rewritten = (
            f"It rewrote {listing(gate.rewritten)}; that was undone." if gate.rewritten else None
        )
        return paragraphs([f"`{name}` passed on this code:", receipts(gate), rewritten])
    parts = [f"FAILED: {gate.failure}. {gate.advice}".strip()]
    if name == PREPARE:
        parts.append("That is a setup command. It passed before this change, and must pass again.")
    if gate.is_clean_check and not run.pipeline.is_integration:
        parts.append(_fresh_checkout_note(gate))
    passes_on_base = None if gate.scope else run.progress.baselines.get(name)
    if passes_on_base:
        parts.append("It passes on the base commit, so this change broke it.")
    parts.append(fenced(gate.tail))
    if logs and gate.log:
        parts.append(f"The whole output is in {logs}/{gate.log}.")
    if passes_on_base is False:
        parts.append(_red_base_note(gate, run.progress.red_on_base[name]))
    return paragraphs(parts)


def _red_base_note(gate: Gated, on_base: Gated | None) -> str:
    """Return which failures are older than the change."""
    red = "It is already red on the base commit"
    duty = "It must pass all the same. Keep a repair beyond the task small, and name it."
    if on_base is None:
        return f"{red}, so the cause may be older than this change. {duty}"
    if (on_base.failure, on_base.tail) == (gate.failure, gate.tail):
        return f"{red}, with the same output, so this change did not cause that failure. {duty}"
    return (
        f"{red}, where {on_base.failure}. This change did not cause the failures in the output "
        f"from there:\n\n{fenced(shorten(on_base.tail, ITEM))}\n\n{duty}"
    )


def _fresh_checkout_note(gate: Gated) -> str:
    note = (
        "The workspace passes, and a fresh checkout of the same commit does not. That has only the "
        "committed files, the user's `copy` files and what setup makes. So commit what is missing, "
        "or declare it where setup will install it."
    )
    if not gate.differences:
        return f"{note} The output says what went wrong there."
    return (
        f"{note} The likely difference is among these, which it lacks or has with other content:"
        f"\n\n{bullets(gate.differences)}"
    )


def review(round: Round) -> str:
    """Return one round's verdict and findings, and the answer to them."""
    verdict = round.review.verdict.replace(blocking=round.verdict.blocking)
    blocking = bullets(verdict.blocking, most=len(verdict.blocking))
    return paragraphs(
        [
            f"### Round {round.number} of `{round.phase}`: {verdict.verdict}",
            shorten(verdict.summary, ITEM),
            f"Blocking:\n{blocking}" if blocking else None,
            "Nits:\n" + bullets(verdict.nits) if verdict.nits else None,
            _answer(round.answer),
        ]
    )


def reviews(rounds: Sequence[Round], full_file: str) -> str:
    """Return the newest rounds that fit in a prompt. `full_file` is a file that has them all."""
    texts = [review(round) for round in rounds]
    kept = texts[-1:]
    for text in reversed(texts[:-1]):
        if len(text) + sum(map(len, kept)) > SECTION:
            break
        kept.insert(0, text)
    shown = shorten(paragraphs(kept), SECTION)
    if shown == paragraphs(texts):
        return shown or "None."
    return f"{shown}\n\nSome of this was left out for length. Read all of it in {full_file}."


def _answer(answer: str | None) -> str | None:
    if answer is None:
        return None
    return f"The answer:\n{fenced(answer)}" if answer else "There was no answer."
