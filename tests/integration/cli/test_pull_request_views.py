"""Issues and pull requests in `status`, the report, the dashboard and the statistics."""

import re

from support import plugin_example
from support.browser import Client

SITE = "https://git.example.com/shop/api"
NOTE = "The check <b>lint</b> [x](https://a.example) \x1b[2J also fails on main."


def test_a_pull_request_is_shown_everywhere_and_counted(night, project):
    plugin_example.install(project)  # a dollar for each call
    engines = {"default": {"name": "scripted"}, "review": {"name": "acme"}}
    project.configure(engines=engines, phases=["implement", "review", "address"])
    for name in ("a", "b"):
        night.task(name)
    night.batch("--integrate")
    assert "merged" not in project.loopd("stats").out
    client = Client(project)
    whole = "tasks-integration"

    say = "UPDATE runs SET pr_state = ?, pr_checks = ?, pr_review = ?, pr_note = ? WHERE name = ?"

    def forge_says():
        project.sql(say, "open", "failed", "changes_requested", None, "a")
        project.sql(say, "open", "passed", "none", NOTE, "b")
        project.sql(say, "merged", "pending", "none", None, whole)

    def report(*args):
        forge_says()  # each report rebuilds these columns from the journal
        return project.loopd("report", *args)

    document = report("--json").json
    assert [run["name"] for run in document["needs_you"]] == ["a", "b"]
    assert document["headline"] == "integration merged; 2 need you"
    text = report().out
    assert "pr state  open, checks failed" in text
    assert "pr state  merged\n" in text
    assert "to merge" not in text
    assert "\x1b" not in text
    night.set_clock("2030-04-01T22:00:00+00:00")
    assert "These older runs have a pull request" in report().out

    # A URL is a fact, which a report would call damaged, so it is set only now.
    urls = "UPDATE runs SET issue_url = ?, pr_url = ? WHERE name = ?"
    project.sql(urls, f"{SITE}/issues/9", f"{SITE}/pulls/1", "a")
    project.sql(urls, "javascript:alert(1)", "javascript:alert(2)", "b")
    markdown = report("--batch", "tasks", "--format", "md").out
    assert f"**issue:** <{SITE}/issues/9>" in markdown
    assert re.search(r"\*\*pr note:\*\* `The check <b>.*main\.`\n", markdown)
    html = report("--batch", "tasks", "--format", "html").out
    forge_says()
    assert "--ff-only" not in project.loopd("status", whole).out
    for shown in (project.loopd("status").out, project.loopd("status", "a").out):
        for words in ("/issues/9", "/pulls/1", "checks failed, changes requested", "--message"):
            assert words in shown
    pages = [client.request(path).text for path in ("/", "/?status=needs_you", "/batches/tasks")]
    pages.append(client.request("/runs/a").text + client.request("/runs/b").text)
    for page in (*pages, html):
        assert f'href="{SITE}/issues/9"' in page
        assert f'href="{SITE}/pulls/1"' in page
        assert "checks failed" in page
        assert "&lt;b&gt;lint" in page
        assert 'href="javascript' not in page
    assert "<title>(2) Runs" in pages[0]
    assert pages[0].count("data-run=") == 3

    merges = project.loopd("stats", "--merges", "--json").json
    assert merges == merges | {"merged": 2, "open": 0, "cost_per_merged_change": 1}
    # An open pull request is merged on the forge, and not with git.
    project.sql(urls, None, f"{SITE}/pulls/2", whole)
    project.sql(say, "open", "passed", None, None, whole)
    assert "git -C" not in project.loopd("status", whole).out
    assert "--ff-only" not in client.request(f"/runs/{whole}").text
    project.sql(say, "closed", None, None, None, whole)
    project.sql(say, "merged", None, None, None, "b")
    lines = {line["phase"]: line for line in project.loopd("stats", "--json").json}
    assert lines["implement"]["merges"] == {
        "merged": 1, "open": 1, "closed": 0, "undelivered": 0, "merged_share": 0.5,
        "cost_per_merged_change": 2, "unpriced_calls": 2,
    }  # fmt: skip
    assert re.search(r"merged: 1 of 2 \(50%\).*\n.*change: \$2.00\+", project.loopd("stats").out)
    assert "<b>$2.00+</b><span>for each merged change" in client.request("/stats?since=all").text
