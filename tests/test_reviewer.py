"""A reviewer cannot write, and a verdict is void if it did."""

import pytest

from project import approve, reject


def test_a_custom_reviewer_is_jailed(project, jail):
    project.write({"home/canary": "private"}, project.root)
    attempts = {
        "export": "echo x >> app.txt",
        "worktree": 'echo x >> "$LOOPD_HOME/worktrees/$LOOPD_RUN_ID/app.txt"',
        "checkout": f"cat {project.repo}/app.txt",
        "home": 'cat "$HOME/canary"',
        "database": 'cat "$LOOPD_HOME/loopd.db"',
        "code": "cat app.txt",
        "scratch": 'touch "$TMPDIR/note"',
    }
    tries = "\n".join(
        f"({command}) && echo {name} >> $CONTROL/worked" for name, command in attempts.items()
    )
    project.script(review=f"{tries}\n{approve()}")
    project.run()
    assert (project.control / "worked").read_text().split() == ["code", "scratch"]


WORKTREE = '"$LOOPD_HOME/worktrees/$LOOPD_RUN_ID"'


@pytest.mark.parametrize(
    "tampering",
    [
        "echo x >> app.txt",
        "chmod 600 app.txt",
        f"echo x >> {WORKTREE}/app.txt",
        f"touch {WORKTREE}/new.txt",
        f"cd {WORKTREE}; echo x >> app.txt; git commit -qam mine",
    ],
)
def test_a_verdict_is_void_if_anything_changed(project, tampering):
    project.configure(sandbox={"reviewer": "off"})
    project.script(review=[f"{approve()}; {tampering}", f"grep -qx x app.txt || {approve()}"])
    run = project.run(code=3)
    assert (run["reason"], run["round"]) == ("reviewer_wrote", 0)
    assert project.resume()["head"] == run["head"]
    assert project.show("app.txt") == "two"


def test_a_coder_cannot_rewrite_its_reviewers_script(project):
    project.commit({"review.sh": reject()})
    player = project.config["adapters"]["player"] | {"review_command": ["sh", "review.sh"]}
    project.configure(adapters={"player": player}, max_rounds=1)
    project.script(implement="cp $CONTROL/review.last.sh review.sh")
    assert project.run(code=3)["reason"] == "round_limit"
