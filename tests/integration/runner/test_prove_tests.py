"""`prove_tests`: the gate on the base plus only the change's test files."""

import os
from itertools import pairwise
from pathlib import Path

import pytest

from loopd.config.pipelines import pipeline_of
from loopd.config.schema import Config, matching
from support import plans
from support.browser import Client
from support.project import WAIT_FOR_RELEASE, approve, reject

NOT_SHOWN = "do not show the change"
RUN_TESTS = 'for test in tests/*.sh; do sh "$test" || { echo "$test fails"; exit 1; }; done'
NEEDS_TWO = "echo two > app.txt; echo 'grep -q two app.txt' > tests/two.sh"


def in_fresh_checkout(script):
    return f"case $PWD in */checkout*) {script};; esac"


@pytest.fixture
def project(project):
    """A project whose gate runs `tests/*.sh`, and notes which of them each fresh checkout has."""
    project.commit({"tests/old.sh": "true\n"})
    project.configure(prove_tests=True, clean_check=False)
    note = in_fresh_checkout('echo $(cat app.txt; ls tests) >> "$CONTROL/checkouts"')
    project.script(implement=NEEDS_TWO, gate=f"{note}; {RUN_TESTS}")
    return project


def checkouts(project):
    path = project.control / "checkouts"
    return path.read_text().splitlines() if path.exists() else []


def description(run):
    return Path(run["pr_description"]).read_text()


def test_the_result_follows_the_tests_through_rounds_and_docs_and_nothing_is_run_twice(project):
    project.script(
        implement="echo two > app.txt; echo true > tests/two.sh",
        review=[reject("Weak."), reject("Untidy."), approve()],
        address=[NEEDS_TWO, "echo tidy > other.txt"],
        docs="echo Two. > README.md",
    )
    run = project.run()
    assert run["tests_proven"] is True
    assert checkouts(project) == ["one old.sh two.sh", "one old.sh two.sh", "one old.sh"]
    assert NOT_SHOWN in project.prompt("review") and "`tests/two.sh`" in project.prompt("review")
    for later in (project.prompt("review", 2), project.prompt("review", 3)):
        assert NOT_SHOWN not in later and "tests/two.sh fails" in later
    assert "green on the base, and red on the base plus" in description(run)
    assert "proven: they turn the gate red" in project.loopd("status", "job").out
    assert "prove_tests on the base commit plus the test" in project.loopd("logs", "job").out
    assert not project.has_object_with("loopd@localhost")
    assert not (project.home / "runs" / run["id"] / "checkout").exists()

    # A change that keeps its approval is still tried, so that the result is for the final tree.
    project.configure(docs_paths=["tests/"])
    project.script(docs="echo true > tests/two.sh")
    run = project.resume("--from", "docs", "--config", "loopd.toml")
    assert (run["tests_proven"], project.calls().count("review")) == (False, 3)
    assert project.loopd("status", "--json").json[0]["tests_proven"] is False
    assert NOT_SHOWN in description(run)
    assert NOT_SHOWN in project.loopd("status", "job").out
    assert NOT_SHOWN in project.loopd("report").out
    client = Client(project)
    assert all(NOT_SHOWN in client.request(page).text for page in ("/", "/runs/job"))
    project.loopd("verify", "job")


def test_only_the_tests_are_committed_on_the_base_with_their_deletions_modes_and_names(project):
    project.commit({"tests/gone.sh": "true\n", "tests/data": "a file\n", "sub/keep": ""})
    project.hook("reference-transaction", in_fresh_checkout("exit 1"))
    project.configure(workdir="sub")
    look = r"git status --porcelain; git ls-files --stage -z | tr '\0' '\n'"
    project.script(
        implement="echo two > app.txt; echo new > code.txt; rm tests/gone.sh tests/data; "
        "mv tests/old.sh tests/moved.sh; chmod +x tests/moved.sh; mkdir tests/data; "
        "touch \"tests/data/$(printf 'a b*\\377')\"",
        gate=in_fresh_checkout(
            f'test -f keep && cd .. && {{ cat app.txt; {look}; }} > "$CONTROL/seen"'
        ),
    )
    assert project.run()["tests_proven"] is False
    app, *entries = os.fsdecode((project.control / "seen").read_bytes()).splitlines()
    modes = {line.split("\t")[1]: line[:6] for line in entries}
    assert (app, "code.txt" in modes) == ("one", False)
    assert {path: mode for path, mode in modes.items() if path.startswith("tests/")} == {
        "tests/moved.sh": "100755",
        os.fsdecode(b"tests/data/a b*\xff"): "100644",
    }


def test_nothing_is_run_without_a_test_or_with_only_tests(project):
    project.commit({"tests/gone.sh": "true\n"})
    project.script(
        implement="echo true > tests/new.sh",
        review=[reject(), approve()],
        address="rm tests/new.sh tests/gone.sh; echo two > app.txt",
    )
    assert project.run()["tests_proven"] is None
    assert "has only test files" in project.prompt("review")
    assert "no file in `test_paths`" in project.prompt("review", 2)
    assert checkouts(project) == []


