"""A request for changes, through `resume --comment`. The dashboard sends the same one."""

import json

import pytest

from loopd.common.errors import InputError
from loopd.common.redaction import Secrets
from loopd.queries.changes import Changes
from loopd.runner.git import excerpts
from loopd.runner.operations.change_request import DraftComment
from loopd.workspace.git import Git
from support.integration import Landing, statuses
from support.project import WAIT_FOR_RELEASE, answer, approve, reject

SECRET = "hunter2-hunter2"


def replies(text):
    return f'printf "{text}" > "$LOOPD_RUN_DIR/replies.md"'


@pytest.mark.each_database
def test_comments_reopen_a_run_with_no_forge_and_are_answered_and_reviewed(project):
    project.env["DEPLOY_TOKEN"] = SECRET
    project.configure(clean_check=False, max_rounds=1)
    project.script(implement="seq 20 > app.txt", review=[reject(), approve()])
    project.script(address=replies("C1: Gone.\\nC2: It is enough.") + "; echo more >> app.txt")
    assert project.run(code=3)["reason"] == "round_limit"

    for place, text, error in (
        ("app.txt:21", "x", "on app.txt:21 cannot be sent: that file has 20 lines"),
        ("app.txt:1", " ", "it is empty"),
        ("", "x", "needs a place"),
    ):
        good = ("--comment", ".", "Fine")
        assert error in project.loopd("resume", "job", *good, "--comment", place, text, code=2).err
    assert "changes_requested" not in project.events()

    comments = ("--comment", "app.txt:9-10", f"Drop {SECRET}", "--comment", ".", "Why 20?")
    assert project.resume(*comments, "--queue")["status"] == "queued"
    assert project.resume("--comment", "README.md", "And this")["status"] == "done"
    assert project.calls()[3:] == ["address", "gate", "review"]
    for prompt in (project.prompt("address"), project.prompt("review", 2)):
        assert "on app.txt:9-10" in prompt
        assert "   8 | 8\n>  9 | 9\n> 10 | 10\n  11 | 11" in prompt
        assert all(said in prompt for said in ("Drop ***", "Why 20?", "on README.md\n"))
    assert "It is enough." in project.prompt("review", 2)
    assert SECRET not in str(project.sql("SELECT data FROM journal"))

    project.script(address="echo No change is needed.")
    project.loopd("clean", "--older-than", "1ms", "-y")
    assert project.status()["cleaned"]
    assert project.resume("--comment", ".", "Sure?")["status"] == "done"
    assert project.calls()[6:] == ["address", "review"]
    new, earlier = project.prompt("address", 2).split("## Earlier comments on the change")
    assert ("### C4" in new, "### C1" in new) == (True, False)
    assert "Why 20? (The answer: It is enough.)" in earlier
    assert project.loopd("verify", "job").code == 0

    project.git("merge", "-q", "loopd/job")
    assert "is merged" in project.loopd("resume", "job", "--comment", ".", "More", code=2).err


def test_a_paused_run_takes_many_comments_and_no_answer_displaces_another(project):
    numbers = range(1, 41)
    findings = [{"issue": f"Fault {number}"} for number in numbers]
    project.configure(phases=["implement", "review", "address"], clean_check=False)
    project.script(
        review=answer(json.dumps({"verdict": "CHANGES_REQUESTED", "blocking": findings}))
    )
    project.script(address=WAIT_FOR_RELEASE)
    process = project.run_until_waiting()
    project.loopd("pause", "job", "--now")
    process.wait()
    assert project.status()["status"] == "paused"

    def answers(letter):
        return "".join(
            f"{letter}{each}: Fixed.{' So.' * 100} End {letter}{each}.\n" for each in numbers
        )

    endless = f"C1: {'Very long. ' * 50_000}\n"
    files = {
        "replies.md": endless + answers("C").partition("\n")[2],
        "response-round-1.md": answers("F"),
    }
    project.write(files, project.control)
    project.script(
        address='cp "$CONTROL"/*.md "$LOOPD_RUN_DIR"; echo 3 > app.txt', review=approve()
    )
    comments = (word for number in numbers for word in ("--comment", "app.txt:1", f"Why {number}?"))
    assert project.resume(*comments)["status"] == "done"
    prompt = project.prompt("review", 2)
    assert [number for number in numbers if f"End C{number}." not in prompt] == [1]
    journal = str(project.history())
    assert all(f"End F{number}." in journal for number in numbers)
    assert journal.count("Very long.") < 2500


