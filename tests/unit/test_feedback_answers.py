"""How a coder's replies.md is shared out among the comments."""

import pytest

from loopd.statemachine import feedback
from loopd.statemachine.forge_parts import Feedback, ReviewComment
from loopd.statemachine.progress import Progress
from loopd.statemachine.results import Coded


def answers(*rounds):
    comments = tuple(ReviewComment(id=id, author="colleague", body="Do it") for id in "abc")
    progress = Progress(head="h", tree="t", feedback=(Feedback(comments=comments),))
    for replies in rounds:
        progress = feedback.answered(progress, Coded(summary="Summary", replies=replies))
    return [each.answer for each in feedback.numbered(progress)]


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ("", ["Summary"] * 3),
        ("All done.", ["All done."] * 3),
        ("C1: `x` is y\nC2:--force\nC3:\n- a\n- b", ["`x` is y", "--force", "- a\n- b"]),
        ("**C1:** a\n- **C2**: .env\n3. `C3` - c", ["a", ".env", "c"]),
        ("# Replies\n## C1\na\nComment C2) b", ["a", "b", "Summary"]),
        ("### C1, from colleague, on a.py:1\na\nC2 (a.py): b\nC3 Done", ["a", "b", "Done"]),
        ("C1, C3: a\nC2. b", ["a", "b", "a"]),
        ("C1 to C3: a\nC2 and C3 \u2014 b", ["a", "b", "b"]),
        ("C1: a\nC2: No.\nC1 covers it.", ["a", "No.\nC1 covers it.", "Summary"]),
    ],
)
def test_each_comment_gets_its_own_answer(replies, expected):
    assert answers(replies) == expected


def test_a_later_round_replaces_only_the_answers_that_it_has():
    assert answers("C1: a\nC2: b", "# Replies\nC1: new", "") == ["new", "b", "Summary"]
