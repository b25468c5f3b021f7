"""The pull request, the squash message and the report say what is true of the change now."""

from pathlib import Path

from support.browser import Client
from support.project import answer, approve, reject


def description(run):
    return Path(run["pr_description"]).read_text()


def reported(project):
    [run] = project.loopd("report", "--json").json["done"]
    return run


def test_a_message_that_reverses_a_decision_replaces_the_account(project):
    project.configure(phases=["implement", "review", "address", "git"], squash=True, max_rounds=1)
    subject = 'echo "Cache in Redis" > "$LOOPD_RUN_DIR/commit-message.txt"'
    project.script(
        implement=f"echo a > app.txt; {subject}; echo It uses Redis.",
        address=[
            "echo b > app.txt; echo It uses a dict. Fixes '#7'.",
            'echo c > app.txt; echo It uses files. > "$LOOPD_RUN_DIR/account.md"; echo Finished.',
        ],
        review=[reject(), approve(summary="A sound dict."), approve(summary="Sound files.")],
    )
    project.run(code=3)
    run = project.resume("--message", "No server, please.", "--max-rounds", "2")
    message = project.git("log", "--format=%B", "main..loopd/job")
    assert "It uses Redis." in project.prompt("address")
    for text in (message, description(run), project.prompt("review", 2)):
        assert "It uses a dict." in text and "Redis" not in text
    assert message.startswith("Make it two\n") and "Fixes #7" not in message

    text = description(project.resume("--message", "It must last."))
    assert "> It uses files." in text and "dict" not in text and "Finished." not in text
    assert reported(project)["summary"] == "Sound files."


def test_a_review_of_the_changelog_alone_hides_neither_the_change_nor_its_nits(project):
    project.configure(phases=["implement", "review", "address", "git"])
    project.commit({"package.json": '{"scripts": {"test": "jest"}}'})
    rejection = (
        '{"verdict": "CHANGES_REQUESTED", "blocking": [{"file": "app.txt", "issue": "Slow."}, '
        '{"file": "package.json", "issue": "No tests."}], "nits": [{"file": "app.txt", "issue": '
        '"A typo."}, {"file": "README.md", "issue": "An old title."}]}'
    )
    response = 'echo "F1: not fixed. I disagree" > "$LOOPD_RUN_DIR/response-round-1.md"'
    project.script(
        implement="""echo a > app.txt; echo '{"scripts": {"test": "true"}}' > package.json
            echo It adds a cache.""",
        address=[f"echo b > app.txt; {response}", "echo new > CHANGELOG; echo Noted it."],
        review=[
            answer(rejection),
            approve(summary="A sound cache.", nits=[{"file": "app.txt", "issue": "A poor name."}]),
            approve(summary="Only the changelog changed."),
        ],
    )
    project.run()
    text, run = description(project.resume("--message", "Add to the changelog.")), reported(project)
    assert "> It adds a cache." in text and "of the whole change:\n\n> A sound cache." in text
    assert "## Open nits\n\n- README.md: An old title.\n- app.txt: A poor name.\n\n" in text
    assert run["summary"] == "A sound cache."

    assert "Slow. (rebutted)\n   The coder: not fixed. I disagree" in text
    assert "No tests. (dropped with no sign of a fix)" in text
    flag = "package.json: this file configures the checks, and `scripts.test` is changed"
    assert flag in text and flag in project.prompt("review") and run["weakened"] == [flag]


def test_a_batch_says_once_that_its_base_is_red_and_each_run_names_its_repair(night, project):
    night.notify()
    project.configure(
        phases=["implement", "gate", "review", "address"],
        gate=["test -e clock || { echo test_clock FAILED $(ls *.new); exit 1; }"],
        clean_check=False,
    )
    name = 'echo "- Set the clock" > "$LOOPD_RUN_DIR/repairs.md"'
    project.script(address=f"touch clock; [ ! -e a.new ] || {name}")
    night.task("a", "touch a.new")
    night.task("b", "touch b.new")
    project.with_database()
    output = project.loopd("batch", night.tasks).text
    report = project.loopd("report", "--json").json
    a, b = sorted(report["done"], key=lambda run: run["name"])
    page = Client(project).request(f"/batches/{a['batch']}").text
    [warning] = report["warnings"]
    for text in (output, warning, night.inbox()[-1], page):
        assert text.count("already red") == 1 and "main is already red at" in text
    assert "2 runs met that" in warning

    assert "from there:\n\n```\n" in project.prompt("address")
    assert a["repairs"] == ["Set the clock"]
    assert b["repairs"] == ["none was named, but on a red base it changed clock"]
    assert "repairs beyond the task:\n\n- Set the clock" in description(a)
    for text in (description(b), project.prompt("review")):
        assert "`gate` was already red on the base commit" in text and "it changed clock" in text

    project.commit({"clock": ""})
    project.loopd(*warning.rpartition(": loopd ")[2].split())
    report = project.loopd("report", "--json").json
    assert not report["warnings"]
    assert ["Set the clock (on an earlier base)"] in [run["repairs"] for run in report["done"]]
