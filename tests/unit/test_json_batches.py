"""Batches in JSON, and trackers' exports that are not yet a batch."""

import json
import shlex
import shutil
import subprocess

import pytest

from loopd.common.errors import InputError
from loopd.config.tracker_exports import refuse_as_a_task
from loopd.scheduler.batches import parse
from loopd.scheduler.batches.model import Keys
from support.prerequisites import require

TASKS = [
    {"name": 7, "task": "Parse it\r\n\r\nAll of it.", "priority": "High", "model": None},
    {"name": None, "task": "Log it", "after": [7, None], "budget-usd": 1.5},
]
FORMS = {
    "array.json": json.dumps(TASKS, indent=2),
    "lines.jsonl": "\n\n".join(map(json.dumps, TASKS)),
    "jq.json": "\n".join(json.dumps(task, indent=2) for task in TASKS),
    "pages.json": "".join(json.dumps([task]) for task in TASKS),
    "whole.json": json.dumps({"jobs": None, "task": TASKS}),
    "no-suffix": json.dumps(TASKS),
}


def read(folder, text, name="tasks.json"):
    (folder / name).write_text(text)
    return parse.read(folder / name)


def error_of(folder, text):
    try:
        return "\n".join(read(folder, text).problems)
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_tasks(tmp_path, name):
    parsed = read(tmp_path, FORMS[name], name)
    assert [(task.name, task.text, task.keys) for task in parsed.tasks] == [
        ("7", "Parse it\n\nAll of it.", Keys(name="7", priority=1)),
        ("log-it", "Log it", Keys(after=["7"], budget_usd=1.5)),
    ]
    assert not parsed.problems


def test_defaults_paths_and_an_id_with_a_point(tmp_path):
    (tmp_path / "a.md").write_text("Do it.")
    text = '{"jobs": 2, "max_rounds": 4, "task": [{"name": 1.10, "task_file": "a.md"}]}'
    parsed = read(tmp_path, text)
    [task] = parsed.tasks
    assert (parsed.jobs, task.name, task.text, task.keys.max_rounds) == (2, "1.10", "Do it.", 4)


@pytest.mark.parametrize(
    ("text", "place", "fix"),
    [
        ('{"task": "a"}\n\n{"task": "b", "name": 5, "afer": 1}', "line 3 (5)", "`after`?"),
        ('[{"task": "a"}, {"task": null, "name": "b"}]', "task 2 (b)", "`task` or `task_file`"),
        ('{"task": "a"}\nnull', "line 2: this is null", 'Write {"task"'),
        ('["a"]', "task 1: this is text", 'Write {"task"'),
        ('{"tasks": [{"task": "a"}]}', "unknown key `tasks`", "`task`?"),
        ('{"task": "a", "priority": "soon"}', "line 1", "a word such as high"),
        ('{"task": "a", "after": [{"id": 1}]}', "line 1", "a task's name"),
        ('{"task": "a", "name": true}', "`name`", "string"),
        ('{"task": "a\\u0000"}', "NUL", "Remove"),
        ('{"task": "a", "task": "b"}', "line 1 has `task` twice", "Keep one"),
        ('[\n{"task": "a"},\n]', "at line", "Take out the comma"),
        ('{"task": "a"},\n{"task": "b"}', "line 1, column 14", "put [ and ]"),
        ('{"task": "a"}\n{"task": "b', "line 2", "ends too early"),
        ('{"task": "a\nb"}', "line 1", "line break as \\n"),
        ('{"task": "C:\\dir"}', "line 1", "backslash twice"),
        ("{'task': 'a'}", "line 1", "straight double quotes"),
        ('// mine\n{"task": "a"}', "line 1", "comment"),
        ("Fix the parser", "line 1", "double quotes"),
        ("[" * 100_000, "line 1", "nested too deeply"),
        ('{"task": "a"}' * 1001, "1,001 tasks", "Split it"),
    ],
    ids=lambda value: value[:25],
)
def test_an_error_names_the_place_and_the_fix(tmp_path, text, place, fix):
    message = error_of(tmp_path, text)
    assert place in message
    assert fix in message


def test_a_database_that_is_too_large_to_read_gets_advice_too(tmp_path, monkeypatch):
    monkeypatch.setattr("loopd.workspace.textfile.MAX_BYTES", 10)
    assert "pick its tasks with jq" in error_of(tmp_path, FORMS["array.json"])


def items(make):
    """Return two open items and a closed one, in a tracker's own form."""
    rows = [(1, "Parse it", "open"), (2, "Log it", "open"), (3, "Old", "closed")]
    return [make(*row) for row in rows]


PLAIN = items(lambda id, title, status: {"id": id, "title": title, "status": status, "body": None})
EXPORTS = {
    "lines": "\n".join(map(json.dumps, PLAIN)),
    "by id": json.dumps({"items": {item["id"]: item for item in PLAIN}}),
    "tagged": json.dumps({"it's $main": {"tasks": PLAIN}, "other": {"tasks": PLAIN[:1]}}),
    "at the top": json.dumps({"name": "Shop", "status": "active", "tasks": PLAIN}),
    "in projects": json.dumps([{"title": "Shop", "id": 1, "issues": PLAIN}]),
    "with fields": json.dumps(
        {
            "issues": items(
                lambda id, title, status: {
                    "key": id,
                    "fields": {
                        "summary": title,
                        "description": "Well.",
                        "status": {"name": status},
                    },
                }
            )
        }
    ),
}


@pytest.mark.parametrize("form", EXPORTS)
def test_an_export_is_refused_with_a_jq_line_that_works(tmp_path, form):
    require(shutil.which("jq"), "jq")
    message = error_of(tmp_path, EXPORTS[form])
    assert "a tracker's export, with 3 items" in message
    with pytest.raises(InputError) as as_a_task:
        refuse_as_a_task(EXPORTS[form], tmp_path / "tasks.json")
    assert message in str(as_a_task.value)

    command = shlex.split(message.splitlines()[-1].partition(" | loopd batch -")[0])
    tasks = read(tmp_path, subprocess.check_output(command, text=True), "made.json").tasks
    assert [(task.name, task.text.split("\n")[0]) for task in tasks] == [
        ("1", "Parse it"),
        ("2", "Log it"),
    ]


def test_other_json_is_a_task_but_a_batch_is_not():
    one_item = PLAIN[0] | {"subtasks": PLAIN, "labels": [{"id": 1, "name": "a"}] * 2}
    for text in (json.dumps(one_item), f"Import these:\n{PLAIN}", "{name} is wrong", '[{"a": 1}]'):
        refuse_as_a_task(text, None)
    with pytest.raises(InputError, match=r"a batch of 2 tasks\. Run it with `loopd batch -`"):
        refuse_as_a_task(FORMS["lines.jsonl"], None)
