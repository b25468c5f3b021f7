"""Says what `prove_tests` has found, for a reviewer and for a pull request's description."""

from loopd.common.markdown import ITEM, fenced, paragraphs
from loopd.common.text import listing, shorten
from loopd.statemachine.results import Proof
from loopd.statemachine.run import Run

_ADVICE = {
    "proven": "Check in this output that a test fails for want of the change. A lint error or a "
    "missing dependency makes the gate red too, and shows nothing.",
    "green": "That is right for a refactoring. If the change alters behaviour, ask for a test that "
    "fails without it, unless it has one inside a source file.",
    "only_tests": "That is right if the task asks only for tests.",
}


def reviewer_note(run: Run) -> str | None:
    """Return the section for a reviewer's prompt, if the code under review has a result."""
    proof = run.proof if run.kind == "review" else None
    if proof is None:
        return None
    output = fenced(shorten(proof.tail, ITEM)) if proof.is_proven and proof.tail else None
    heading = "## Whether the tests show the change"
    return paragraphs([heading, _finding(run, proof), _ADVICE.get(proof.outcome), output])


def description(run: Run) -> str:
    """Return the text for a pull request, if the final code has a result."""
    return _finding(run, run.proof) if run.proof else ""


def _finding(run: Run, proof: Proof) -> str:
    base = "the base" if proof.base == run.created.base else "the start of this scope"
    files = listing([f"`{path}`" for path in proof.files[:6]], 6)
    files += " and more" if len(proof.files) > 6 else ""
    tried = f"{base} plus only the change's test files ({files})"
    match proof.outcome:
        case "proven":
            return f"The gate is green on {base}, and red on {tried}: {proof.failure}."
        case "green":
            return f"**The tests do not show the change.** The gate is green on {tried}."
        case "only_tests":
            return "The change has only test files, so they pass on the code as it was."
        case "no_tests":
            return "Nothing is proven, since the change adds or edits no file in `test_paths`."
        case "base_red":
            return f"Nothing is proven, since the gate is red on {base} anyway."
    return f"Nothing is proven, since loopd could not finish its check: {proof.failure}."
