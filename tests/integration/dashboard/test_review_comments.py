"""Comments in the dashboard: from a draft, through the coder's prompt, to its answer."""

import json
import re
from urllib.parse import urlsplit

from playwright.sync_api import expect

from support.browser import HOSTILE, Client, dashboard
from support.html_forms import press
from support.project import WAIT_FOR_RELEASE, wait_until

NUMBERED = "".join(f"line {number}\n" for number in range(1, 61))
CHANGE = "sed -i 's/^line 5$/five/; /^line 7$/d' app.txt; seq 1500 > 'long <b>.txt'"
ANSWERS = 'printf "C1: It is.\\nC2: Spelled out.\\nC3: It was stale." > "$LOOPD_RUN_DIR/replies.md"'


def done_run(project):
    project.commit({"app.txt": NUMBERED})
    project.configure(phases=["implement"], clean_check=False)
    project.script(implement=CHANGE)
    return project.run()


def line(page, number, side="new", path="app.txt"):
    return page.locator(f'.file[data-path^="{path}"] .line[data-side={side}][data-line="{number}"]')


def test_drafts_outlast_reloads_restarts_and_commits_and_reach_the_coder_once(project, page):
    run = done_run(project)
    link = urlsplit(dashboard(project))
    address = f"http://{link.netloc}/runs/{run['id']}"
    page.goto(f"{address}?{link.query}")
    expect(page.locator("#request")).to_contain_text("loopd serve")

    # With the mouse: a range that is dragged, and a removed line side by side.
    line(page, 3).locator(".number").drag_to(line(page, 5).locator(".number"))
    page.keyboard.type("Use words")
    page.get_by_role("button", name="Done").click()
    line(page, 5).get_by_role("button", name="Edit").click()
    page.keyboard.insert_text(f" {HOSTILE}")
    page.keyboard.press("Control+Enter")
    expect(line(page, 5).locator(".draft-body")).to_have_text(f"Use words {HOSTILE}")
    expect(page.locator(".line.drafted")).to_have_count(3)
    page.get_by_role("button", name="Side by side").click()
    line(page, 7, "old").locator(".number").click()
    page.keyboard.type("Why is it gone?")
    line(page, 7, "old").get_by_role("button", name="Delete").click()
    expect(page.locator("#draft-count")).to_have_text("1 draft")
    page.get_by_role("button", name="Undo delete").click()

    # With the keyboard, in a file that loads when it is opened. The draft is left half typed.
    page.locator('.file[data-path^="long"] > summary').press("Enter")
    expect(page.locator(".number[tabindex='0']")).to_have_count(2)
    page.locator('.file[data-path^="long"] > summary :is(button, input)').last.focus()
    for key in ("Tab", "ArrowDown", "Shift+ArrowDown", "Enter"):
        page.keyboard.press(key)
    page.keyboard.type("Too lo")
    page.reload()
    half_typed = line(page, 3, path="long").get_by_role("textbox")
    expect(half_typed).to_have_value("Too lo")

    other = page.context.new_page()
    other.goto(address)
    other.get_by_label("Comment on the whole change").fill("Is it tested?")
    expect(page.get_by_label("Comment on the whole change")).to_have_value("Is it tested?")
    other.goto("about:blank")

    # The run gets a new commit under the user's hands, and the lines move.
    half_typed.click()
    project.script(address="sed -i '1i new' app.txt long*; sed -i 's/five/5/' app.txt")
    project.resume("--message", "Add a first line")
    expect(line(page, 4, path="long").locator(".draft")).to_contain_text("as of commit")
    page.keyboard.type("ng")
    expect(page.locator("#draft-list")).to_contain_text("Too long")
    expect(page.locator(".body > .draft .draft-code")).to_have_text("five")

    page.goto("about:blank")
    project.daemons[-1].kill()
    project.daemons[-1].wait()
    again = project.fork("ui", "--port", str(link.port))
    project.daemons.append(again)
    token = wait_until(lambda: re.search(r"token=\S+", again.log.read_text()))[0]
    other.goto(f"{address}?{token}")
    page.goto(address)
    expect(page.locator("#draft-count")).to_have_text("4 drafts")
    page.get_by_role("button", name="Send the request").dblclick()
    expect(page.locator("#outcome")).to_contain_text("4 comments")
    for tab in (page, other):
        expect(tab.locator("#draft-count")).to_have_text("")
        expect(tab.locator(".draft")).to_have_count(0)
        expect(tab.get_by_label("Comment on the whole change")).to_have_value("")
    assert project.events().count("changes_requested") == 1

    project.script(address=ANSWERS)
    assert project.resume()["status"] == "done"
    _, whole, ranged, removed, loaded = project.prompt("address", 2).split("### C")
    assert "as a whole:\n\n```\nIs it tested?" in whole
    assert f"in commit {run['head'][:10]}" in ranged
    assert "  2 | line 2\n> 3 | line 3\n> 4 | line 4\n> 5 | five\n" in ranged
    assert all(text in ranged for text in ("on app.txt:3-5", f"Use words {HOSTILE}"))
    assert all(
        text in removed
        for text in ("old side", run["head"][:10], ">  7 | line 7", "Why is it gone?")
    )
    assert all(text in loaded for text in ("on long <b>.txt:2-3", "> 3 | 3", "Too long"))
    expect(line(page, 7, "old").locator("#note-C3")).to_contain_text("It was stale.")


