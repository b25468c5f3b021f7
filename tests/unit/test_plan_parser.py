"""The plan parser: which forms it accepts, which it refuses, and that it loses no scope."""

import contextlib
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopd.statemachine.plans.model import Plan, Scope
from loopd.statemachine.plans.parser import MAX_BYTES, InvalidPlan, parse_plan
from support.plans import queue

FIELDS = "- Goal: Do it.\n- Verification: `make test`\n- Success Condition: It is done.\n"
ONE_SHOT = "## Execution Shape\nexecutionShape: one_shot\n"
HEAD = "## Execution Shape\nexecutionShape: multi_scope\n\n## Execution Queue\n"
FIRST = f"{HEAD}### Scope 1: Café\n{FIELDS}\n"  # nine lines
SECOND = f"### Scope 2: Two\n{FIELDS}"
QUEUE = FIRST + SECOND
LOOP = (
    "## Execution Shape\nexecutionShape: multi_scope_unknown\n\n## Execution Loop\n"
    f"### Recurring Scope\n{FIELDS}\n## Completion Condition\n\nNone is *left*.\n"
)


def summary(text):
    return [(scope.label, scope.title, scope.commands) for scope in parse_plan(text).scopes]


def problems(text):
    with pytest.raises(InvalidPlan) as caught:
        parse_plan(text)
    return caught.value.problems


def test_the_three_shapes():
    first = Scope(label="1", title="Café", text=FIELDS.strip(), commands=("make test",))
    assert parse_plan(ONE_SHOT) == Plan(text=ONE_SHOT, shape="one_shot")
    assert parse_plan(QUEUE) == Plan(
        text=QUEUE, shape="multi_scope", scopes=(first, first.replace(label="2", title="Two"))
    )
    assert parse_plan(LOOP) == Plan(
        text=LOOP,
        shape="multi_scope_unknown",
        scopes=(first.replace(title="Do it."),),
        completion="None is *left*.",
    )


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Fix the execution queue.",
        f"# Scope\n\n## Scope 1\n{FIELDS}",
        "## Execution Loop\nIt spins.",
        "Explain what `executionShape: one_shot` means.",
        f"Parse this:\n\n```md\n{QUEUE}```\n",
        f"Parse this:\n\n```md\n{QUEUE}```sh\nmake\n```\n```\n",
        f"<!--\n{QUEUE}-->\nFix it.",
        "".join(f"> {line}\n" for line in QUEUE.split("\n")),
        "".join(f"    {line}\n" for line in QUEUE.split("\n")),
        "---\n# Execution Queue\ntitle: x\n---\nFix it.",
    ],
)
def test_free_text(text):
    assert parse_plan(text) is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Execution Queue", "Ordered Derived Scopes"),
        ("## Execution Queue", "**Execution Queue**"),
        ("## Execution Queue", "## 2. Execution Queue\nIn this order."),
        ("## Execution Shape", "# Execution Queue\n## Execution Shape"),
        ("## Execution Queue", "## Facts\n- `executionShape: one_shot`\n## Execution Queue"),
        ("## Execution Queue", "## Overview\n### Scope 2\nIs hard.\n## Execution Queue"),
        ("executionShape: multi_scope", "```yaml\nexecutionShape: multi_scope\n```"),
        ("Verification", "Verification strategy"),
        ("Success Condition", "Exit criteria"),
        ("### Scope 2", "### Scope 6.6B"),
        ("### Scope 2", "### Scope B"),
        ("### Scope 2", "2. Scope 7"),
        ("### Scope 2", "## Scope 2"),
        ("### Scope 2", "#### Scope 02"),
        ("### Scope 2", "###Scope 2"),
        ("### Scope 2", "        ### Scope 2"),
        ("### Scope 2", "<details>\n### Scope 2"),
        ("### Scope 2", "Some notes.\n---\n### Scope 2"),
        ("### Scope 2", "#### Scope 1.1: Part\n#### Completion Condition\n### Scope 2"),
        ("### Scope 2", f"```md\n### Scope 9: An example\n{FIELDS}```\n### Scope 2"),
        ("### Scope 2: Two", "**Scope 2: Two**"),
        ("### Scope 2: Two", "### **Scope 2:** Two"),
        ("### Scope 2: Two\n- Goal: Do it.", "### Scope 2:\n- Goal:\n  Two\n  and more"),
        ("Do it.", "Do it.\n  1. Scope the change: keep it small"),
        ("### Scope 2: Two", "\x1b[1;32m### Scope 2: Two\x1b[0m"),
        ("\n- ", "\n\t- "),
    ],
)
def test_tolerated_forms(old, new):
    assert summary(QUEUE.replace(old, new)) == summary(QUEUE)


def test_a_title_has_plain_spaces():
    assert summary(QUEUE.replace("2: Two", "\xa02:\xa0A\xa0b"))[1][1] == "A b"


