"""`engines.consultant`: a read-only engine looks at a coder's question before the user does."""

import json
from pathlib import Path

import pytest

from support.project import WAIT_FOR_RELEASE, answer

RULE = "Numbers are written as words, in lower case."
DRAFT = "echo 'Digits are fine in this project.' > notes.txt; echo draft > app.txt"


def ask(question):
    return f'echo "{question}" > "$LOOPD_RUN_DIR/question.md"'


def settle(text="Write the word.", file="STYLE.md", quote=RULE):
    citations = [{"file": file, "quote": quote}]
    return answer(json.dumps({"settled": True, "answer": text, "citations": citations}))


@pytest.fixture
def project(project):
    project.commit({"STYLE.md": "# Style\n\nNumbers are written as words,\nin lower case.\n"})
    engines = {"default": {"name": "scripted"}, "consultant": {"model": "wise"}}
    project.configure(engines=engines, phases=["implement"])
    project.script(
        implement=[f"{DRAFT}; {ask('Word or digit?')}", "echo two > app.txt"], consultant=settle()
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
        consultant=[f"{looks}; {settle()}", settle("Two. <b>", "task", "Make it two, please")],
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
        before, guidance = prompt.split("## Guidance from the user")
        assert "The consultant (scripted/wise) answered: Write the word." in before
        assert f'STYLE.md:3: "{RULE}"' in before
        assert "The coder asked: May I delete the docs?\nThe user answered: Keep the" in guidance
        assert "onsultant" not in guidance.partition("\n## ")[0]
    assert "make that a blocking finding" in project.prompt("review")

    settled = [entry for entry in project.history() if entry["event"] == "question_settled"]
    assert [entry["actor"] for entry in settled] == ["scripted/wise"] * 2
    assert "Write the word. (see STYLE.md:3)" in project.loopd("history", "job").out
    assert "consultant" in project.loopd("logs", "job").out
    assert "Write the word." in Path(run["pr_description"]).read_text().split("consultant", 1)[1]
    project.loopd("verify", "job")


def test_what_the_coder_wrote_settles_nothing_and_a_repeated_question_is_the_users(project):
    committed = "echo 'Digits are fine in this project.' >> STYLE.md; git commit -qam Mine"
    project.script(
        implement=[f"{committed}; {ask('Word or digit?')}", ask("word  or digit?")],
        consultant=settle("Use digits.", quote="Digits are fine in this project."),
    )
    assert "is not in the base commit's STYLE.md" in project.run(code=3)["detail"]
    assert "the same before" in project.resume("--message", "You choose.", code=3)["detail"]
    assert project.calls() == ["implement", "consultant", "implement"]
    assert "Use digits" not in project.prompt("implement", 2)


def test_a_consultant_that_writes_is_void_and_the_coders_work_is_put_back(project):
    vandal = "echo bad > app.txt; rm notes.txt; echo new > new.txt; git add -A; git commit -qm Bad"
    project.script(consultant=f"(cd {project.home}/worktrees/*; {vandal}); {settle()}")
    run = project.run(code=3)
    assert run["reason"] == "needs_input"
    assert "its answer is void" in run["detail"]
    workspace = Path(run["worktree"])
    assert (workspace / "app.txt").read_text() == "draft\n"
    project.resume("--message", "A word.")
    assert "changes_adopted" not in project.events()
    assert {"notes.txt", "new.txt"} & set(project.files()) == {"notes.txt"}


def test_a_message_during_the_step_goes_to_the_coder(project):
    project.script(consultant=f"{WAIT_FOR_RELEASE}; {settle()}")
    project.crash_while_waiting()
    project.resume("--message", "Use a word.")
    assert project.calls() == ["implement", "consultant", "implement"]
    prompt = project.prompt("implement", 2)
    assert "Word or digit?\nThe user, who may not have seen that, wrote: Use a word." in prompt
    assert "Write the word." not in prompt
