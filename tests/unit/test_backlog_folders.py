"""Folders and checklists that other tools have written."""

import pytest

from loopd.common.titles import title
from loopd.runner.base.plans import task_warnings
from loopd.scheduler.batches import parse

BODY = "## Description\n\nDo it.\n"


def add(folder, id, status="To Do", more="", body=BODY, words="Work"):
    folder.mkdir(parents=True, exist_ok=True)
    front = (
        f"id: {id}\ntitle: 'Shop: work'\nstatus: {status}\nassignee: @ann\nreporter: @bob\n"
        f"created_date: '2025-06-03'\nparent_task_id: task-0\ntype: bug\n{more}"
    )
    (folder / f"{id.lower()} - {words}.md").write_text(f"---\n{front.strip()}\n---\n\n{body}")


def parents(parsed):
    assert (parsed.problems, parsed.warnings) == ([], [])
    return {task.name[:6]: [name[:6] for name in task.keys.after] for task in parsed.tasks}


@pytest.mark.parametrize("given", ["backlog", "backlog/tasks"])
def test_a_backlog_loads_as_it_is(tmp_path, given):
    root = tmp_path / "backlog"
    tasks = root / "tasks"
    add(tasks, "SHOP-1", '"Done"', "priority: whenever")
    add(root / "completed", "SHOP-2", "Old word")
    add(root / "archive/tasks", "SHOP-3")
    add(root / "archive/tasks", "SHOP-4")  # its id was used again
    add(root / "drafts", "DRAFT-4")
    add(tasks, "SHOP-4", more="priority: High\ndependencies: [SHOP-1, task-2, 3]", words="x" * 120)
    add(tasks, "SHOP-5", "In Progress", "priority: low\ndependencies:\n  - shop-004\nordinal: 9")
    add(tasks, "SHOP-6", more='dependencies: ["task-5", 4, SHOP-6]', body="")
    add(tasks, "SHOP-7", more="dependencies: [SHOP-99]")
    add(tasks, "SHOP-8", more="dependencies: [SHOP-7]")
    add(tasks, "SHOP-9", more="dependencies: [draft-4]")
    parsed = parse.read(tmp_path / given)
    assert list(parents(parsed).items()) == [
        ("shop-5", ["shop-4"]),
        ("shop-4", []),
        ("shop-6", ["shop-5", "shop-4"]),
    ]
    assert [task.keys.priority for task in parsed.tasks] == [-1, 1, 0]
    assert len(parsed.tasks[1].name) == 100
    assert {title(task.text) for task in parsed.tasks} == {"Shop: work"}
    assert parsed.skipped == {
        "shop-1 - Work": "its status is Done",
        "shop-7 - Work": "it depends on SHOP-99, which does not exist",
        "shop-8 - Work": "it depends on shop-7 - Work, which is skipped",
        "shop-9 - Work": "it depends on draft-4, which is a draft",
    }


def test_a_projects_own_statuses_and_priorities(tmp_path):
    add(tmp_path / "tasks", "task-1", "Fertig")
    add(tmp_path / "tasks", "task-2", "Offen", "priority: very high\ndependencies: []")
    (tmp_path / "config.yml").write_text(
        'project_name: a: b\nstatuses: ["Offen", "Fertig"]\npriorities:\n- Very High\n- High\n- Low'
    )
    parsed = parse.read(tmp_path)
    assert (parents(parsed), parsed.tasks[0].keys.priority) == ({"task-2": []}, 1)


def test_an_id_that_two_tasks_have_is_not_guessed(tmp_path):
    add(tmp_path, "task-1")
    add(tmp_path, "task-01", "Won't Do")
    add(tmp_path, "task-2", more="depends_on: task-1")
    assert "several tasks have that id" in parse.read(tmp_path).skipped["task-2 - Work"]


def test_in_a_plain_folder_dependencies_are_tasks_only_if_they_name_one(tmp_path):
    (tmp_path / "a.md").write_text("---\ndependencies: [numpy, requests]\n---\nDo it.")
    (tmp_path / "b.md").write_text("---\ndependencies: a\n---\nDo it.")
    parsed = parse.read(tmp_path)
    assert [task.keys.after for task in parsed.tasks] == [[], ["a"]]
    assert parsed.warnings == ["`dependencies` in the front matter means nothing to loopd."]


def test_finished_tasks_do_not_count_towards_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("loopd.scheduler.batches.model.MAX_TASKS", 1)
    add(tmp_path, "task-1", "closed")
    add(tmp_path, "task-2")
    assert parents(parse.read(tmp_path)) == {"task-2": []}


def test_a_declared_title_is_used_where_the_text_has_none():
    assert title(f"---\ntitle: >-\n  A long\n  title\n---\n{BODY}") == "A long title"
    assert title(f"---\ntitle: Fix: it\n---\n{BODY}") == "Fix: it"
    assert title("---\ntitle: Other\n---\n# Its own\n") == "Its own"


def test_a_long_checklist_gets_a_hint_to_plan_it():
    def checklist(heading, parts, boxes, box="- [ ] Do it\n"):
        return "".join(heading.format(number) + box * boxes for number in range(1, parts + 1))

    for text in (checklist("## {}. Part\n", 3, 4), checklist("### Phase {}: Part\n", 4, 3)):
        [hint] = task_warnings(text, "tasks.md")
        assert "tasks.md is a checklist of 12 open items" in hint
        assert "--plan" in hint
    assert task_warnings(checklist("", 1, 25, "  * [ ] Do it\n"), "it")
    assert not task_warnings(checklist("## Criteria\n", 3, 6), "it")
    assert not task_warnings(checklist("## {}. Part\n", 9, 9, "- [x] Done\n"), "it")
    assert not task_warnings(f"Parse this:\n```\n{checklist('', 9, 9)}```", "it")
