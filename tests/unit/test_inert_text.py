"""What loopd posts notifies nobody, and closes no issue by accident."""

import pytest

from loopd.common.redaction import Secrets
from loopd.runner.forge import posts
from loopd.workspace.forges import inert

BREAK = "\N{ZERO WIDTH SPACE}"


def shown(text):
    return text.replace(BREAK, "^")


@pytest.mark.parametrize(
    "expected",
    [
        "@^ann, (@^org/team) and _x_@^bob, é@^cy, \\@^di, &#64;^ed and @^&#102;lo",
        "ann@example.test, https://example.test/@ann and a @ b",
        "`@ann` and ``a ` @bob``, but `@^cy",
        "> ```\n> @dataclass\n\n@^ann",
        "```\n@dataclass\n```\n\n    @indented\n\n- item\n\n    @^ann",
        "`a\n\n@^ann`",
        "<div>\n`@^ann`\n</div>",
        "|a|b|\n|-|-|\n|`x|@^ann`|",
        "Fixes^ #1, CLOSED^: a/b#2, resolves nothing",
        "**fix^** #1, implements^ issue #2, reopens^ !3, closing^ GH-4, fixes^ APP-5",
        "> fixes^\n> https://example.test/a/b/issues/1 and closes^ [it](/a/b/issues/2)",
        "`fixes^ #1`",
        "It fixes utf-8, see #1. A prefix #2.",
    ],
)
def test_mentions_and_closing_keywords_are_broken_and_all_else_stays(expected):
    once = inert.markdown(expected.replace("^", ""))
    assert shown(once) == expected
    assert inert.markdown(once) == once


def test_a_title_has_no_code():
    assert shown(inert.title("`a @ann` fixes #1")) == "`a @^ann` fixes^ #1"


def test_a_commits_subject_keeps_its_type():
    for expected in ("fix: #^7 @^all", "Close a/b#^7", "fix: [ui] it", "Mind #7"):
        assert shown(inert.subject(expected.replace("^", ""))) == expected


def test_only_loopds_own_closing_lines_stay_live_and_only_in_a_description():
    text = (
        "## Task\n\nCloses a/b#1\n\n> Closes^ a/b#2\n\n- x\n\n   Closes^ #3\n\n```\nCloses^ #4\n```"
    )
    assert shown(inert.description(text.replace("^", ""))) == text
    comment = posts.compose("run", "key", "Closes a/b#1\n\n@ann", Secrets())
    assert shown(comment) == "<!-- loopd run key -->\nCloses^ a/b#1\n\n@^ann"
