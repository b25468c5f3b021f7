"""The diff on the page of a run, over HTTP and in Chromium."""

import html
import re

from playwright.sync_api import expect

from loopd.cli.ui.diff.model import anchor
from support.browser import Client, dashboard
from support.project import wait_until


def test_a_long_lock_file_hides_no_other_file_and_can_be_read_without_javascript(project):
    project.script(
        implement="seq 6000 > a.lock; for n in 1 2 3 4 5 6; do echo $n > z$n.txt; done; "
        r"printf 'evil()\0' > z.bin"
    )
    project.run()
    client = Client(project)
    page = client.request("/runs/job").text
    assert ">8 files<" in page
    assert "<ins>+6006</ins>" in page
    assert page.count('class="line added"') == 6

    def follow(kind, text):
        link = re.search(f'<a class="{kind}" href="([^"]+)"', text)
        return link and client.request(html.unescape(link[1])).text

    assert "evil()" in follow("as-text", page)
    numbers, part = [], follow("load", page)
    while part:
        found = re.findall(r"<code>(\d+)</code></div>", part)
        assert len(found) <= 1000
        numbers += map(int, found)
        part = follow("more", part)
    assert numbers == list(range(1, 6001))

    url = f"/diffs/job?file={anchor('a.lock')}"
    assert client.request(url, Cookie=None).status == 401
    for junk in ("rows=9-1", "rows=x&show=-1", f"show=0-{'9' * 30}", "line=new-0", "range=HEAD"):
        assert client.request(f"{url}&{junk}").status == 200
    assert client.request("/diffs/job?file=../../etc/passwd").status == 404

    project.repo.rename(project.root / "moved")
    lost = client.request("/runs/job")
    assert lost.status == 200
    assert "is no longer at" in lost.text
    assert "is no longer at" in client.request(url).text
    (project.root / "moved").rename(project.repo)


def test_a_reader_opens_files_and_context_and_keeps_their_place_through_a_new_round(project, page):
    project.commit({"b.txt": "".join(f"line {number}\n" for number in range(1, 201))})
    project.script(
        implement="sed -i 's/line 100/line hundred/' b.txt; seq 600 > c.lock; "
        "seq 400 > d.txt; seq 2 400 > e.txt"
    )
    project.run()
    link = dashboard(project)
    page.goto(link.replace("/?", "/runs/job?"))
    edited, lock, last = (page.locator(f"#{anchor(name)}") for name in ("b.txt", "c.lock", "e.txt"))
    expect(edited.locator(".added .word")).to_have_text("hundred")
    edited.get_by_label("Show the previous 20 lines").press("Enter")
    expect(edited.locator(".line").first).to_have_attribute("data-line", "77")
    expect(edited.get_by_label("Show the previous 20 lines")).to_be_focused()

    def is_side_by_side():
        old, new = (edited.locator(f".line.{kind}").bounding_box() for kind in ("removed", "added"))
        return old["y"] == new["y"] and old["x"] < new["x"]

    assert not is_side_by_side()
    page.get_by_role("button", name="Side by side").click()
    assert is_side_by_side()
    page.evaluate(f"location.hash = '{anchor('b.txt', 'old', 180)}'")
    viewed = page.locator(f"#{anchor('d.txt')}")
    viewed.get_by_label("Viewed").check()
    page.reload()
    expect(viewed.get_by_label("Viewed")).to_be_checked()
    expect(viewed).not_to_have_attribute("open", "")
    expect(edited.locator(".linked > code")).to_have_text("line 180")
    assert is_side_by_side()
    page.set_viewport_size({"width": 390, "height": 700})
    assert not is_side_by_side()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.set_viewport_size({"width": 1280, "height": 700})

    expect(lock.locator(".line")).to_have_count(0)
    edited.locator("> summary").press("]")
    page.keyboard.press("Enter")
    expect(lock.locator(".line")).to_have_count(600)
    page.get_by_label("Find a file").fill("E.t")
    expect(page.locator("#file-links a:visible")).to_have_count(1)
    page.get_by_label("Find a file").press("Enter")
    read = last.locator(".line > code").get_by_text("200", exact=True)
    read.evaluate("code => code.scrollIntoView({ block: 'center' })")
    place = read.bounding_box()["y"]

    project.script(address="seq 50 > a.txt; seq 9 > d.txt; { seq 1000 1030; seq 2 400; } > e.txt")
    project.resume("--message", "Add more")
    expect(page.locator("#diff-title")).to_contain_text("5 files")
    expect(last.locator(".line")).to_have_count(430)
    wait_until(lambda: abs(read.bounding_box()["y"] - place) < 2, seconds=30)
    expect(lock.locator(".line").first).to_be_visible()
    expect(edited).to_contain_text("line 180")
    expect(page.get_by_role("navigation", name="On this page")).to_be_visible()
    expect(viewed.get_by_label("Viewed")).not_to_be_checked()
    expect(page.locator("#diff")).to_have_attribute("data-new", project.status()["head"])
