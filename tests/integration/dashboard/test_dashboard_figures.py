"""The dashboard's figures equal a count from the journals, after two bad nights."""

import re
import time
from datetime import UTC, datetime

from playwright.sync_api import expect

from support import figures, past_commits, plugin_example
from support.browser import HOSTILE, Client
from support.journal_counts import CountedRun
from support.night import limit_once, wait_for_release
from support.project import reject, wait_until

KILLED_TWICE = "for n in 1 2; do if mkdir $CONTROL/killed-$n; then kill -9 $$; fi; done"


def words(html):
    return " ".join(re.sub(r"<[^>]*>", "", html).replace("&#39;", "'").split())


def lane(html, run):
    return html.partition(f'class="lane" data-run="{run["id"]}"')[2].partition("</details>")[0]


def clock_of(project):
    return lambda: time.time() + float((project.root / "clock").read_text())


def play_first_night(project, night):
    """The daemon is dead for a minute in `a`. The budget stops `b`, and `c` does not begin."""
    plugin_example.install(project)  # a dollar for each call
    engines = {"default": {"name": "acme"}}
    project.configure(phases=["implement", "review"], engines=engines, retries=3)
    night.task("a", wait_for_release("a"))
    night.task("b", effort="high")
    night.task("c", KILLED_TWICE, limit_once("c", "2030-03-06T02:10:00Z"), engine="scripted")
    options = ("--batch", night.tasks, "--budget-usd", "3", "--jobs", "1")
    project.with_database()
    project.loopd("schedule", "add", "nightly", "--cron", "0 2 * * *", *options)
    night.set_clock("2030-03-05T02:00:00Z")
    daemon = night.daemon()
    night.wait_until_in("a")
    daemon.kill()
    daemon.wait()
    night.release("a")
    wait_until(lambda: not project.status("a")["step_alive"])
    night.set_clock(datetime.fromtimestamp(clock_of(project)() + 60, UTC).isoformat())
    night.serve()


def play_second_night(project, night):
    """`c` is killed twice and meets a usage limit, after which it waits for a worker."""
    night.set_clock("2030-03-06T02:00:00Z")
    daemon = night.daemon()
    night.wait_for(b="done", c="waiting")
    wait_until(lambda: "usage_limit_hit" in project.events("c"))
    daemon.terminate()
    daemon.wait()
    night.set_clock("2030-03-06T02:30:00Z")
    night.serve()


def test_each_figure_is_true_after_a_killed_daemon_and_a_carry_over(project, night, page):
    play_first_night(project, night)
    client = Client(project)
    runs = night.runs()
    first = runs["a"]["batch"]

    def get(path):
        return client.request(path).text

    def check(get, carried=()):
        counted = [
            CountedRun(run["id"], project.history(name), carried if name != "a" else ())
            for name, run in runs.items()
        ]
        return figures.check(get, counted, clock_of(project))

    assert check(get)[1] == []
    assert "The rest continues when nightly next runs" in words(get(f"/batches/{first}"))

    play_second_night(project, night)
    [(second, created_at)] = project.sql("SELECT id, created_at FROM batches WHERE id != ?", first)
    number, wrong = check(get, [(created_at, second)])
    assert wrong == []
    assert number > 100

    # The check fails for a partial cost that is shown as whole, and for a missed carry-over.
    _, wrong = check(lambda path: get(path).replace("$1.00+", "$1.00"), [(created_at, second)])
    assert any("is '$1.00', not $1.00+" in line for line in wrong)
    assert any(f"/batches/{first}" in line and "not $4.00+" in line for line in check(get)[1])

    html = get(f"/batches/{first}")
    assert "$3.00spent, of $3.00" in words(html)
    assert "Its budget of $3.00 is spent" in words(html)
    assert f'2 runs went on in <a id="to-{second}" href="/batches/{second}"' in html
    assert re.search(r'class="length outage[^>]*>[12]m\d\ds<', lane(html, runs["a"]))
    assert "carried over" in lane(html, runs["b"])

    html = get(f"/batches/{second}")
    assert f'2 runs came from <a id="from-{first}"' in html
    assert 'id="limit"' not in html
    assert 'id="integrate-batch"' in html
    assert lane(html, runs["c"]).count('<path class="mark"') == 2
    waits = words(lane(html, runs["c"]))
    assert re.search(r"waiting for a usage limit: \dm\d\ds.* in the queue: 2\dm", waits)
    rows = re.findall(r'<tr data-phase="implement" data-engine="acme"', get("/stats?since=all"))
    assert len(rows) == 2
    money = get("/stats?since=all").partition("Where the money goes")[2].partition("</section>")[0]
    assert re.search(r"scripted ?implement ?unknown", words(money))

    # Without the script, times name their zone. With it they are the reader's, also in the ticks.
    assert re.search(r"Tue 02:0\d UTC", get("/batches"))
    zone = page.context.new_cdp_session(page)
    zone.send("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Kolkata"})
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(f"http://{client.host}/batches/{second}?token={client.token}")
    expect(page.locator(".heading")).to_contain_text(re.compile(r"07:3\d to 08:0\d"))
    expect(page.locator(".axis")).to_contain_text("07:45")
    page.locator(f"#lane-{runs['c']['id']}").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("[open] [data-kind=wait]")).to_contain_text("07:3")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def two_to_a_page():
    from loopd.cli.ui.batches import batch, listing

    batch.PER_PAGE, listing.PER_PAGE = 1, 2


