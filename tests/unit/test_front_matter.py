"""Tasks, work items, batches and plans agree on what front matter is."""

import pytest

from loopd.common.front_matter import find_front_matter, without_front_matter
from loopd.config.taskfile import TaskFile
from loopd.statemachine.plans.parser import parse_plan


@pytest.mark.parametrize(
    "front",
    [
        "---\nstatus: TODO\n---\n",
        "\n \n--- \n\n# Execution Queue\n'status': TODO\n...\n",
        "---\nog.title: x\nstatus: TODO\n---\n",
        "---\nDate of creation: today\nstatus: TODO\n---\n",
    ],
)
def test_every_reader_finds_the_same_front_matter(front):
    text = f"{front}\nDo it.\n"
    assert without_front_matter(text) == "Do it.\n"
    assert find_front_matter(text).line_count == front.count("\n")
    assert TaskFile(text).status == TaskFile(text.replace("\n", "\r")).status == "TODO"
    assert parse_plan(text) is None


@pytest.mark.parametrize(
    "text",
    [
        "",
        "---\nDo it.\n---\n",
        "---\nDo all of this: now\n---\n",
        "---\na: b\n",
        "x\n---\na: b\n---",
    ],
)
def test_a_horizontal_rule_is_not_front_matter(text):
    assert find_front_matter(text) is None
    assert without_front_matter(text) == text


def test_an_entry_has_its_line_and_the_rest_of_its_value():
    text = '\n---\n# why\ntags:\n- a\n  b: c\n"Max rounds" : 2\n---\nbody: no\n'
    assert list(find_front_matter(text).entries()) == [
        ("tags", "tags:\n- a\n  b: c\n", 3),
        ("Max rounds", '"Max rounds" : 2\n', 6),
    ]


def test_a_plan_between_two_rules_is_not_taken_for_front_matter():
    plan = parse_plan("---\n\n## Execution Shape\n\nexecutionShape: one_shot\n\n---\n")
    assert plan.shape == "one_shot"