def test_a_scope_keeps_its_notes_and_ends_with_the_queue():
    notes = "\n#### Notes\n\n- Keep `x`.  \n- Be brief."
    assert parse_plan(f"{QUEUE}{notes}\n\n## Allowed Scope\nsrc").scopes[1].text == FIELDS + notes


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("Do it.\nexecutionShape: one_shot", 2, "## Execution Shape"),
        ("---\nexecutionShape: one_shot\n---\nDo it.", 2, "## Execution Shape"),
        (f"## Execution Queue\n{SECOND}", 1, "## Execution Shape"),
        (f"---\na: b\n---\n{ONE_SHOT.replace('one_', 'two_')}", 5, "where X is"),
        (f"{ONE_SHOT}executionShape: multi_scope", 3, "one line"),
        (f"{ONE_SHOT}## Execution Queue", 3, "one_shot has no Execution Queue"),
        (ONE_SHOT + SECOND, 3, "never run"),
        (f"{FIRST}## Completion Condition\nx", 10, "has no Completion Condition"),
        (QUEUE.replace("Queue", "Qeue"), 1, "needs a section `## Execution Queue`"),
        (HEAD, 4, "has no scope"),
        (HEAD + FIELDS, 5, "in no scope"),
        (f"{FIRST}## Execution Queue", 10, "a second Execution Queue"),
        (QUEUE.replace("Scope 2", "Scope 3"), 10, "### Scope 2"),
        (QUEUE.replace("Scope 2", "Scope " + "9" * 5000), 10, "### Scope 2"),
        (QUEUE.replace("Scope 2", "Scoep 2"), 10, "not the heading of a scope"),
        (QUEUE.replace("### Scope 2", "## Scoep 2"), 10, "never run"),
        (QUEUE.replace("### Scope 2", "#### Scoep 2"), 11, "a second Goal"),
        (QUEUE.replace("### Scope 2", "Scope 2"), 11, "a second Goal"),
        (f"{FIRST}## Notes\n{SECOND}", 11, "never run"),
        (f"{FIRST}## Notes\n### Scope 2: Two", 11, "never run"),
        (f"{FIRST}```sh\nmake\n{SECOND}", 10, "not closed"),
        (f"{FIRST}```sh\nmake\n{SECOND}```sh\nmake\n```", 10, "not closed"),
        (f"{FIRST}```\nmake\n{SECOND}```\nmake\n```", 18, "not closed"),
        (f"{FIRST}<!-- later\n{SECOND}", 11, "HTML comment"),
        (f"{FIRST}{'- ' * 30}x\n\n{SECOND}", 10, "too deeply"),
        (FIRST.replace("- Goal", "- Aim"), 5, "no Goal"),
        (LOOP.replace("None is *left*.", "<!-- to do -->"), 10, "is empty"),
        (LOOP.replace("## Completion", f"{SECOND}## Completion"), 10, "one scope only"),
        (LOOP.replace("Recurring Scope", "Scope 1"), 5, "one scope only"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_refusals_name_the_line_and_the_cause(text, line, words):
    (problem,) = problems(text)
    assert problem.line == line
    assert words in problem.message


@pytest.mark.parametrize(
    "heading",
    ["# Scope {}: {}", "## Scope {} - {}", "## In detail\n### Scope {}: {}", "# Scope {}"],
)
def test_sections_after_the_queue_may_give_its_scopes_in_detail(heading):
    def section(number, title):
        return f"\n{heading.format(number, title)}\n{FIELDS.replace('make test', 'other')}"

    scopes = parse_plan(QUEUE).scopes
    assert parse_plan(QUEUE + section(1, "New words") + section(2, "Others")).scopes == scopes
    assert parse_plan(QUEUE + section(2, "Two")).scopes == scopes

    one_more, warnings = QUEUE + section(1, "Café") + section(3, "Three"), []
    assert parse_plan(one_more, warnings).scopes == scopes
    assert [("never run" in warning.message) for warning in warnings] == [True]
    assert problems(one_more) == tuple(warnings)


def test_a_misnumbered_scope_is_not_taken_for_details():
    assert "### Scope 3" in problems(f"{QUEUE}## Scope 2: Three\n{FIELDS}")[0].message
    assert "never run" in problems(f"{QUEUE}## Notes\n### Scope 2: Three\n{FIELDS}")[0].message


def test_an_unclosed_fence_does_not_turn_a_plan_into_free_text():
    assert "not closed" in problems(f"```sh\nmake\n{QUEUE}")[0].message


def test_problems_are_reported_together():
    found = problems(HEAD + "### Scope 1\n" * 30)
    assert len(found) == 20
    assert str(InvalidPlan(*found)).startswith("line 5: this scope has no Goal. Add `- Goal")


@pytest.mark.parametrize(
    ("value", "commands"),
    [
        ("`a`, `b`; `c` and then `d`.", ("a", "b", "c", "d")),
        ("`echo $(x) *a* _b_ <c> &amp; \\*  d\xa0e`", ("echo $(x) *a* _b_ <c> &amp; \\*  d\xa0e",)),
        ("`` echo `date` ``", ("echo `date`",)),
        ("`a\n  b`", ("a b",)),
        ("\n  - `a`\n\n  1. `b`", ("a", "b")),
        ("`a`\n- `b`", ("a", "b")),
        ("`a`\n- Verification: `b`", ("a", "b")),
        ("`a`\n- Notes: be brief", ("a",)),
        ("`a`\n\nNotes:\n- be brief", ("a",)),
        ("\n  ```sh\n  $ a\n  ```", ("a",)),
        ("\n```\n$ a \\\n  -b\n$ c\n```", ("set -e\na \\\n  -b\nc",)),
        (
            "\n  ~~~\n  # Goal: x\n  if a; then\n    b\n  fi\n  ~~~",
            ("set -e\n# Goal: x\nif a; then\n  b\nfi",),
        ),
        ("", ()),
        ("Run `a`", ()),
        ("`a` or `b`", ()),
        ("`a`\nin `docs/`", ()),
        ("`a` and `b", ()),
        ("\n  - `a`\n  - look at it", ()),
        ("`a`\n- Verification: look at it", ()),
        ("In docs:\n  ```\n  a\n  ```", ()),
        ("\n  ```\n  $ a\n  3 passed\n  ```", ()),
        ("\n  ```python\n  assert a\n  ```", ()),
    ],
)
def test_verification(value, commands):
    assert parse_plan(QUEUE.replace("`make test`", value)).scopes[0].commands == commands


def test_limits():
    scopes = [f"### Scope {number}\n{FIELDS}" for number in range(1, 202)]
    assert len(summary(HEAD + "".join(scopes[:200]))) == 200
    assert "at most 200" in problems(HEAD + "".join(scopes))[0].message
    padding = "x" * MAX_BYTES
    assert "1 MiB" in problems(QUEUE + padding)[0].message
    assert parse_plan(f"```\n{QUEUE}```\n{padding}") is None
    assert parse_plan(f"The execution queue is slow.\n{padding}") is None


@pytest.mark.parametrize("unit", ["`", "*", " ", "1", "[a\n", "> # a\nb\n", "`a` ", "<!--"])
def test_repetition_takes_no_quadratic_time(unit):
    started = time.process_time()
    with contextlib.suppress(InvalidPlan):
        parse_plan(QUEUE.replace("`make test`", "\n" + unit * (12_000 // len(unit))))
    assert time.process_time() - started < 2


@st.composite
def styled_plans(draw):
    def pick(*choices):
        return draw(st.sampled_from(choices))

    def heading(level, name, title=""):
        words = pick("{}", "**{}**", "__{}__").format(pick(str, str.upper, str.lower)(name) + title)
        marks = "#" * level
        return pick(f"{marks} {words}", f"{marks}\xa0{words} ##", f"{words}\n---")

    lines = [
        pick("", "---\ntitle: x\n---") + "\n" + heading(2, "Execution Shape", pick("", ":")),
        pick("{}", "`{}`", "- {}", "**{}**").format("executionShape: multi_scope"),
        "\n" + heading(2, "Execution Queue"),
    ]
    expected = []
    for number in range(1, pick(1, 2, 3) + 1):
        title = pick("Café", "Use `a_b` in C#", "One: two", "日本語")
        commands = pick(("a",), ("ls *_x_*", "b $(c) <d"))
        expected.append((str(number), title, commands))
        separator = pick(": ", ". ", " \u2013 ", "\u2014", " - ")
        lines.append("\n" + heading(3, f"Scope {number}", separator + title))
        bullet = pick("- ", "* ", "+\t", "1. ", "-\xa0", "")
        label = pick("{}:", "**{}:**", "**{}**:", "_{}_:", "*{}:*", "{}\xa0:")
        checks = pick(" ", "\n    - ").join(["", *(f"`{command}`" for command in commands)])
        values = {"Goal": " Do\n  it.", "Verification": checks, "Success Condition": " Done."}
        for name in draw(st.permutations(list(values))):
            lines.append(bullet + label.format(pick(name, name.upper())) + values[name])
    text = "\n".join(lines).replace("\n", pick("\n", "\r\n", "  \n"))
    return pick("", "\ufeff") + text, expected


@settings(max_examples=40, derandomize=True, deadline=None)
@given(styled_plans())
def test_style_changes_no_scope(plan):
    text, expected = plan
    assert summary(text) == expected
    assert parse_plan(text).text == text


PIECES = [
    *(QUEUE + LOOP).splitlines(keepends=True),
    "```",
    "---\n",
    "<!--",
    "\ud800",
    *"\n\r\t\0#*-",
]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(["", QUEUE, LOOP]), st.lists(st.sampled_from(PIECES) | st.text(max_size=4)))
def test_any_text_is_read_or_refused(start, pieces):
    with contextlib.suppress(InvalidPlan):
        parse_plan(start + "".join(pieces))


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 20), st.sampled_from(PIECES)), max_size=3))
def test_no_scope_is_lost_silently(insertions):
    lines = queue("a", "b", "c").splitlines(keepends=True)
    for place, piece in insertions:
        lines.insert(place, piece.rstrip("\n") + "\n")
    text = "".join(lines)
    with contextlib.suppress(InvalidPlan):
        # Two fences make an example of what is between them.
        if text.count("```") < 2:
            titles = {scope.title for scope in parse_plan(text).scopes}
            assert titles >= {"Part 1", "Part 2", "Part 3"}
