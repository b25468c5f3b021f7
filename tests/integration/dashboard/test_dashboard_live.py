"""What an open page does when text is selected and when `loopd ui` restarts."""

import re
from urllib.parse import urlsplit

from playwright.sync_api import expect

from support.browser import dashboard
from support.project import wait_until


def test_a_page_says_why_it_is_out_of_date_and_keeps_what_is_typed(project, browser):
    project.with_database()
    project.loopd("run", "-t", "x", "-n", "job", "--queue")
    link = dashboard(project)
    origin = link.partition("?")[0]
    with browser.new_context() as context:  # `page` would fail at the refused requests
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.clock.install()

        def wait_for(selector, text):
            def advance_and_check():
                page.clock.fast_forward(10_000)
                return text in page.locator(selector).text_content()

            wait_until(advance_and_check)

        page.goto(link)
        page.goto(f"{origin}new")
        page.get_by_label("Task", exact=True).fill("A long task")
        page.goto(f"{origin}runs/job")
        page.get_by_label("Message").fill("Half a thought")
        page.get_by_label("Message").blur()  # as a selection with the mouse would
        page.get_by_role("heading", level=1).select_text()
        project.loopd("pause", "job")
        wait_for("#offline", "paused while text is selected")
        page.evaluate("getSelection().removeAllRanges()")
        wait_for("h1", "paused")
        expect(page.locator("#offline")).to_be_hidden()

        first = project.daemons.pop()
        first.terminate()
        first.wait()
        wait_for("#offline", "does not answer")
        second = project.fork("ui", "--port", urlsplit(link).port)
        project.daemons.append(second)
        link = wait_until(lambda: re.search(r"http://\S+", second.log.read_text()))[0]
        wait_for("#offline", "Open the new link")
        page.get_by_role("button", name="Resume").click()
        expect(page.get_by_label("Message")).to_have_value("Half a thought")

        page.goto(link)
        page.get_by_role("link", name="job").click()
        expect(page.get_by_label("Message")).to_have_value("Half a thought")
        page.get_by_role("button", name="Resume").click()
        expect(page.locator("#outcome")).to_contain_text("queued, with your message")
        expect(page).not_to_have_url(re.compile("did="))  # so the page's scripts have run
        expect(page.get_by_label("Message")).to_have_value("")
        page.get_by_role("link", name="New task").click()
        expect(page.get_by_label("Task", exact=True)).to_have_value("A long task")
        assert errors == []