def test_a_base_that_is_red_in_any_gate_proves_nothing_and_is_tried_once(project):
    lint = {"kind": "gate", "commands": ["grep -q two app.txt"]}
    project.configure(
        phases=["implement", "gate", "lint", "review", "address"], phase={"lint": lint}
    )
    project.script(review=[reject(), approve()], address="echo true > tests/more.sh")
    run = project.run()
    assert run["tests_proven"] is None
    assert checkouts(project) == ["one old.sh two.sh", "one old.sh"]
    assert "the gate is red on the base anyway" in description(run)
    assert "`grep -q two app.txt` failed" in " ".join(project.loopd("report").text.split())


def test_the_bases_check_after_a_red_gate_is_not_repeated(project):
    project.script(implement=f"{NEEDS_TWO}; echo three > app.txt", address=NEEDS_TWO)
    assert project.run()["tests_proven"] is True
    assert checkouts(project) == ["one old.sh", "one old.sh two.sh"]


def test_what_goes_wrong_proves_nothing_and_does_not_stop_the_run(project):
    def why_unproven(script, **config):
        project.configure(prove_tests=True, **config)
        project.script(gate=in_fresh_checkout(script))
        run = project.resume("--from", "git", "--config", "loopd.toml")
        project.configure(**dict.fromkeys(config))
        assert (run["status"], run["tests_proven"]) == ("done", None)
        return description(run).partition("could not finish its check")[2].partition("\n")[0]

    project.configure(prove_tests=False)
    project.run()
    assert "timed out" in why_unproven("sleep 600", timeout="200ms")
    fill = "head -c 9000000 /dev/zero > big; sleep 600"
    assert "`limits.disk`" in why_unproven(fill, limits={"disk": "5MB"})
    assert "keeps being interrupted" in why_unproven("kill -9 $PPID")
    assert "`grep -q two app.txt` failed" in why_unproven(":", setup=["grep -q two app.txt"])


def test_a_checkout_that_fails_is_tried_again_with_a_new_config_and_so_is_a_moved_base(project):
    project.commit({".gitattributes": "tests/two.sh filter=broken\n"})
    for key, value in {"clean": "cat", "smudge": "false", "required": "true"}.items():
        project.git("config", f"filter.broken.{key}", value)
    project.configure(phases=["implement", "gate"])
    run = project.run()
    assert run["tests_proven"] is None and "`git read-tree` failed" in description(run)
    project.git("config", "filter.broken.smudge", "cat")
    assert project.resume("--from", "git", "--config", "loopd.toml")["tests_proven"] is True
    project.commit({"app.txt": "two\n"})
    assert project.resume("--update")["tests_proven"] is False


def test_each_scope_is_tried_on_its_own_start_and_the_whole_plan_on_the_base(project):
    plans.stage(project, plans.queue("test -f tests/two.sh", "test -f code.txt"))
    project.script(implement=[NEEDS_TWO, "touch code.txt; echo true > tests/weak.sh"])
    assert project.run("--plan")["tests_proven"] is True
    reviews = [project.prompt("review", number) for number in (1, 2, 3)]
    assert [NOT_SHOWN in prompt for prompt in reviews] == [False, True, False]
    assert checkouts(project)[2:] == ["two old.sh two.sh weak.sh", "one old.sh two.sh weak.sh"]


def test_a_pause_ends_the_step_and_a_new_config_can_turn_it_off(project):
    project.script(gate=in_fresh_checkout(WAIT_FOR_RELEASE))
    process = project.run_until_waiting()
    paused = project.loopd("pause", "job", "--now", "--json", code=None).json
    process.wait()
    assert (paused["phase"], paused["tests_proven"]) == ("prove_tests", None)
    project.configure(prove_tests=False)
    run = project.resume("--config", "loopd.toml")
    assert run["tests_proven"] is None and "tests show" not in description(run)


@pytest.mark.parametrize(
    ("phases", "product", "following"),
    [
        ("implement gate review security", "branch", "review"),
        ("implement review gate security", "branch", "security"),
        ("implement review gate docs", "branch", "clean_check"),
        ("plan implement review", "branch", None),
        ("implement gate review", "integration", None),
        ("implement gate review", "review", None),
    ],
)
def test_it_comes_before_the_first_review_that_follows_a_gate(phases, product, following):
    config = Config(phases=phases.split(), gate=["true"], prove_tests=True)
    names = [phase.name for phase in pipeline_of(config, product).working_phases]
    assert dict(pairwise(names)).get("prove_tests") == following


def test_the_default_paths_tell_tests_from_code():
    tests = (
        "tests/a.json pkg/test_a.py conftest.py src/a.test.tsx src/a.spec.ts a/__tests__/b.js "
        "a/__snapshots__/b.snap a_test.go a/testdata/b.txt src/a/tests.rs spec/a_spec.rb "
        "src/test/java/A.java App.Tests/A.cs Tests/A/B.swift test.js"
    ).split()
    code = "src/contest.py latest/a.go openapi.spec.yaml a.spec src/lib.rs testing.py a.md".split()
    assert matching(Config().test_paths, [*tests, *code]) == tests
