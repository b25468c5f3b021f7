"""The pull request description: the task, the change and the evidence for it."""

import re

from loopd.runner import diffs, sections, textfile
from loopd.runner.sections import bullets, paragraphs
from loopd.statemachine.run import Run
from loopd.statemachine.wording import count, listing, one_line, shorten

# Outside code, Markdown would take `<script>` in a task or a finding for HTML.
_TAG = re.compile(r"(?P<code>(?P<ticks>`{3,})[^`]*(?P=ticks)|`[^`\n]+`)|<(?=[A-Za-z/!?])")


def describe(run: Run, changed: list[diffs.ChangedFile]) -> str:
    progress, created = run.progress, run.created
    latest = list(filter(None, map(progress.latest, run.pipeline.names("review"))))
    ignored = sorted({path for round in latest for path in round.review.uncommitted})
    parts = {
        "Task": _quoted(shorten(run.brief.task, sections.SECTION)),
        "Later guidance": bullets(progress.guidance),
        "Change": _change(run, changed),
        "Gate": _gates(run),
        "Review": _reviews(run),
        "Open nits": bullets([nit for round in latest for nit in round.review.verdict.nits])
        or "None.",
        "Tests and checks that this change may weaken": bullets(diffs.weakened(changed)),
        "Ignored files that the gate could see, and the branch lacks": bullets(ignored),
        "Protected paths that the user allowed": bullets(progress.allowed),
    }
    text = paragraphs(
        [
            f"# {one_line(textfile.title(run.brief.task), 72)}",
            *(f"## {heading}\n\n{text}" for heading, text in parts.items() if text),
            f"---\nloopd run `{run.id}`: `{created.branch}` at {progress.head}, from "
            f"`{created.base_branch}` at {created.base}.",
        ]
    )
    return _TAG.sub(lambda match: match["code"] or "\\<", text) + "\n"


def _change(run: Run, changed: list[diffs.ChangedFile]) -> str:
    added, removed = sum(f.added for f in changed), sum(f.removed for f in changed)
    return paragraphs(
        [
            *map(_quoted, run.progress.summaries.values()),
            f"{count(len(changed), 'file')} changed, +{added:,} -{removed:,}:",
            bullets([f"`{file.path}` (+{file.added} -{file.removed})" for file in changed]),
        ]
    )


def _gates(run: Run) -> str:
    parts = []
    for name in run.pipeline.names("gate"):
        if gate := run.progress.gate(name):
            parts += [f"`{name}` passed on the tree {gate.tree}:", sections.receipts(gate)]
            if run.progress.baselines.get(name) is False:
                parts.append("It was red on the base commit.")
            if gate.rewritten:
                parts.append(f"It rewrote {listing(gate.rewritten)}. That is not in the commit.")
    return paragraphs(parts) or "**Unchecked:** this run had no gate."


def _reviews(run: Run) -> str:
    parts = []
    for round in filter(None, map(run.progress.latest, run.pipeline.names("review"))):
        review = round.review
        since = "" if review.tree == run.progress.tree else " Only docs have changed since."
        parts += [
            f"`{round.phase}`: {review.reviewer} approved the tree {review.tree} in round "
            f"{round.number}.{since}",
            _quoted(shorten(review.verdict.summary, sections.ITEM)),
        ]
    if earlier := [f for round in run.progress.rounds for f in round.review.verdict.blocking]:
        parts += ["Findings of earlier rounds, since fixed or rebutted:", bullets(earlier)]
    return paragraphs(parts) or "**Unchecked:** this run had no review."


def _quoted(text: str) -> str:
    """Others' text stays text, and cannot pose as one of the sections."""
    return "\n".join(f"> {line}".rstrip() for line in text.splitlines())
