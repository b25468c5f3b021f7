"""`done` is true on a fresh checkout: the clean check, repeated setup, and flaky gates."""

from pathlib import Path

import pytest

from support.project import WAIT_FOR_RELEASE, approve, reject

IN_WORKSPACE = '[ "$PWD" = "$LOOPD_HOME/worktrees/$LOOPD_RUN_ID" ]'
INSTALL = "mkdir -p deps; for name in $(cat requirements.txt); do touch deps/$name; done"


def results(project, phase):
    completed = (entry for entry in project.history() if entry["event"] == "phase_completed")
    return [entry["data"]["result"] for entry in completed if entry["from"] == phase]


def with_dependencies(project):
    project.commit({"requirements.txt": "old\n", ".gitignore": "deps/\n"})
    project.configure(setup=[INSTALL])


def test_a_package_installed_by_hand_is_found_and_goes_to_the_coder(project):
    with_dependencies(project)
    project.script(
        implement="touch deps/colours; echo two > app.txt",
        gate="test -f deps/colours || { echo 'no module colours'; exit 1; }",
        address="echo colours >> requirements.txt",
    )
    run = project.run()
    prompt = project.prompt("address")
    assert "The workspace passes, and a fresh checkout of the same commit does not" in prompt
    assert "no module colours" in prompt and "- deps/colours" in prompt
    assert project.calls().count("review") == 2
    assert [result["passed"] for result in results(project, "clean_check")] == [False, True]
    assert results(project, "clean_check")[-1]["tree"] == project.git(
        "rev-parse", "loopd/job^{tree}"
    )
    assert "also passed in a fresh checkout" in Path(run["pr_description"]).read_text()
    assert not list(project.home.glob("runs/*/checkout"))


@pytest.mark.parametrize(
    ("implement", "gate", "named"),
    [
        ("echo data.txt > .gitignore; touch data.txt", "test -f data.txt", "data.txt"),
        ("mkdir empty", "test -d empty", "empty/"),
        ("echo MODE=new >> .env", "grep -q new .env", ".env"),
    ],
    ids=["ignored", "empty folder", "edited copy"],
)
def test_what_only_the_workspace_has_blocks_the_run_by_name(project, implement, gate, named):
    project.write({".env": "MODE=old\n"})
    project.configure(copy=[".env"], max_gate_fixes=1)
    project.script(implement=f"{implement}; echo two > app.txt", gate=gate)
    run = project.run(code=3)
    assert (run["reason"], project.calls().count("address")) == ("gate_failed", 1)
    assert (
        f"in a fresh checkout. The workspace passes.\nOnly the workspace has {named}"
        in run["detail"]
    )
    assert project.resume("--from", "git", code=3)["reason"] == "gate_failed"


def test_the_clean_check_can_be_switched_off(project):
    project.configure(clean_check=False)
    project.script(gate=IN_WORKSPACE)
    project.run()
    assert project.calls() == ["implement", "gate", "review"]


def test_setup_alone_is_checked_in_a_run_without_a_gate(project):
    project.commit({".gitignore": "local.txt\n"})
    project.configure(gate=[], setup=["grep -q one app.txt || test -f local.txt"], max_gate_fixes=0)
    project.script(implement="echo two > app.txt; touch local.txt")
    assert "Only the workspace has local.txt" in project.run(code=3)["detail"]


def test_a_green_result_is_reused_until_the_commands_or_a_copied_file_change(project):
    project.write({".env": "A=1\n"})
    project.configure(copy=[".env"])
    project.run()

    def gate_calls_of(*args):
        before = project.calls().count("gate")
        project.resume(*args)
        return project.calls().count("gate") - before

    assert gate_calls_of("--from", "git") == 0
    assert results(project, "clean_check")[-1]["reused"]
    project.write({".env": "A=2\n"})
    assert gate_calls_of("--from", "git") == 1
    project.configure(setup=["true"])
    assert gate_calls_of("--from", "git", "--config", "loopd.toml") == 1


