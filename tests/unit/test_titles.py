"""A task's title loses its heading and list marks, and nothing else."""

import pytest

from loopd.common.titles import title


@pytest.mark.parametrize(
    "text",
    [
        "Port the parser to C#",
        "*args is dropped by wrap()",
        "#include order is wrong",
        "--dry-run should print the plan",
        "__init__ must not call super_",
        "`foo` should return List<T>",
        "Support x == y and a[i]--",
        "1.5 is rounded down",
    ],
)
@pytest.mark.parametrize("marks", ["{}", "# {}", "## {} ##", "- {}", "* [ ] {}", "12. {}\nMore."])
def test_only_the_marks_go(text, marks):
    assert title(marks.format(text)) == text


@pytest.mark.parametrize(
    "task",
    ["---\nstatus: TODO\n---\n\n#\xa0Fix it\n", "\n***\n#\nFix it\n======\n", "\x1b[1mFix it"],
)
def test_front_matter_rules_and_colours_are_skipped(task):
    assert title(task) == "Fix it"


def test_a_long_line_is_cut_to_fit_a_commit_subject():
    assert title("word " * 100) == "word " * 14 + "w…"
