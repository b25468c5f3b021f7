"""How loopd commits a coder's work: hooks, signing, identity and what a commit would get wrong."""

from pathlib import Path

import pytest


@pytest.mark.parametrize("ending", ["exit 1", "exit 0"])
def test_a_hook_that_reformats_is_staged_again(project, ending):
    project.hook("pre-commit", f"grep -q TWO app.txt || {{ echo TWO > app.txt; {ending}; }}")
    project.run()
    assert project.show("app.txt") == "TWO"
    assert "address" not in project.calls()


def test_a_hook_that_refuses_goes_to_the_coder(project):
    project.hook("commit-msg", "grep -q '^APP-' \"$1\" || { echo 'start with a ticket'; exit 1; }")
    project.script(address="echo 'APP-7 Two' > $LOOPD_RUN_DIR/commit-message.txt")
    project.run()
    assert "start with a ticket" in project.prompt("address")
    assert project.git("log", "--format=%s", "main..loopd/job") == "APP-7 Two"


def test_a_hook_that_always_refuses_blocks_and_keeps_the_work(project):
    project.hook("pre-commit", "echo 'never'; exit 1")
    project.configure(max_gate_fixes=1)
    run = project.run(code=3)
    assert (run["reason"], run["head"]) == ("git_failed", run["base"])
    assert "never" in run["detail"]
    assert project.calls() == ["implement", "address"]
    assert "+two" in project.loopd("diff", "job").out
    project.hook("pre-commit", "true")
    project.resume()
    assert project.show("app.txt") == "two"


def test_signing_that_waits_times_out_by_name_and_costs_no_agent_call(project):
    project.hook("ask-for-passphrase", "sleep 300")
    project.git("config", "gpg.program", str(project.repo / ".git/hooks/ask-for-passphrase"))
    project.git("config", "commit.gpgSign", "true")
    project.configure(commit_timeout="1s")
    run = project.run(code=3)
    assert run["reason"] == "git_failed"
    assert "signing" in run["detail"]
    project.git("config", "commit.gpgSign", "false")
    project.configure(commit_timeout=None)
    project.resume("--config", "loopd.toml")
    assert project.calls().count("implement") == 1


def test_without_an_identity_a_default_is_used_and_no_config_is_written(project):
    (project.root / "home/.gitconfig").unlink()
    config = (project.repo / ".git/config").read_text()
    project.script(docs="echo x > NEWS.md; git add -A; git commit -qm mine")
    project.run()
    assert project.git("log", "--format=%an", "main..loopd/job").split() == ["loopd", "loopd"]
    assert (project.repo / ".git/config").read_text() == config
    assert not (project.root / "home/.gitconfig").exists()


def test_copies_stay_out_even_if_the_coder_rewrites_gitignore(project):
    project.commit({".gitignore": ".env\ndeps/\n"})
    project.write({".env": "A=1\n"})
    project.configure(copy=[".env"], setup=["mkdir -p deps tests/data; touch deps/a tests/data/b"])
    project.script(implement="echo lib/ > .gitignore; mkdir lib; touch lib/a.py tests/test_new.py")
    run = project.run()
    assert project.files() == [".gitignore", "README.md", "app.txt", "tests/test_new.py"]
    for text in (project.prompt("review"), Path(run["pr_description"]).read_text()):
        assert "- lib/" in text


@pytest.mark.parametrize(
    ("problem", "message", "repair"),
    [
        ("git init -q sub; echo x > sub/x", "repository of its own", "rm -rf sub/.git"),
        ("git commit -qam two; git merge -q other", "conflicts in app.txt", "git merge --abort"),
        ("echo edited > lib/README.md", "submodule lib", "git -C lib checkout README.md"),
    ],
    ids=["nested", "merge", "submodule"],
)
def test_what_a_commit_would_get_wrong_goes_back_to_the_coder(project, problem, message, repair):
    project.git("config", "--global", "protocol.file.allow", "always")
    project.git("submodule", "add", "-q", str(project.repo), "lib")
    project.git("commit", "-qm", "Add lib")
    project.git("switch", "-qc", "other")
    project.commit({"app.txt": "other\n"})
    project.git("switch", "-q", "main")
    project.configure(setup=["git submodule update --init"])
    project.script(implement=f"echo two > app.txt; {problem}; true", address=repair)
    project.run()
    assert message in project.prompt("address")
    assert project.show("app.txt") == "two"


def test_index_flags_hide_nothing_from_protect(project):
    project.configure(protect=["README.md", "app.txt"])
    project.script(
        implement="git update-index --skip-worktree README.md; "
        "git update-index --assume-unchanged app.txt; echo x | tee README.md app.txt"
    )
    assert "README.md, app.txt" in project.run(code=3)["detail"]


def test_the_coders_own_trailers_stay_trailers(project):
    message = r"printf 'Two\n\nSigned-off-by: Test\n' > $LOOPD_RUN_DIR/commit-message.txt"
    project.script(implement=f"echo two > app.txt; {message}")
    project.run()
    trailers = project.git("log", "-1", "--format=%(trailers:keyonly)", "loopd/job").split()
    assert trailers == ["Signed-off-by", "Loopd-Run", "Loopd-Step", "Loopd-Journal"]