def test_a_copied_file_that_keeps_changing_is_checked_once(project):
    project.write({"dev.db": "0\n"})
    project.configure(copy=["dev.db"])
    project.script(gate='echo $n > "$LOOPD_REPO/dev.db"')
    project.run()
    assert project.calls().count("gate") == 2


def test_a_copied_folder_does_not_bring_back_what_the_coder_has_deleted(project):
    project.commit({"conf/old.ini": "old\n"})
    project.write({"conf/local.ini": "mine\n"})
    project.configure(copy=["conf"])
    project.script(
        implement="git rm -q conf/old.ini", gate="ls conf/local.ini && ! ls conf/old.ini"
    )
    project.run()
    assert "address" not in project.calls()


def test_a_copy_never_replaces_a_committed_file(project):
    project.configure(copy=["*.txt"])
    project.script(gate="grep -q two app.txt")
    project.run()
    assert "address" not in project.calls()


def test_a_custom_phase_may_have_the_clean_checks_name(project):
    project.configure(phases=["implement", "clean_check"], phase={"clean_check": {"kind": "gate"}})
    project.run()
    assert project.calls() == ["implement", "clean_check", "clean_check"]


@pytest.mark.parametrize(
    ("implement", "cause"),
    [
        ("echo new >> requirements.txt", "requirements.txt changed"),
        ("git clean -qfdx; echo two > app.txt", "deps/ is gone"),
    ],
)
def test_setup_runs_again_when_it_is_outdated(project, implement, cause):
    with_dependencies(project)
    project.script(
        implement=implement, gate="for n in $(cat requirements.txt); do ls deps/$n; done"
    )
    output = project.loopd("run", "-t", "x", "-n", "job", "-y").out
    assert f"setup runs again, since {cause}" in output
    assert project.calls() == ["implement", "gate", "review", "gate"]


def test_a_script_that_setup_names_counts_as_a_manifest(project):
    project.commit({"tools/install.sh": "touch old\n"})
    project.configure(setup=["sh ./tools/install.sh"])
    project.script(implement="echo 'touch new' > tools/install.sh", gate="test -f new")
    project.run()
    assert "address" not in project.calls() and "new" not in project.files()


def test_copied_files_come_back_after_git_clean(project):
    project.write({".env": "A=1\n"})
    project.configure(copy=[".env"])
    project.script(implement="git clean -qfdx; echo two > app.txt", gate="test -f .env")
    project.run()
    assert "address" not in project.calls()


@pytest.mark.parametrize("repaired", [True, False])
def test_a_manifest_that_breaks_setup_goes_to_the_coder(project, repaired):
    project.commit({"requirements.txt": "old\n"})
    project.configure(setup=["! grep typo requirements.txt"], max_gate_fixes=2)
    project.script(
        implement="echo typo >> requirements.txt",
        address="echo new > requirements.txt" if repaired else "true",
    )
    run = project.run(code=0 if repaired else 3)
    assert "That is a setup command" in project.prompt("address")
    assert (run["reason"], project.calls().count("address")) == (
        (None, 1) if repaired else ("setup_failed", 2)
    )


def test_no_two_live_runs_share_the_port_that_setup_wrote_down(project):
    project.configure(setup=["echo $((4000 + LOOPD_SLOT)) > port"])
    report = 'cat port >> "$CONTROL/ports"; echo two > app.txt'
    project.script(implement=["true", f"{report}; {WAIT_FOR_RELEASE}", report])
    project.run(code=3)
    other = project.wait_for_step(project.fork("run", "-t", "x", "-n", "other", "-y"))
    project.resume()
    project.release()
    assert other.wait() == 0
    assert (project.control / "ports").read_text().split() == ["4000", "4001"]


@pytest.mark.parametrize("red_call", [1, 2], ids=["gate", "clean check"])
def test_a_flaky_check_pays_no_coder_and_is_reported(project, red_call):
    project.script(gate=[*["true"] * (red_call - 1), "echo 'port in use'; exit 1", "true"])
    run = project.run()
    assert "address" not in project.calls()
    texts = [Path(run["pr_description"]).read_text(), project.loopd("report").out]
    if red_call == 1:
        texts.append(project.prompt("review"))
    for text in texts:
        assert "flaky" in text and "port in use" in text


