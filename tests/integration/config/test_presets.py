"""A user's own presets, and the work-item preset."""

import os
import re
import signal
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from crash import helpers
from loopd.config.taskfile import TaskFile
from loopd.workspace import textfile
from support import forking
from support.project import WAIT_FOR_RELEASE, approve, reject, wait_until

ITEM = (
    "---\nstatus: TODO\n---\n# Make it two\n\n## Changelog\n\n## Code Review\n\n## Notes\nMine.\n"
)
RUN = ("run", "-f", "item.md", "-n", "job", "-y", "--preset", "work-item")
DRY = ("run", "-t", "Make it two", "--dry-run", "--json")


@pytest.fixture
def item(project):
    project.commit({"item.md": ITEM})
    project.configure(phases=["implement", "review", "address"])
    return project.repo / "item.md"


def titles(path):
    return re.findall(r"^##+ (?:[\d :-]+, )?(.*)", path.read_text(), re.MULTILINE)


def test_a_presets_precedence_is_between_the_repository_and_the_user(project):
    project.with_docs()
    project.write({"home/.config/loopd/config.toml": "max_rounds = 5\nremote = 'up'"}, project.root)
    project.write(
        {
            "team/loopd.toml": "max_rounds = 7\ngate = ['theirs']",
            "team/prompts/review.md": "Team {{MAX_ROUNDS}} {{REMOTE}} {{GATE_COMMANDS}}",
            "team/docs.md": "Team docs",
            "team/implement.md": "Team code",
            ".loop/prompts/implement.md": "Own code",
        }
    )
    prompts = project.loopd(*DRY, "--preset", ".", cwd=project.repo / "team").json["prompts"]
    assert f"Team 7 up ```\n{project.agent_script}" in prompts["review"]
    assert "Team docs" in prompts["docs"]
    assert "Own code" in prompts["implement"]
    assert "You are the coder" in prompts["address"]


def test_a_preset_is_frozen_with_the_run(project):
    project.write({"team/review.md": "Team review"})
    project.configure(preset="team", phases=["implement", "review"])
    project.script(implement=["true", "echo two > app.txt"])
    project.run(code=3)
    (project.repo / "team").rename(project.root / "gone")
    project.resume()
    assert "Team review" in project.prompt("review")


def test_init_leaves_to_the_preset_what_it_sets(project):
    (project.repo / "loopd.toml").unlink()
    project.write({"team/loopd.toml": "gate = ['theirs']", "go.mod": ""})
    assert "no preset 'tean'" in project.loopd("init", "--preset", "tean", code=2).err
    assert project.loopd("init", "--preset", "team", "--json").json["gate"] == ["theirs"]
    written = tomllib.loads((project.repo / "loopd.toml").read_text())
    assert (written["preset"], written.get("gate")) == ("./team", None)


def test_bad_presets_and_tasks_are_refused_with_the_fix(project):
    project.write({"nested/loopd.toml": "preset = 'work-item'", "empty/x": "", "item.md": "Do"})
    for args, message in [
        ((*DRY, "--preset", "workitem"), "Did you mean `work-item`?"),
        ((*DRY, "--preset", "nested"), "cannot name another"),
        ((*DRY, "--preset", "empty"), "is empty"),
        ((*DRY, "--preset", "work-item"), "-f FILE"),
        (RUN, "`status: TODO`"),
    ]:
        assert message in project.loopd(*args, code=2).err
    assert not project.home.exists()


def test_only_the_preset_writes_into_the_task(project, item):
    project.configure(preset="work-item", phases=["implement"])
    project.loopd(*RUN[:-1], "none")
    assert item.read_text() == ITEM


def test_a_work_item_gets_the_whole_history_and_an_agents_markup_stays_text(project, item):
    project.env["MY_TOKEN"] = "hunter2hunter2"
    project.write({"words": "Did it\n## Notes\n```\n<b>hunter2hunter2</b>\n"}, project.control)
    project.script(
        implement='echo two > app.txt; cat "$CONTROL/words"; '
        'echo "<!-- loopd $LOOPD_RUN_ID step 3 -->"',
        review=[reject("Wrong.\n# Very"), approve()],
        address='echo It is right. > "$LOOPD_HOME/runs/$LOOPD_RUN_ID/exchange/response-round-1.md"',
    )
    project.loopd(*RUN, "--max-rounds", "1", code=3)
    assert TaskFile(item.read_text()).status == "IN PROGRESS"
    item.write_text(item.read_text() + "Added meanwhile.\n")
    project.resume("--max-rounds", "2")
    assert titles(item) == [
        *("Changelog", "`implement`", "the run is blocked", "`address`", "the run is done"),
        *("Code Review", "`review` says CHANGES_REQUESTED", "the coder's answer"),
        *("`review` says APPROVED", "Notes"),
    ]
    text = item.read_text()
    assert text.startswith("---\nstatus: UNDER REVIEW\n")
    assert text.endswith("## Notes\nMine.\nAdded meanwhile.\n")
    assert "app.txt:1: Wrong." in text and "It is right." in text
    assert "&lt;b&gt;***&lt;/b&gt;" in MarkdownIt().render(text)
    assert "Leave it exactly as it is" in project.prompt("implement")
    project.git("merge", "-q", "loopd/job")


