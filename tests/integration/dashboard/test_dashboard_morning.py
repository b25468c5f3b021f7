"""A whole morning in Chromium: from the overview to a reviewed, corrected and integrated night."""

import subprocess

from playwright.sync_api import expect

from support.browser import HOSTILE, dashboard
from support.consulting import ask
from support.integration import KEEP_BOTH
from support.night import wait_for_release
from support.project import approve, reject, wait_until

# Only the first review of `strict` rejects.
REVIEW = f"""
if grep -q 'Do strict' "$LOOPD_RUN_DIR/task.md" && mkdir "$CONTROL/rejected"
then {reject(HOSTILE)}; else {approve()}; fi
"""
ADDRESS = f"""
if grep -q '^<<<<<<<' app.txt; then {KEEP_BOTH}; else echo fixed >> "$LOOPD_RUN_ID.txt"; fi
echo "C1: Renamed." > "$LOOPD_RUN_DIR/replies.md"
"""


def queue_night(project, night):
    phases = ["implement", "gate", "review", "address"]
    project.configure(phases=phases, max_rounds=1, clean_check=False)
    project.script(review=REVIEW, address=ADDRESS, gate="echo 3 passed")
    night.task("asks", f"if mkdir $CONTROL/asked; then {ask('Which port?')}; fi")
    night.task("clash", "echo mine > app.txt")
    night.task("strict", f"echo '{HOSTILE}' | tee '<b>bold.txt'")
    return night.batch(code=3)


def test_a_night_is_answered_corrected_and_integrated_with_no_terminal(project, night, page):
    runs = queue_night(project, night)
    page.clock.install()
    page.goto(dashboard(project))
    assert "token" not in page.url
    title, outcome = page.get_by_role("heading", level=1), page.locator("#outcome")
    to_merge, needs_you = (
        page.get_by_role("region", name=name) for name in ("Ready to merge", "Needs you")
    )

    def follows(part, text):
        """Wait until a refresh, and no reload, has brought the text."""

        def advance_and_check():
            page.clock.fast_forward(10_000)
            return any(text in each for each in part.all_inner_texts())

        page.evaluate("window.neverReloaded = true")
        wait_until(advance_and_check)
        assert page.evaluate("window.neverReloaded")

    def finishes(name):
        night.wait_for(**{name: "done"})  # much cheaper than refreshing all along
        follows(title, f"{name} done")

    def open_tab(name):
        page.get_by_role("link", name=name, exact=True).press("Enter")
        expect(title).to_have_text(name)

    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        raise AssertionError(f"Tab does not reach {target}")

    # By keyboard alone, with no daemon: an answer, and a message after it.
    expect(needs_you).to_contain_text("or open the run")
    expect(to_merge).to_contain_text("cost unknown")
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    tab_to(needs_you.get_by_role("link", name="asks"))
    page.keyboard.press("Enter")
    expect(page.locator("#resume-daemon")).to_contain_text("No daemon is alive")
    for label, text, button, confirmation in (
        ("Your answer", "Port 8080", "#resume", "queued, with your message"),
        ("Message", "Log it too", "#tell", "Your message was stored"),
    ):
        tab_to(page.get_by_label(label, exact=True))
        page.keyboard.type(text)
        tab_to(page.locator(button))
        page.keyboard.press("Enter")
        expect(outcome).to_contain_text(confirmation)

    # On a phone from here on: a blocked run gets a comment on a line, and more rounds.
    page.set_viewport_size({"width": 390, "height": 800})
    open_tab("Runs")
    needs_you.get_by_role("link", name="strict").click()
    for part in ("task", "note-F1", "diff"):
        expect(page.locator(f"#{part}")).to_contain_text(HOSTILE)
    expect(page.locator("#diff")).to_contain_text("<b>bold.txt")
    expect(page.locator("#gates")).to_contain_text("3 passed")
    expect(page.locator(".node.current text")).to_have_text("blocked")
    page.get_by_label("Message").fill("Keep the old flag\nworking")
    expect(page.get_by_label("Total rounds")).to_have_value("3")
    page.get_by_label("Total rounds").press("Enter")
    expect(outcome).to_contain_text("queued")
    project.daemons.append(night.daemon("--jobs", "1"))
    finishes("strict")
    expect(page.locator("#evidence")).to_contain_text("F1 dropped")
    expect(page.locator(".node.current text")).to_have_text("done")
    assert "Keep the old flag\nworking" in project.prompt("address")
    night.wait_for(asks="done")
    assert all(text in project.prompt("implement", 4) for text in ("Port 8080", "Log it too"))

    # A request for changes, and then a conflict that appears while the page is open.
    open_tab("Runs")
    to_merge.get_by_role("link", name="clash").click()
    expect(page.locator("#request-daemon")).to_be_hidden()
    page.locator('.file[data-path="app.txt"] .line.added .number').click()
    page.keyboard.type("Name it better")
    page.get_by_role("button", name="Send the request").click()
    expect(outcome).to_contain_text("1 comment")
    finishes("clash")
    follows(page.locator("#diff"), "Renamed.")
    assert "> 1 | mine" in project.prompt("address", 2)
    project.commit({"app.txt": "theirs\n"})
    follows(page.locator("#controls"), "in conflict with it in app.txt")
    page.get_by_role("button", name="Update").click()
    expect(outcome).to_contain_text("to merge its base")
    finishes("clash")

    # A new task, whose output the pages follow. What is chosen meanwhile stays chosen.
    open_tab("New task")
    steps = ("echo reading", wait_for_release("a"), "echo writing", wait_for_release("b"))
    page.get_by_label("Task", exact=True).fill(f"Late\n\n$ {'; '.join(steps)}")
    page.get_by_label("Name").fill("late")
    page.get_by_role("button", name="Queue the task").dblclick()
    expect(outcome).to_contain_text("The task was queued")
    night.wait_until_in("a")
    follows(page.locator("#log-text"), "reading")
    open_tab("Runs")
    box = page.get_by_role("checkbox", name="Choose asks")
    box.press("Space")
    night.release("a")
    night.wait_until_in("b")
    follows(page.get_by_role("region", name="Still at work"), "scripted: writing")
    night.release("b")
    night.wait_for(late="done")
    follows(to_merge, "late")
    expect(box).to_be_checked()
    expect(box).to_be_focused()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for name in ("clash", "strict", "late"):  # the row's link does not cover the box
        page.get_by_role("checkbox", name=f"Choose {name}").click()
    page.get_by_role("button", name="Integrate the chosen runs").press("Enter")
    expect(page.locator("#preview > li")).to_have_count(4)
    page.get_by_role("button", name="Queue the integration").press("Enter")
    expect(outcome).to_contain_text("The integration was queued")
    finishes("integration")
    follows(page.locator("#members"), "4 of 4 members")
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    command = page.locator("#merge-command").inner_text()
    subprocess.run(command, shell=True, env=project.env, cwd=project.root, check=True)
    follows(page.locator("#merging"), "It is merged into main")
    assert set(project.show("app.txt", "main").split()) == {"mine", "theirs"}
    assert "fixed" in project.show(f"{runs['clash']['id']}.txt", "main")
    open_tab("Runs")
    expect(to_merge).to_contain_text("Nothing waits to be merged")
    expect(needs_you).to_contain_text("Nothing needs you")
    assert len(project.sql("SELECT id FROM runs")) == 5