def test_every_batch_is_reached_and_says_what_holds_it(project, night):
    project.configure(phases=["implement", "gate"], max_gate_fixes=0)
    project.script(gate="exit 1")
    night.task("one")
    night.task("two")
    red = night.batch(code=3)["one"]["batch"]
    late = night.batch("--queue", "--until", "23:00")["one"]["batch"]
    early = night.batch("--queue", "--at", "03:00", "--budget-usd", "2")["one"]["batch"]
    night.set_clock("2030-03-04T23:30:00Z")
    client = Client(project, prelude=two_to_a_page)

    def get(path, zone=""):
        cookie = f"{client.cookie.partition(';')[0]}; loopd-zone={zone}"
        return client.request(path, Cookie=cookie).text

    pages = [re.findall(r'<li data-batch="(\w+)"', get(f"/batches?page={n}")) for n in (1, 2, 3)]
    assert pages == [[early, late], [red], []]
    assert 'rel="next"' in get("/batches")
    html = get(f"/batches/{red}")
    assert html.count('class="lane"') == 1
    assert "2 runs met that" in html
    assert "Needs you 2" in words(html)
    assert "Its time ended at 23:00 UTC" in get(f"/batches/{late}")
    assert "$2.00budget, all of it left" in words(get(f"/batches/{early}"))
    assert "It starts at 22:00, in 3h" in get(f"/batches/{early}", "America/New_York|-300")
    assert "batch starts at 2030-03-04 22:00:00 EST" in get("/runs/one", "America/New_York|0")
    assert "It starts at 08:30" in get(f"/batches/{early}", "No/Such_Zone|330")
    for nonsense in ("../../x|y", "Europe|", "|9999", "|" + "9" * 40):
        assert "It starts at Tue 03:00 UTC" in get(f"/batches/{early}", nonsense)


def test_an_evaluation_has_a_page_on_which_a_blocked_run_is_a_result(project):
    project.with_database()
    past_commits.start(project)
    plugin_example.install(project)
    past_commits.feature(project, "alpha")
    files = {"beta.txt": "beta\n", "tests/beta.sh": "grep -qx beta beta.txt"}
    past_commits.commit(project, f"Write beta {HOSTILE}", files)
    engines = {"default": {"name": "acme"}}
    project.configure(phases=["implement", "gate", "review"], engines=engines, max_rounds=1)
    project.script(implement="echo x > other.txt", review=reject())
    options = ("--last", "2", "--jobs", "1", "--budget-usd", "3", "-y", "--json")
    found = project.loopd("eval", *options, code=3).json
    client, id = Client(project), found["id"]

    assert client.request(f"/batches/{id}").getheader("Location") == f"/evals/{id}"
    html = client.request(f"/evals/{id}").text
    for text in (
        "2 of 4 runs scored",
        f"loopd eval {id} --budget-usd",
        "bare against loopd.toml",
        "1 more, +100 points (95% interval",
        "That is too small to mean anything",
        "it costs $1.00 less (-50%)",
        "The table leaves out 1 of 2 tasks",
        "There is no sandbox",
        f"blocked ({found['tasks'][0]['results'][0]['reason']})",
    ):
        assert text in words(html)
    assert "<img src=x" not in html
    for task in found["tasks"]:
        assert all(f'href="/runs/{each["run"]}"' in html for each in task["results"])
    assert "Needs you" not in client.request(f"/batches/{id}?view=timeline").text
    assert client.request("/evals/none").status == 404