def test_a_coder_that_was_at_work_before_a_comment_came_does_not_answer_it(project):
    project.configure(phases=["implement"], clean_check=False)
    project.script(address=[f"{WAIT_FOR_RELEASE}; echo First.", replies("C2: Second.")])
    project.run()
    process = project.wait_for_step(project.fork("resume", "job", "--comment", ".", "One"))
    project.loopd("resume", "job", "--comment", ".", "Too soon", code=5)
    process.kill()
    process.wait()

    project.resume("--comment", "app.txt:1", "Two", "--queue")
    project.release()
    assert project.resume()["status"] == "done"
    assert project.calls() == ["implement", "address", "address"]
    first, second = project.prompt("address", 2).split("### C2")
    assert "The coder's answer:\n\n```\nFirst." in first
    assert "Two" in second
    assert "The coder's answer" not in second


def test_comments_answer_a_question_and_are_refused_where_no_coder_can_act(project):
    def refusal():
        return project.loopd("resume", "job", "--comment", ".", "More", code=2).err

    asks = 'echo "Which?" > "$LOOPD_RUN_DIR/question.md"'
    project.configure(phases=["implement"], clean_check=False)
    project.script(implement=[asks, f"echo two > app.txt; {asks}", asks])
    project.run(code=3)
    assert "no change to comment on yet" in refusal()
    project.resume("--message", "Any", code=3)

    project.resume("--comment", "app.txt:1", "This one", code=3)
    assert "The user answered: See the newest comments" in project.prompt("implement", 3)
    assert "> 1 | two" in project.prompt("implement", 3)
    project.loopd("cancel", "job")
    assert "is cancelled. To go on from its work, use `loopd fork" in refusal()


def test_an_integration_and_a_member_of_it_take_comments(night, project):
    landing = Landing(night)
    landing.task("first", "echo uno > first.txt")
    landing.task("second", "echo dos > second.txt")
    landing.work()
    project.script(address="echo eins > first.txt")
    landing.integrate("first", "second")

    landing.resume("--comment", "first.txt:1", "In German", run="first")
    assert statuses(landing.resume()) == {"first": "merged", "second": "merged"}
    assert project.show("first.txt", "loopd/all") == "eins"

    project.script(address=f"echo zwei > second.txt; {replies('C1: Translated.')}")
    assert landing.resume("--comment", "second.txt:1", "This too")["status"] == "done"
    assert landing.agent_calls() == ["address", "review"]
    assert "> 1 | dos" in project.prompt("address")
    assert "Translated." in project.prompt("review")
    assert project.show("second.txt", "loopd/all") == "zwei"


def test_the_code_of_a_comment_is_read_from_the_commit_and_the_side_that_it_was_on(project):
    numbers = "".join(f"{number}\n" for number in range(1, 10))
    base = project.commit({"old.txt": f"gone\n{numbers}", "dir/a": "a\n"})
    project.git("rm", "-q", "old.txt", "app.txt")
    odd = f"\n a\rb\f{SECRET}\r\n{'x' * 1005}"
    commit = project.commit({"new.txt": numbers, f"{SECRET} [1].txt": odd})
    project.commit({"new.txt": "later\n"})
    changes = Changes(project.repo, Git(project.repo, project.env), Secrets({"A_TOKEN": SECRET}))

    def code(path, line=None, **more):
        fields = {"base": base, "commit": commit, "path": path, "line": line} | more
        return excerpts.read(changes, excerpts.DiffPlace(**fields))

    assert code("new.txt", 1) == "> 1 | 1\n  2 | 2\n  3 | 3\n  4 | 4"
    assert code("new.txt", 1, side="old").startswith("> 1 | gone\n  2 | 1")
    assert code("app.txt", 1, side="old") == "> 1 | one"
    assert code("app.txt") == code("dir/a") == ""
    assert code("*** [1].txt", 2) == f"  1 |\n> 2 |  a\rb\f***\n  3 | {'x' * 1000} [… 5 more]"
    for path in ("dir", "dir/", "", "*.txt", "../x", "a\0b"):
        with pytest.raises(InputError, match="no such file"):
            code(path, 1)
    for error, wrong in (
        ("is deleted", {"path": "app.txt", "line": 1}),
        ("has 9 lines", {"line": 0}),
        ("comes after its last", {"line": 1, "start_line": 2}),
        ("has no commit", {"commit": "0" * 40}),
        ("has no commit", {"base": "--help"}),
    ):
        with pytest.raises(InputError, match=error):
            code(**({"path": "new.txt"} | wrong))


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        (".", (None, None, None)),
        ("./a.py", ("a.py", None, None)),
        ("a:b.py:7", ("a:b.py", None, 7)),
        ("a.py:7-9", ("a.py", 7, 9)),
    ],
)
def test_a_place_on_the_command_line(place, expected):
    draft = DraftComment.at(place, "text")
    assert (draft.path, draft.start_line, draft.line) == expected
