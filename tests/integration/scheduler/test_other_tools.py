"""Tasks from other tools, through the commands."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

from support.prerequisites import require

GUIDE = Path(__file__).parents[3] / "docs/guides/task-files.md"


def jira_issue(number, summary, description, priority):
    fields = {"summary": summary, "description": description, "priority": priority, "labels": []}
    return {"id": f"1000{number}", "key": f"SHOP-{number}", "fields": fields}


def test_the_manuals_jq_line_makes_a_batch_that_runs(project):
    require(shutil.which("jq"), "jq")
    issues = [
        jira_issue(1, 'Quote "café"', "It fails.\r\n\r\nOn $(date).", {"id": "2", "name": "High"}),
        jira_issue(2, "Log it", None, None),
    ]
    project.write({"jira.json": json.dumps({"startAt": 0, "total": 2, "issues": issues})})
    [line] = [line for line in GUIDE.read_text().splitlines() if line.startswith("jq ")]
    jq, loopd = (shlex.split(command) for command in line.rsplit(" | ", 1))
    tasks = subprocess.check_output(jq, cwd=project.repo)
    listed = project.loopd(*loopd[1:], "--json", stdin=tasks).json
    assert [(task["name"], task["priority"]) for task in listed] == [("SHOP-1", 1), ("SHOP-2", 0)]

    project.with_database()
    project.loopd("batch", "-", stdin=tasks[: tasks.index(b"\n}") + 2])
    assert 'Quote "café"\n\nIt fails.\n\nOn $(date).' in project.prompt("implement")
    assert "stdin has no tasks" in project.loopd("batch", "-", code=2).err
    assert "| loopd batch -" in project.loopd("run", "-f", "jira.json", "-y", code=2).err


def test_a_schedule_reads_a_json_file_but_not_stdin(project):
    project.with_database()
    project.write({"tasks.jsonl": '{"name": 1, "task": "Do it"}\n'})
    add = ("schedule", "add", "nightly", "--cron", "0 22 * * *", "--batch")
    assert "not stdin" in project.loopd(*add, "-", code=2).err
    project.loopd(*add, "tasks.jsonl")
    assert "1 task queued" in project.loopd("schedule", "trigger", "nightly").text


def test_finished_tasks_are_counted_and_a_checklist_gets_a_hint(project):
    done = "---\nstatus: Done\n---\nOld."
    checklist = "---\nafter: a\n---\n" + "- [ ] Do it\n" * 30
    project.write({"tasks/a.md": done, "tasks/b.md": done, "tasks/c.md": checklist})
    result = project.loopd("batch", "tasks", "--dry-run", "--json")
    assert [(task["name"], task["after"]) for task in result.json] == [("c", None)]
    assert "2 tasks are skipped, each because its status is Done: a, b." in result.err
    assert "c.md is a checklist of 30 open items" in result.err
    assert "checklist" not in project.loopd("run", "-f", "tasks/c.md", "--plan", "--dry-run").err
