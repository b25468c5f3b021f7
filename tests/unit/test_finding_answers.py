"""What a coder's answer claims of each finding, and what becomes of a finding that is dropped."""

import pytest

from loopd.statemachine import answers, findings
from loopd.statemachine.progress import Round
from loopd.statemachine.results import Reviewed
from loopd.statemachine.verdict import Finding, Verdict

WORDINGS = {
    "fixed": """
        fixed, by taking the lock first|Fixed. No change to the API.|**Done**|\u2705 Resolved
        You are right. This is now fixed in a.py|Agreed - added a test|I have addressed it
        Fixed, although I disagree|I disagree, but fixed it anyway|Fixed the partial page
        Good catch: replaced `not fixed` with a constant|Addressed; it was not intentional
    """,
    "declined": """
        not fixed. I disagree|Not fixed|NOT yet fixed|won't fix|Won\u2019t fix: too costly|wontfix
        I haven't fixed this|It cannot be fixed here|Could not reproduce it|I don't agree
        Rebutted: it is fixed in size|Intentional. The limit is fixed at 10|False positive
        This is not a real bug|No change needed|No changes|Left as is|Out of scope|Declined
        Will be fixed in a follow-up|Fixed: no|Skipped|\u274c|I did not change it|Not addressed
        Added a comment. I respectfully disagree|That is already handled by the caller|Unfixed
        It doesn't need to be fixed|Kept it, since callers rely on it|It is done on purpose
    """,
    "partly": """
        partly|Partly fixed|partially addressed: the race remains|Fixed in part|Mostly done
        Fixed for files, but not for pipes|Fixed the leak. The rest is out of scope
    """,
    None: "One thread only uses it|Fixed-size buffers are safe|The size is fixed by the spec",
}
# Each says that F1 and F3 are fixed, and that F2 is not.
LAYOUTS = [
    "F1: fixed.\nF2: not fixed. I disagree\nF3: fixed.",
    "- **F1** (a.py:3) \u2014 Fixed\n- __F2__: won't fix\n- `F3` - done",
    "1. f1: fixed\r\n2. [F2] rebutted\r\n3. Finding 3: fixed",
    "### F1: Leak\nFixed.\n### F2: Removed rows\n\n> Fixed\n\nI disagree.\n## F3\nDone",
    "| ID | Issue | Status |\n|-|-|-|\n| F1 | Leak | Fixed |\n| F2 | x | No |\n| F3 | y | \u2705 |",
    "F1, F3: fixed\nF2: by design",
    "F1-F3: see below\nF1 and F3: fixed\nF2: no",
    "F1: fixed. F2: not a bug; F3: fixed",
    "## Fixed\n- F1: the lock\n- F3\n\n## Not fixed\n- F2: added a comment on why",
    "Rebutted: F2\nFixed: F1, F3",
    "I fixed F1 and F3, but not F2.",
    "I fixed F1 and rebutted F2. F3 is fixed too.",
    "Here F1 is fixed, F2 is wontfix, and F3 is done.",
    "F1: the lock was moved.\nI disagree with F2.\nF3: fixed",
    '{"F1": "fixed", "F2": "not fixed", "F3": "fixed"}',
    "1. Fixed.\n2. I disagree.\n3. Fixed.",
]


def test_an_answer_claims_a_fix_only_if_it_says_so():
    expected = {
        words: stance
        for stance, text in WORDINGS.items()
        for line in text.strip().splitlines()
        for words in line.strip().split("|")
    }
    assert {words: answers.stance(words) for words in expected} == expected


@pytest.mark.parametrize("response", LAYOUTS)
def test_each_finding_gets_its_own_answer_in_any_layout(response):
    said = answers.read(response, ("F1", "F2", "F3"))
    stances = {id: answer.stance for id, answer in said.items()}
    assert stances == {"F1": "fixed", "F2": "declined", "F3": "fixed"}


NO_SIGN = "dropped with no sign of a fix"


@pytest.mark.parametrize(
    ("response", "tree", "untouched", "outcomes"),
    [
        ("F1: fixed\nF2: partly", "new", ("F1",), ["fixed", "partly fixed"]),
        ("F1: fixed\nF2: see line 4", "old", (), [NO_SIGN, "rebutted"]),
        ("F1: fixed", "new", (), ["fixed", NO_SIGN]),
        ("I disagree with both.", "new", (), ["rebutted", "rebutted"]),
        ("", "new", ("F2",), ["dropped after a change", "dropped after a change to other files"]),
        ("F1: no", "new", ("F2",), ["rebutted", NO_SIGN]),
        ("", "old", (), [NO_SIGN, NO_SIGN]),
        (None, "new", ("F2",), ["fixed", "fixed"]),  # a person's own commit
    ],
)
def test_a_dropped_finding_is_fixed_only_on_evidence(response, tree, untouched, outcomes):
    blocking = tuple(Finding(id=id, file="a.py", issue=id) for id in ("F1", "F2"))
    rejection = Verdict(verdict="CHANGES_REQUESTED", blocking=blocking)
    first = Reviewed(tree="old", head="", verdict=rejection)
    second = Reviewed(tree=tree, head="", verdict=Verdict(verdict="APPROVED"), untouched=untouched)
    rounds = [
        Round(phase="review", number=1, review=first, answer=response),
        Round(phase="review", number=2, review=second),
    ]
    assert [tracked.outcome for tracked in findings.track_findings(rounds)] == outcomes
