"""The example answers in prompts, and how to recognise a copy of one or an echo of the prompt.

A weak model may repeat what it was shown. That can be valid in form, and still say nothing.
"""

import re
from contextlib import suppress

from loopd.statemachine.plans.model import Plan
from loopd.statemachine.plans.parser import Problem
from loopd.statemachine.verdict import MalformedVerdict, Verdict, parse_verdict, unfenced

# An unfinished run may have been shown an earlier release's, so a new wording must add to these.
VERDICT = (
    '{"verdict": "CHANGES_REQUESTED", "summary": "...", '
    '"blocking": [{"file": "a.py", "line": 42, "issue": "..."}], "nits": []}'
)
PLAN = "the whole plan, as Markdown"
RESPONSE = "your answer to each finding, by its id, if there are any"
FIXED, REBUTTED = "fixed, by ...", "rebutted, because ..."
_REPLY = "Done, by ..."
_SCOPE = (
    "A short title",
    "What to change, and where.",
    "`a shell command`",
    "What is true when it is done.",
)
_ECHO = "it only copies the prompt or its example. Judge the work, and use your own words"

# A template's example need not be valid JSON, so its fields are found one by one.
_FIELD = re.compile(r"""["'](\w+)["']\s*:\s*(?:(["'])((?:\\.|(?!\2)[^\\\n])*)\2|(\d{1,9}))""")
_LABELLED = re.compile(r"\W*[FC]\d+\W*?:(.*)")
# How many of a verdict's first lines, such as a fence and a brace, may be in the prompt too.
_MAX_SHARED_LINES = 20


def verdict_after_echo(answer: str, prompt: str) -> Verdict:
    """Return the verdict in an answer that may start with lines of the prompt."""
    shown = {"", VERDICT, *(line.strip() for line in prompt.split("\n"))}
    lines = answer.removeprefix("\ufeff").strip().split("\n")
    echoed = next((n for n, line in enumerate(lines) if line.strip() not in shown), len(lines))
    rest = "\n".join(lines[echoed:])
    # The prompt may quote a verdict, as in a coder's account, so the rest must be new.
    is_new = unfenced(rest) not in prompt
    for start in range(echoed, max(echoed - _MAX_SHARED_LINES, 0), -1) if is_new else ():
        with suppress(MalformedVerdict):
            return parse_verdict("\n".join(lines[start:]))
    try:
        verdict = parse_verdict(answer)
    except MalformedVerdict:
        if not echoed or not answer.strip():
            raise
        if not is_new:
            raise MalformedVerdict(_ECHO) from None
        if lines[0].startswith(("{", "`", "~")):
            raise
        return parse_verdict(rest)  # for the reason why that is malformed
    if verdict.summary and not is_new and unfenced(answer) in prompt:
        raise MalformedVerdict(_ECHO)
    return verdict


def refuse_copied_verdict(verdict: Verdict, template: str) -> None:
    """Raise if a part of the verdict comes from loopd's example, or from one in the template.

    An example's place counts only if there is no such file.
    """
    fields = [(each[1], each[3] or each[4]) for each in _FIELD.finditer(f"{VERDICT}\n{template}")]
    texts = {_plain(value) for key, value in fields if value and key in ("summary", "issue")}
    copied = ['"summary"'] if _plain(verdict.summary) in texts else []
    for finding in (*verdict.blocking, *verdict.nits):
        if _plain(finding.issue) in texts:
            copied.append('"issue"')
        is_shown = ("file", finding.file) in fields and ("line", str(finding.line)) in fields
        if is_shown and finding.no_such_file:
            copied.append('"file"')
    if copied:
        raise MalformedVerdict(
            f"it copies the prompt's example, in {' and '.join(dict.fromkeys(copied))}. The "
            "example only shows the form, so judge the work and use your own words"
        )


def is_copy(text: str) -> bool:
    """Return whether a planner's plan, response or question is the example's."""
    return _plain(text) in map(_plain, (PLAN, RESPONSE, "..."))


def copied_scopes(plan: Plan) -> list[Problem]:
    """Return a problem for each line of a plan's scopes that is from the format's example."""
    own = {_plain(line) for scope in plan.scopes for line in scope.text.split("\n")}
    titles = {_plain(scope.title) for scope in plan.scopes}
    problems = []
    for number, line in enumerate(plan.text.split("\n"), start=1):
        value = _plain(line.partition(":")[2].removesuffix(", `another`"))
        if value in map(_plain, _SCOPE) and (_plain(line) in own or value in titles):
            problems.append(Problem(number, "this is copied from the example. Write your own"))
    return problems


def without_copied_answers(text: str) -> str:
    """Return a coder's answers to findings or comments, without those that are the example's."""

    def is_example(line: str) -> bool:
        labelled = _LABELLED.fullmatch(line)
        return bool(labelled and _plain(labelled[1]) in map(_plain, (FIXED, REBUTTED, _REPLY)))

    return "\n".join(line for line in text.split("\n") if not is_example(line)).strip()


def _plain(text: str) -> str:
    """Return the text without what may change in a copy: case, spaces, marks and full stops."""
    words = " ".join(re.sub(r"""[*`"'<>\\]""", "", text).casefold().split())
    words = re.sub(r"(?: ?[.\u2026]){2,}| ?\u2026", "\u2026", words)
    return words.removesuffix(".")
