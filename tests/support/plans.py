"""Plans for tests, and scripts that carry them out."""

import json

from support.project import answer, approve

ONE_SHOT = "# Small\n\n## Execution Shape\n\nexecutionShape: one_shot\n"
RECURRING = """\
## Execution Shape
executionShape: multi_scope_unknown

## Execution Loop
### Recurring Scope
- Goal: Fix one module.
- Verification: `test -f app.txt`
- Success Condition: One more is fixed.

## Completion Condition
No module is left.
"""
WRITE_SCOPE = 'echo "$LOOPD_SCOPE" > "scope-$LOOPD_SCOPE.txt"'


def queue(*commands):
    """Return a plan with one scope for each Verification command. None stands for prose."""
    scopes = (
        f"### Scope {n}: Part {n}\n- Goal: Build part {n}.\n"
        f"- Verification: {f'`{command}`' if command else 'Read it.'}\n"
        f"- Success Condition: Part {n} is there.\n"
        for n, command in enumerate(commands, start=1)
    )
    head = "# Parts\n\n## Execution Shape\nexecutionShape: multi_scope\n\n## Execution Queue\n"
    return head + "\n".join(scopes)


THREE = queue(*(f"test -f scope-{n}.txt" for n in (1, 2, 3)))


def stage(project, plan=THREE):
    project.script(plan=answer(plan), plan_review=approve(), implement=WRITE_SCOPE)


def findings(*issues):
    """Return a script that rejects with these issues. Each is a text, or a dict of fields."""
    blocking = [{"issue": issue} if isinstance(issue, str) else issue for issue in issues]
    return answer(json.dumps({"verdict": "CHANGES_REQUESTED", "blocking": blocking}))
