"""`loopd ui`, in a real headless Chromium."""

from playwright.sync_api import expect

from support import plugin_example
from support.browser import dashboard, wait_for_title
from support.night import limit_once
from support.project import reject, wait_until


def test_every_page_fits_a_phone_in_both_themes_and_keeps_what_is_typed(project, night, page):
    plugin_example.install(project)
    project.configure(phases=["implement", "review"], engines={"default": {"name": "acme"}})
    project.script(review=reject("x" * 500))
    night.task("a" * 90, f"echo {'w' * 500} | tee {'f' * 200}")
    night.task("limited", limit_once("limited", "2030-03-05T03:00:00Z"), engine="scripted")
    night.batch("--no-wait", "--jobs", "1", code=3)
    night.set_clock("2030-03-04T23:00:00Z")
    page.clock.install()
    page.set_viewport_size({"width": 360, "height": 700})
    link = dashboard(project)
    page.goto(link)
    colours = set()
    for path in ("", "stats", f"runs/{'a' * 90}", "batches/tasks"):
        page.goto(link.partition("?")[0] + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        page.locator("#theme").press("Enter")
    assert len(colours) == 2
    expect(page.locator(".lane rect.waiting title")).to_contain_text("a usage limit")

    page.get_by_role("link", name="limited").last.click()
    expect(page.locator("#head")).to_contain_text("It continues in")
    page.get_by_label("Message").press_sequentially("half a thou")
    project.loopd("pause", "limited")
    wait_for_title(page, "paused")
    page.keyboard.type("ght")
    expect(page.get_by_label("Message")).to_have_value("half a thought")
    page.locator("#cancel").press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text("cancelled")


def test_a_refresh_keeps_a_refused_message_the_focus_and_the_batch(project, night, page):
    project.configure(phases=["implement", "review", "address"], max_rounds=1)
    project.script(review=reject())
    night.task("job")
    first = night.batch(code=3)["job"]
    page.clock.install()
    link = dashboard(project)
    page.goto(link)
    page.goto(link.partition("?")[0] + "batches/tasks")
    expect(page.locator("main")).to_have_attribute("data-refresh", f"/batches/{first['batch']}?")
    page.get_by_role("link", name="job").first.click()
    page.get_by_label("Message").fill("Do not lose me")
    page.get_by_label("Total rounds").fill("many")
    page.route("**/resume", lambda route: route.fulfill(response=route.fetch(), status=200))
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("alert")).to_contain_text("takes a number")
    page.locator("#more-options").evaluate("details => details.open = true")
    page.locator("#field-from").select_option("review")
    project.configure(max_rounds=2)
    wait_until(lambda: page.clock.fast_forward(60_000) or page.locator("#new-config").count())
    expect(page.locator("#field-from")).to_have_value("review")
    page.locator("#round-1 summary").focus()
    for command, status in (("resume --queue --waive F1", "queued"), ("pause", "paused")):
        project.loopd(*command.split(), "job")
        wait_for_title(page, status)
    expect(page.get_by_label("Message")).to_have_value("Do not lose me")
    expect(page.locator("#round-1 summary")).to_be_focused()
    expect(page.get_by_role("alert")).to_have_count(0)
    assert "resume" not in page.url