def test_a_phone_comments_by_touch_and_keeps_its_drafts_while_the_run_works(project, browser):
    run = done_run(project)
    project.script(address=WAIT_FOR_RELEASE)
    process = project.wait_for_step(project.fork("resume", "job", "--message", "More"))
    with browser.new_context(viewport={"width": 390, "height": 800}, has_touch=True) as phone:
        page = phone.new_page()
        page.goto(dashboard(project).replace("/?", f"/runs/{run['id']}?"))
        line(page, 4).locator(".number").tap()
        page.keyboard.type("These two")
        line(page, 4).get_by_label("from line").fill("3")
        page.get_by_role("button", name="Comment on this file").last.tap()
        page.keyboard.type("Drop it")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        expect(page.locator("#request-note")).to_contain_text("The run is at work")
        expect(page.locator("#send-comments")).to_be_disabled()

        project.release()
        process.wait()
        expect(page.get_by_role("heading", level=1)).to_contain_text("done")
        page.locator("#send-comments").tap()
        expect(page.locator("#outcome")).to_contain_text("2 comments")
    sent = project.history()[-1]["data"]["feedback"]["comments"]
    assert [(each["path"], each["start_line"], each["line"]) for each in sent] == [
        ("app.txt", 3, 4),
        ("long <b>.txt", None, None),
    ]


def test_a_narrowed_range_takes_comments_though_git_has_not_stored_its_old_side(project, page):
    run = done_run(project)
    project.commit({"app.txt": f"from main\n{NUMBERED}"})
    project.script(address="sed -i 's/line 30/thirty/' app.txt")
    project.resume("--update", "--message", "Thirty too")
    page.goto(dashboard(project).replace("/?", f"/runs/{run['id']}?range=asked&"))
    for side in ("old", "new"):
        line(page, 30, side).locator(".number").click()
        page.keyboard.type(f"On the {side} side")
    page.locator("#send-comments").click()
    expect(page.locator("#outcome")).to_contain_text("2 comments")

    old, new = project.history()[-1]["data"]["feedback"]["comments"]
    assert "> 30 | line 30\n" in old["code"]
    assert "> 30 | thirty\n" in new["code"]
    for side in ("old", "new"):
        expect(page.locator("#diff")).to_contain_text(f"On the {side} side")


def test_a_refused_request_keeps_the_range_that_was_shown(project):
    done_run(project)
    project.script(address="sed -i 's/line 30/thirty/' app.txt")
    project.resume("--message", "Thirty too")
    client = Client(project)
    refused = press(client, client.request("/runs/job?range=asked").text, "send-comments")
    assert (refused.status, 'data-range="asked"' in refused.text) == (400, True)


def test_the_form_needs_no_script_and_refuses_what_it_cannot_send_whole(project):
    run = done_run(project)
    client, page = Client(project), f"/runs/{run['id']}"

    def shown():
        return re.search(r'name="shown" value="(.*?)"', client.request(page).text)[1]

    def post(**form):
        return client.request(f"{page}/changes", {"shown": first} | form)

    first = shown()
    good = {"id": "a" * 8, "body": "Fine", "path": "app.txt", "line": 5}
    for drafts, error in (
        ([], "no comment to send"),
        ([good | {"code": "made up"}], "cannot be read"),
        ([good, good | {"id": "b" * 8, "line": 99}], "app.txt:99 cannot be sent"),
    ):
        response = post(drafts=json.dumps(drafts))
        assert (response.status, error in response.text) == (400, True)
    assert client.request(f"{page}/changes", {"whole": "x"}, Origin=None).status == 403
    assert "changes_requested" not in project.events()

    assert post(whole="Shorter,\r\nplease").status == 303
    # Another `loopd ui` knows from the journal that this is a repeat.
    repeat = {"shown": first, "whole": "Shorter,\r\nplease"}
    assert Client(project).request(f"{page}/changes", repeat).status == 303
    outdated = post(whole="Something else")
    assert (outdated.status, "Something else</textarea>" in outdated.text) == (409, True)
    assert project.events().count("changes_requested") == 1

    project.script(address=WAIT_FOR_RELEASE)
    process = project.wait_for_step(project.fork("resume", "job"))
    busy = post(whole="One more", shown=shown())
    assert (busy.status, "is at work. Send the comments when" in busy.text) == (409, True)
    project.release()
    process.wait()
    assert "Shorter,\nplease" in project.prompt("address")
