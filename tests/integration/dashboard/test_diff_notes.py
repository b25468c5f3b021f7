"""What stands in and beside the diff of a run's page: ranges, findings, comments and evidence."""

import json
import os
import re
import sys

from playwright.sync_api import expect

from support import plans
from support.browser import HOSTILE, Client, dashboard
from support.integration import KEEP_BOTH, Landing
from support.project import answer, approve, wait_until
from support.run_page import RunPage

CODE = "".join(f"line {number}\n" for number in range(1, 41))


def verdict(blocking=(), nits=()):
    """Return a reviewer's script. Each finding is its file, its line, its text and any id."""

    def listed(findings):
        return [dict(zip(("file", "line", "issue", "id"), each, strict=False)) for each in findings]

    word = "CHANGES_REQUESTED" if blocking else "APPROVED"
    return answer(json.dumps({"verdict": word, "blocking": listed(blocking), "nits": listed(nits)}))


def visit(page, project):
    page.goto(dashboard(project).replace("/?", "/runs/job?"))


def narrow(page, label):
    with page.expect_navigation():
        page.locator("#ranges").get_by_role("link", name=label, exact=True).press("Enter")


def changed_lines(page):
    return page.locator("#diff .line:is(.added, .removed)").evaluate_all(
        "lines => lines.map(line => (line.matches('.added') ? '+' : '-')"
        " + line.querySelector('code').textContent.trim())"
    )


def place_of(page, id):
    """Return the file and the line of code at which a thread stands."""
    return page.locator(f"#note-{id}").evaluate(
        "note => [note.closest('.file')?.dataset.path ?? null,"
        " note.closest('.line')?.querySelector('code').textContent.trim() ?? null]"
    )


def evidence(page):
    return page.locator("[data-evidence]:has(> .spread > .badge)").evaluate_all(
        "items => Object.fromEntries(items.map("
        "item => [item.dataset.evidence, item.querySelector('.badge').textContent]))"
    )


