"""Which line of a failed program's output is shown as the cause."""

import pytest

from loopd.common.text import cause_first, first_and_last

NOISE = "".join(f"warning: plugin {number} failed to load\n" for number in range(10))


@pytest.mark.parametrize(
    "ending",
    [
        "Error: no such model",
        "Traceback (most recent call last):\n  File 'x', line 1\nError: no such model\n\n",
        "Error: no such model\n    at main (cli.js:1:2)\n}\n\nNode.js v22.1.0",
        "Error: no such model\n\nFor more information, try '--help'.",
    ],
)
def test_the_cause_joins_the_first_line_and_the_output_is_kept(ending):
    first, rest = cause_first(f"it exited with code 1\n{NOISE}{ending}").split("\n", 1)
    assert first == "it exited with code 1: Error: no such model"
    assert rest.strip() == f"{NOISE}{ending}".strip()


@pytest.mark.parametrize("text", ["", "it failed\nno model", "x" * 500, "400 {\n" + "  a\n" * 50])
def test_a_text_that_shows_its_cause_already_is_unchanged(text):
    assert cause_first(text) == text


def test_a_long_first_line_is_kept_below():
    heading, whole, last = cause_first(f"{'word ' * 40}\nthe cause").splitlines()
    assert heading.endswith("…: the cause")
    assert (whole, last) == ("word " * 40, "the cause")


def test_one_line_has_the_cause_once_whether_or_not_the_detail_has_it_first():
    detail = f"it failed\n{NOISE * 2}no such model"
    assert first_and_last(detail) == "it failed … no such model"
    assert first_and_last(cause_first(detail)) == "it failed: no such model"
    advised = f"{cause_first(detail)}\nAllow the host."
    assert first_and_last(advised) == "it failed: no such model … Allow the host."
