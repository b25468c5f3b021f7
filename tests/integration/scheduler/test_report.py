"""The morning report, in each of its forms."""

import re

from markdown_it import MarkdownIt

from support.night import limit_once
from support.project import approve

HOSTILE = "<script>alert(1)</script> [x](http://e.invalid) $(x) [red]\x1b[31m\n# Heading"


def test_it_lists_every_run_in_order_and_escapes_the_agents_text(night, project):
    project.commit({"test_a.py": "def test_a():\n    pass\n"})
    project.configure(phases=["implement", "review"])
    project.script(review=approve(summary=HOSTILE))
    night.task("a", "echo a > app.txt", "git rm -q test_a.py")
    night.task("a-child", "echo child > app.txt", after="a")
    night.task("b", "echo b > app.txt")
    night.task("<b>asks", "echo 'Which <i>one</i>?' > $LOOPD_RUN_DIR/question.md")
    night.task("later", after="<b>asks")
    batch = night.batch(code=3)["a"]["batch"]

    report = project.loopd("report", "--batch", batch[:5], "--json").json
    a, child, b = report["done"]
    assert (len(a["files"]), a["added"], a["removed"]) == (3, 2, 3)
    assert a["weakened"] == ["test_a.py: the test file is deleted"]
    assert [[other["name"] for other in run["overlaps"]] for run in (a, child, b)] == [
        ["b"],
        ["b"],
        ["a", "a-child"],
    ]
    assert report["totals"] | {"runs": 5, "agent_calls": 7, "cost_usd": None} == report["totals"]

    text, markdown, page = (
        project.loopd("report", "--format", f).out for f in ("text", "md", "html")
    )
    assert re.search(
        r"3 done, 1 needs you, 1 not started.*NEEDS YOU.*Which <i>one.*--message.*DONE.*loopd/a\n"
        r".*3 files, \+2 -3.*NOT STARTED.*that run is blocked.*TIME AND COST.*cost unknown",
        text,
        re.DOTALL,
    )
    assert "\x1b" not in text + markdown + page
    for html in (page, MarkdownIt().render(markdown)):
        assert "&lt;script&gt;alert(1)" in html
        assert not re.search(r'<script|<i>|<b>asks|href="http|<h1>Heading', html)
    assert not re.search(r"src=|url\(|@import|<link", page)


def test_since_leaves_out_old_runs_but_never_work_that_is_still_pending(night, project):
    assert "no runs" in project.loopd("report").out
    project.loopd("run", "-t", "x", "-n", "old", "-y")
    project.loopd("run", "-t", "x\n$ exit 1", "-n", "blocked", "-y", code=3)
    project.loopd("run", "-t", "x", "-n", "forgotten", "--queue")
    limited = f"x\n$ {limit_once('it', '2030-03-05T09:00:00Z')}"
    project.loopd("run", "-t", limited, "-n", "waiting", "-y", "--no-wait", code=4)
    night.set_clock("2030-03-06T22:00:00Z")
    report = project.loopd("report", "--since", "12h", "--json").json
    assert report["headline"] == "1 needs you, 1 not started"
    assert [warning[:18] for warning in report["warnings"]] == [
        "no daemon is alive",
        "1 run stopped befo",
    ]
    assert project.loopd("report", "--since", "3d", "--json").json["totals"]["runs"] == 4
    assert "such as 90m" in project.loopd("report", "--since", "yesterday", code=2).err
    assert "there is no batch" in project.loopd("report", "--batch", "x", code=2).err