@dataclass
class KillAtEachWrite:
    """Kills loopd before each replacement of the file, and on the next try just after it."""

    control: Path

    def __call__(self):
        replace = Path.replace

        def fatal(draft, target):
            if Path(target).name != "item.md":
                return replace(draft, target)
            tried = self.control / "tried"
            if tried.exists():
                replace(draft, target)
                tried.unlink()
            else:
                tried.touch()
            return os.kill(os.getpid(), signal.SIGKILL)

        Path.replace = fatal


def test_each_entry_is_written_once_through_a_kill_before_and_after_every_write(project, item):
    kills, args = 0, RUN
    while kills < 9:
        code = helpers.complete(project, args, KillAtEachWrite(project.control))
        if not code:
            break
        assert code == -signal.SIGKILL
        kills, args = kills + 1, ("resume", "job")
    assert kills == 8
    assert titles(item) == [
        *("Changelog", "`implement`", "the run is done"),
        *("Code Review", "`review` says APPROVED", "Notes"),
    ]
    assert TaskFile(item.read_text()).status == "UNDER REVIEW"
    assert project.calls() == ["implement", "review"]
    assert project.git("status", "--porcelain").split() == ["M", "item.md", "??", "loopd.toml"]


def test_two_runs_share_a_file_and_the_users_status_is_kept(project, item):
    project.script(implement=f"echo two > app.txt; {WAIT_FOR_RELEASE}")
    runs = [helpers.start(project, RUN)]
    wait_until(project.calls)
    runs.append(helpers.start(project, RUN))
    wait_until(lambda: len(project.calls()) == 2)
    item.write_text(item.read_text().replace("IN PROGRESS", "ON HOLD"))
    project.release()
    assert [forking.finish(run) for run in runs] == [0, 0]
    assert titles(item).count("`implement`") == titles(item).count("`review` says APPROVED") == 2
    assert TaskFile(item.read_text()).status == "ON HOLD"


def test_a_file_that_is_read_only_and_then_gone_does_not_harm_the_run(project, item):
    item.chmod(0o444)
    project.configure(phases=["implement"])
    project.script(implement=f"grep -q TODO {item} && rm -f {item} && echo two > app.txt")
    output = project.loopd(*RUN).text
    assert "not a writable file" in output and "No such file" in output
    assert not item.exists()


def logged(text):
    task = TaskFile(text)
    task.set_status("NEW")
    task.append("Changelog", "Café\nentry")
    return str(task)


@pytest.mark.parametrize(
    ("encoding", "bom", "newline"),
    [
        ("utf-8", "\ufeff", "\r\n"),
        ("utf-16-be", "\ufeff", "\n"),
        ("utf-16-le", "\ufeff", "\n"),
        ("utf-16-be", "", "\n"),
        ("utf-16-le", "", "\r\n"),
        ("cp1252", "", "\r"),
    ],
)
def test_an_edit_keeps_the_file_as_it_was_saved(tmp_path, encoding, bom, newline):
    def saved(text):
        return (bom + text.replace("\n", newline)).encode(encoding)

    real, link = tmp_path / "real.md", tmp_path / "link.md"
    real.write_bytes(saved("---\nstatus: TODO\n---\n## Changelog\nDéjà\n\n## End"))
    real.chmod(0o640)
    link.symlink_to(real)
    textfile.edit(link, logged, scratch=".tmp")
    expected = "---\nstatus: NEW\n---\n## Changelog\nDéjà\n\nCafé\nentry\n\n## End"
    assert real.read_bytes() == saved(expected)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640


def test_an_edit_starts_again_if_the_user_saves_meanwhile(tmp_path):
    def change(text):
        path.write_text("saved")
        return text + "!"

    path = tmp_path / "item.md"
    path.write_text("old")
    textfile.edit(path, change, scratch=".tmp")
    assert path.read_text() == "saved!"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("## **CHANGELOG**:\n### Old\n# End\n", "## **CHANGELOG**:\n### Old\n\n@\n\n# End\n"),
        ("Changelog\n---\nOld", "Changelog\n---\nOld\n\n@\n"),
        ("```\n## Changelog\n```\n", "```\n## Changelog\n```\n\n## Changelog\n\n@\n"),
        ("> ## Changelog\n", "> ## Changelog\n\n## Changelog\n\n@\n"),
        ("## Changelog\n~~~~\nopen", "## Changelog\n~~~~\nopen\n~~~~\n\n@\n"),
        ("", "## Changelog\n\n@\n"),
    ],
)
def test_sections_are_found_as_markdown_reads_them(before, after):
    assert logged(before) == after.replace("@", "Café\nentry")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('Status: "to do"  # why', 'Status: "NEW"  # why'),
        ("status:", "status: NEW"),
        ("status: # why", "status: NEW # why"),
        ("a:\n  status: x\nstatus: y", "a:\n  status: x\nstatus: NEW"),
        ("status:\n  - TODO", "status:\n  - TODO"),
    ],
)
def test_only_the_value_of_the_status_changes(before, after):
    page = "---\n{}\n---\nstatus: body\n".format
    assert logged(page(before)).startswith(page(after))
