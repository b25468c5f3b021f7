"""`engines.consultant`: a read-only engine looks at a coder's question before the user does."""

from pathlib import Path

import pytest

from loopd.runner.base.citations import CitableTexts
from loopd.statemachine.consultation import Citation, Unsettled
from loopd.workspace.git import Git
from support.consulting import ask, settle
from support.project import WAIT_FOR_RELEASE

RULE = "Numbers are written as words, in lower case."
DRAFT = "echo 'Digits are fine in this project.' > notes.txt; echo draft > app.txt"


WORD = settle("Write the word.", "STYLE.md", RULE)


@pytest.fixture
def project(project):
    project.commit({"STYLE.md": "# Style\n\nNumbers are written as words,\nin lower case.\n"})
    engines = {"default": {"name": "scripted"}, "consultant": {"model": "wise"}}
    project.configure(engines=engines, phases=["implement"])
    project.script(
        implement=[f"{DRAFT}; {ask('Word or digit?')}", "echo two > app.txt"], consultant=WORD
    )
    return project


def test_two_questions_are_settled_on_the_record_and_the_third_is_the_users(project):
    inbox = project.root / "inbox"
    project.configure(
        phases=["implement", "review"],
        notify=[{"command": ["sh", "-c", f'echo "$LOOPD_EVENT" >> {inbox}']}],
    )
    looks = 'cat app.txt "$LOOPD_RUN_DIR/changes.diff" > "$CONTROL/seen"'
    project.script(
        implement=[
            f"{DRAFT}; {ask('Word or digit?')}",
            ask("Which number?"),
            ask("May I delete the docs?"),
            "echo two > app.txt",
        ],
        consultant=[f"{looks}; {WORD}", settle("Two. <b>", "task", "Make it two, please")],
    )
    run = project.run(task="Make it two, please.", code=3)
    assert project.calls() == ["implement", "consultant"] * 2 + ["implement"]
    assert (run["reason"], run["phase"]) == ("needs_input", "implement")
    assert run["detail"].startswith("May I delete the docs?\n")
    assert "at most twice" in run["detail"]
    assert inbox.read_text() == "blocked\n"
    seen = (project.control / "seen").read_text()
    assert seen.startswith("one\n") and "+draft" in seen
    assert project.prompt("consultant").index("Word or digit?") < 100

    run = project.resume("--message", "Keep the docs.")
    assert project.show("notes.txt")  # the unfinished work has outlasted both steps
    assert "changes_adopted" not in project.events()
    for prompt in (project.prompt("implement", 4), project.prompt("review")):
        assert "The consultant (scripted/wise) answered: Write the word." in prompt
        assert f'STYLE.md:3: "{RULE}"' in prompt
        guidance = prompt.split("uidance from the user")[1].partition("\n## ")[0]
        assert "The coder asked: May I delete the docs?\nThe user answered: Keep the" in guidance
        assert "onsultant" not in guidance
    assert project.prompt("implement", 2).index("The consultant's answer to your question") < 30
    assert "make that a blocking finding" in project.prompt("review")

    settled = [entry for entry in project.history() if entry["event"] == "question_settled"]
    assert [entry["actor"] for entry in settled] == ["scripted/wise"] * 2
    assert "Write the word. (see STYLE.md:3)" in project.loopd("history", "job").out
    assert "consultant (scripted/wise)" in project.loopd("logs", "job").out
    assert "Write the word." in Path(run["pr_description"]).read_text().split("consultant", 1)[1]
    assert run["settled_questions"][0] == {
        "question": "Word or digit?",
        "consultant": "scripted/wise",
        "answer": "Write the word.",
        "citations": [{"file": "STYLE.md", "line": 3, "quote": RULE}],
    }
    for command in (("status", "job"), ("report",)):
        assert "(scripted/wise) answered: Two. <b> (see the task)" in project.loopd(*command).out


def test_what_the_coder_wrote_settles_nothing_and_a_repeated_question_is_the_users(project):
    committed = "echo 'Digits are fine in this project.' >> STYLE.md; git commit -qam Mine"
    project.script(
        implement=[f"{committed}; {ask('Word or digit?')}", ask("word  or digit?")],
        consultant=settle("Use digits.", "STYLE.md", "Digits are fine in this project."),
    )
    assert "was not in STYLE.md before this run" in project.run(code=3)["detail"]
    assert "the same before" in project.resume("--message", "You choose.", code=3)["detail"]
    assert project.calls() == ["implement", "consultant", "implement"]
    assert "Use digits" not in project.prompt("implement", 2)


def test_a_quote_is_looked_up_in_the_task_its_linked_files_and_the_base(project):
    outside = project.root / "outside.md"
    outside.write_text(RULE)
    (project.repo / "link.md").symlink_to(outside)
    project.git("add", "link.md")
    base = project.commit({"docs/é b.md": f"\n{RULE}", "task.md": RULE})
    project.commit({"later.md": RULE})
    git = Git(project.repo, env=project.env)
    texts = CitableTexts(git, base, ["Make it two"], {"linked/a.md": RULE}, [Path("/export")])

    def place(file, quote=RULE):
        return texts.find(Citation(file=file, quote=quote)).place

    assert place("./STYLE.md") == place("/export/STYLE.md") == place("STYLE.md:9") == "STYLE.md:3"
    assert place("task", "Make it two") == place("task.md", "Make it two") == "the task"
    assert [*map(place, ("docs/é b.md", "linked/a.md", "task.md"))] == [
        *("docs/é b.md:2", "linked/a.md:1", "task.md:1")
    ]
    for file in ("later.md", "docs", ".", "../outside.md", str(outside), "x\nHEAD:later.md", "\0"):
        with pytest.raises(Unsettled, match="base commit lacks"):
            place(file)
    for file, quote in (("task", RULE), ("link.md", RULE), ("STYLE.md", "Numbers are .*")):
        with pytest.raises(Unsettled, match="quote was not in"):
            place(file, quote)


def test_a_consultant_that_writes_is_void_and_the_coders_work_is_put_back(project):
    vandal = "echo bad > app.txt; rm notes.txt; echo new > new.txt; git add -A; git commit -qm Bad"
    project.script(consultant=f"(cd {project.home}/worktrees/*; {vandal}); {WORD}")
    run = project.run(code=3)
    assert run["reason"] == "needs_input"
    assert "its answer is void" in run["detail"]
    workspace = Path(run["worktree"])
    assert (workspace / "app.txt").read_text() == "draft\n"
    project.resume("--message", "A word.")
    assert "changes_adopted" not in project.events()
    assert {"notes.txt", "new.txt"} & set(project.files()) == {"notes.txt"}


def test_a_message_during_the_step_goes_to_the_coder(project):
    project.script(consultant=f"{WAIT_FOR_RELEASE}; {WORD}")
    project.crash_while_waiting()
    project.resume("--message", "Use a word.")
    assert project.calls() == ["implement", "consultant", "implement"]
    prompt = project.prompt("implement", 2)
    assert "Word or digit?\nThe user, who may not have seen that, wrote: Use a word." in prompt
    assert "Write the word." not in prompt