def test_a_gate_that_times_out_is_not_run_again_and_gets_advice(project):
    project.configure(timeout="1s", max_gate_fixes=0)
    project.script(gate="grep -q one app.txt || sleep 60")
    assert "CI=true" in project.run(code=3)["detail"]
    assert "check_failed_once" not in project.events()


@pytest.mark.parametrize("ending", ["true", "exit 1"])
def test_what_a_gate_fixes_is_committed_and_checked_again(project, ending):
    project.script(gate=f"touch cache; grep -q TWO app.txt || {{ echo TWO > app.txt; {ending}; }}")
    project.run()
    assert (project.show("app.txt"), project.files()) == ("TWO", ["README.md", "app.txt"])
    assert project.calls() == ["implement", "gate", "gate", "review", "gate"]


def test_a_gate_that_rewrites_each_time_is_set_aside_and_reported(project):
    project.script(
        gate="echo $n > README.md; git commit -qam gate; echo junk > cache.bin",
        docs="echo new > NEWS.md",
    )
    run = project.run()
    assert project.files() == ["NEWS.md", "README.md", "app.txt"]
    assert project.show("README.md") == "1"
    assert project.calls().count("review") == 1
    assert "It rewrote README.md" in Path(run["pr_description"]).read_text()


def test_two_gates_that_undo_each_other_come_to_an_end(project):
    project.configure(phases=["implement", "lint", "gate"], phase={"lint": {"kind": "gate"}})
    project.script(lint="echo spaces > app.txt", gate="echo tabs > app.txt")
    project.run()
    assert project.events().count("gate_changed_files") == 2


@pytest.mark.parametrize("obstacle", ["protect", "hook", "secret"])
def test_a_gates_change_that_cannot_be_committed_is_set_aside(project, obstacle):
    project.env["APP_TOKEN"] = "s3cret-value-1"
    if obstacle == "protect":
        project.configure(protect=["README.md"])
    elif obstacle == "hook":
        project.hook("pre-commit", "! grep -q gate README.md")
    project.script(gate=f"echo gate {'$APP_TOKEN' if obstacle == 'secret' else ''} > README.md")
    run = project.run()
    assert project.show("README.md") == "# App"
    assert "It rewrote README.md" in Path(run["pr_description"]).read_text()


def test_what_the_gate_builds_is_left_out_and_other_binaries_are_named(project):
    rule = "all: app.bin\napp.bin: app.txt\n\tprintf '\\0' | cat - app.txt > app.bin\n"
    project.commit({"Makefile": rule})
    project.script(
        implement=r"echo two > app.txt; make -s; printf '\0logo' > logo.png",
        gate="make -s; test -f logo.png; date > report.txt",
        review=[reject(), approve()],
        address="echo three > app.txt; make -s; date > report.txt",
    )
    output = project.loopd("run", "-t", "x", "-n", "job", "-y").out
    ever_added = project.git("log", "--format=", "--name-only", "main..loopd/job").split()
    assert sorted(set(ever_added)) == ["app.txt", "logo.png"]
    assert "left out of the commits: app.bin" in output and "new binary files: logo.png" in output
    description = Path(project.status()["pr_description"]).read_text()
    for text in (project.prompt("review"), description):
        assert "- logo.png" in text.partition("New binary files")[2]
    assert "- app.bin\n- report.txt" in description.partition("that the gate makes")[2]
    assert project.loopd("report", "--json").json["done"][0]["binaries"] == ["logo.png"]


@pytest.mark.parametrize(
    "gate", ["touch -c logo.png", "test -f logo.png && touch logo.png", "echo row >> logo.png"]
)
def test_a_binary_file_that_the_gate_only_edits_stays(project, gate):
    project.script(implement=r"printf '\0logo' > logo.png", gate=gate)
    project.run()
    assert project.show("logo.png") == "\0logo"
    assert "address" not in project.calls()