def test_findings_follow_their_lines_and_none_vanishes(project, page):
    project.commit({"src/old.txt": CODE, "other.txt": "untouched\n"})
    project.configure(
        phases=["implement", "gate", "security", "review", "address"], max_rounds=2, stuck_rounds=0
    )
    kept, nit = "Line thirty is slow.", ("old.txt", 20, "A better name, perhaps.")
    first = [
        ("src/old.txt", 10, f"Ten is wrong. {HOSTILE}"),
        ("./src/old.txt:30", None, kept),
        ("other.txt", 1, "This needs the same."),
        (None, None, "There is no test."),
        ("../nowhere.py", 3, "Made up."),
        ("src/old.txt", 900, "Past the end."),
    ]
    project.script(
        implement="sed -i 's/line 10/ten <b>/' src/old.txt",
        review=[verdict(first, [nit]), verdict([("src/new.txt", 32, kept, "F3")], [nit])],
        security=[verdict([("src/old.txt", 35, "A hole.")]), approve()],
        address="git mv src/old.txt src/new.txt; sed -i 's/ten <b>/TEN/; 1i a\\nb' src/new.txt; "
        "printf 'F2: Fixed, in capitals.\nF3: I disagree, it is fast.\nF4: Not needed.' "
        '> "$LOOPD_RUN_DIR/response-round-1.md"',
    )
    project.run(code=3)
    visit(page, project)
    assert evidence(page) == {
        "gate": "green",
        "clean_check": "not run",
        "tests": "not tried",
        "review": "changes requested",
        "security": "approved",
        "findings": "1 open",
    }
    assert {id: place_of(page, id) for id in "F1 F2 F3 F4 F5 F6 F7".split()} == {
        "F2": ["src/new.txt", None],
        "F3": ["src/new.txt", "line 30"],
        "F4": [None, None],
        "F5": [None, None],
        "F6": [None, None],
        "F7": ["src/new.txt", None],
        "F1": ["src/new.txt", "line 35"],
    }
    for id, texts in {
        "F2": ["fixed", "outdated", "src/old.txt:10", "ten <b>", HOSTILE, "Fixed, in capitals."],
        "F3": ["open", kept, "I disagree, it is fast.", "Raised again"],
        "F4": ["rebutted", "other.txt:1", "untouched"],
        "F6": ["no such file", "no answer to this one"],
        "F7": ["no such line"],
        "F1": ["security, round 1"],
    }.items():
        for text in texts:
            expect(page.locator(f"#note-{id}")).to_contain_text(text)
    expect(page.locator("#diff, #findings").get_by_text(kept)).to_have_count(1)
    expect(page.get_by_text(nit[2])).to_have_count(1)
    assert place_of(page, "N1") == ["src/new.txt", "line 20"]

    narrow(page, "Round 1")
    assert changed_lines(page) == ["-line 10", "+ten <b>"]
    assert place_of(page, "F2") == ["src/old.txt", "ten <b>"]
    expect(page.locator("#evidence")).to_contain_text("an earlier commit")
    assert evidence(page)["security"] == "changes requested"
    narrow(page, "Round 2")
    assert changed_lines(page) == ["+a", "+b", "-ten <b>", "+TEN"]
    assert place_of(page, "F2") == ["src/new.txt", "ten <b>"]

    project.resume("--waive", "F3")
    narrow(page, "All changes")
    expect(page.locator("#note-F3")).to_contain_text(re.compile(r"waived by \w+"))
    assert evidence(page).items() >= {"review": "overruled", "overruled": "1"}.items()
    page.set_viewport_size({"width": 390, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_range_leaves_out_what_the_base_has_brought_in(project):
    project.commit({"code.txt": CODE})
    project.configure(squash=True, phases=["implement", "review", "address"], clean_check=False)
    project.script(
        implement="sed -i 's/line 20/twenty/' code.txt",
        address="sed -i 's/line 30/thirty/' code.txt",
        review=[verdict(nits=[("code.txt", 20, "Spell it out?")]), approve()],
    )
    first = project.run()
    project.commit({"code.txt": f"from main\n{CODE}", "main.txt": "main\n"})
    project.resume("--update", "--message", "Thirty too")
    objects = project.git("count-objects")
    page = RunPage(project)
    assert page.place_of("N1") == ["code.txt", "twenty"]
    page.narrow("Since you last asked for changes")
    assert page.changed_lines() == ["-line 30", "+thirty"]
    assert "its changes are left out" in page.text("diff")
    assert project.git("count-objects") == objects

    project.commit({"later.txt": "main again\n"})
    project.script(address="sed -i 's/line 5$/five/' code.txt")
    project.loopd("tell", "job", "And five")
    wait_until(lambda: project.calls().count("address") == 2 and not project.status()["owner"])
    run = project.resume("--onto", "main")
    page.reload()
    assert page.changed_lines() == ["-line 5", "+five"]
    project.commit({"hand.txt": "by hand\n"}, project.root / run["worktree"])
    project.resume()
    page.reload()
    assert page.changed_lines() == ["-line 5", "+five", "+by hand"]
    assert "changes that a person has made" in page.text("diff")
    whole = ["-line 5", "+five", "-line 20", "+twenty", "-line 30", "+thirty", "+by hand"]

    page.open(f"/runs/job?range={first['head']}")
    assert "has no such range" in page.text("diff")
    assert page.changed_lines() == whole
    for ref in project.git(
        "for-each-ref", "--format=%(refname)", "--contains", first["head"]
    ).split():
        project.git("update-ref", "-d", ref)
    project.git("gc", "-q", "--prune=now")
    page.narrow("Round 1")
    assert "no longer in the repository" in page.text("diff")
    assert page.changed_lines() == whole
    assert "code.txt:20" in page.text("note-N1")


def test_a_conflict_with_the_base_is_not_shown_as_the_coders_in_a_run_or_its_fork(project):
    project.configure(phases=["implement", "review", "address"], clean_check=False)
    project.script(address='echo Which? > "$LOOPD_RUN_DIR/question.md"')
    project.run()
    project.commit({"app.txt": "three\n", "main.txt": "from main\n"})
    project.resume("--update", code=3)
    page = RunPage(project)
    assert "+two" in page.changed_lines() and "+from main" not in page.changed_lines()

    project.script(address="echo five > app.txt")
    project.resume("--message", "Add them up")
    project.loopd("fork", "job", "--at", str(len(project.history())), "-n", "copy")
    for run in ("job", "copy"):
        page.open(f"/runs/{run}")
        assert page.find("range-asked") is None  # an answer asks for no change
        page.narrow("Round 1")
        assert page.changed_lines() == ["-one", "+two"]
        page.narrow("Round 2")
        assert [line for line in page.changed_lines() if line[0] == "+"] == ["+five"]
        assert "They conflict in app.txt" in page.text("diff")


def test_sent_comments_stand_at_their_lines_with_the_answers(project):
    latin = os.fsdecode(b"caf\xe9.txt") if sys.platform == "linux" else "cafe.txt"
    project.commit({"code.txt": CODE, latin: "a\nb\n", "hunter2-hunter2.txt": "a\nb\n"})
    project.configure(phases=["implement", "address"], clean_check=False)
    project.env["DEPLOY_TOKEN"] = "hunter2-hunter2"
    project.script(
        implement="sed -i 's/line 20/twenty/; s/^a$/c/' code.txt caf* hunter*",
        address="sed -i 's/twenty/20/; 1i top' code.txt; "
        'printf "C1: In digits now.\\nC2: They stay." > "$LOOPD_RUN_DIR/replies.md"',
    )
    project.run()
    comments = [
        ("code.txt:20", HOSTILE),
        ("code.txt:30-31", "And these?"),
        (".", "hunter2-hunter2"),
        (f"{latin}:2", f"{'Long. ' * 1000}The middle.{' Long.' * 1000}"),
        ("hunter2-hunter2.txt:1", "Why?"),
    ]
    project.resume(*(word for comment in comments for word in ("--comment", *comment)))
    page = RunPage(project)
    assert [page.place_of(id) for id in ("C1", "C2", "C3")] == [
        ["code.txt", None],
        ["code.txt", "line 31"],
        [None, None],
    ]
    for text in ("answered", "outdated", "twenty", HOSTILE, "In digits now."):
        assert text in page.text("note-C1")
    assert "lines 31 to 32" in page.text("note-C2")
    assert [page.place_of(id)[1] for id in ("C4", "C5")] == ["b", "c"]
    assert "The middle." in page.text("note-C4")
    assert "no answer" in page.text("note-C5")
    assert "hunter2" not in page.html
    assert (page.evidence()["gate"], page.evidence()["review"]) == ("none", "none")
    page.narrow("Since you last asked for changes")
    assert page.changed_lines() == ["+top", "-twenty", "+20"]
    assert page.place_of("C1") == ["code.txt", "twenty"]
    assert "hunter2" not in page.html

    project.repo.rename(project.root / "moved")
    page.reload()
    assert "They stay." in page.text("findings")


def test_each_scope_is_a_range_and_keeps_its_findings_and_evidence(project):
    project.configure(clean_check=False)
    plans.stage(project, plans.queue(None, None))
    project.script(
        plan_review=[plans.findings("The plan is vague."), approve()],
        review=[verdict([("scope-1.txt", 1, "Too short.")]), approve()],
        address="echo more >> scope-1.txt",
    )
    project.run("--plan")
    page = RunPage(project)
    assert page.text("to-F2") == ("F2 dropped after a change")
    assert page.place_of("F2") == ["scope-1.txt", "1"]
    assert "The plan is vague." in page.text("findings")
    for label, lines in {
        "Scope 2": ["+2"],
        "Scope 1, round 2": ["+more"],
        "Scope 1": ["+1", "+more"],
    }.items():
        page.narrow(label)
        assert page.changed_lines() == lines
        assert page.evidence().items() >= {"gate": "green", "review": "approved"}.items()


def test_an_integration_is_narrowed_to_what_loopd_did_not_merge_alone(night):
    landing = Landing(night)
    landing.task("a", "echo a > app.txt")
    landing.task("b", "echo b > app.txt; echo b > b.txt")
    landing.work()
    night.project.script(address=KEEP_BOTH)
    landing.integrate("a", "b")
    page = RunPage(night.project, "all")
    assert "gate" not in page.evidence() and page.evidence()["clean_check"] == "green"
    page.narrow("The conflicts with loopd/b, in app.txt")
    assert [line[:3] for line in page.changed_lines()] == ["-<<", "-==", "->>"]


def test_the_evidence_names_what_is_doubtful_and_each_output_can_be_read(project, page):
    project.commit({"tests/test_old.sh": "true\n"})
    project.configure(prove_tests=True)
    project.script(
        implement="echo two > app.txt; rm tests/test_old.sh; echo 'grep two app.txt' > tests/a.sh",
        gate=[
            "echo by chance; exit 1",
            'for t in tests/*; do sh $t || { echo "$t fails"; exit 1; }; done; echo "ok in $PWD"',
        ],
    )
    project.run()
    visit(page, project)
    assert evidence(page) == {
        "gate": "green, but flaky",
        "clean_check": "green",
        "tests": "proven",
        "review": "approved",
        "flaky": "1",
        "weakened": "1",
    }
    outputs = {"flaky": "by chance", "tests": "tests/a.sh fails", "clean_check": "/checkout"}
    for key, text in outputs.items():
        page.locator(f"[data-evidence={key}] a").press("Enter")
        expect(page.locator("#gates pre:target")).to_contain_text(text)
        expect(page.locator("#gates pre:target")).to_be_visible()

    project.script(address='echo three > app.txt; echo Which? > "$LOOPD_RUN_DIR/question.md"')
    project.resume("--message", "Three", code=3)
    page.reload()
    expect(page.locator("#evidence")).to_contain_text("unfinished work")
    assert {evidence(page)[key] for key in ("gate", "tests", "review")} == {"out of date"}


def test_the_evidence_says_that_the_base_was_red_and_what_was_repaired(project):
    project.configure(phases=["implement", "gate", "address"], clean_check=False)
    project.script(
        gate="cat needed.txt",
        address='touch needed.txt; echo "Added <needed>" > "$LOOPD_RUN_DIR/repairs.md"',
    )
    project.run()
    page = Client(project).request("/runs/job").text
    item = page.partition('data-evidence="base"')[2].partition("</li>")[0]
    for text in ("already red on the base", "Added &lt;needed&gt;", "#gate-text-"):
        assert text in item
