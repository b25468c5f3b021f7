"""Reviewers can save a run its `docs` step."""

from pathlib import Path

from support import plans
from support.project import approve

UNNEEDED = approve(docs_needed=False)


def test_the_step_is_skipped_visibly_until_a_later_review_or_the_user_wants_it(project):
    nit = {"file": "b/docs/use.rst", "issue": "It still says one."}
    project.script(
        review=[approve(docs_needed=False, nits=nits) for nits in (["Rename app.txt."], [nit])],
        address="echo more >> app.txt",
        docs="true",
    )
    project.configure(clean_check=False, gate=[])
    assert project.run()["docs_skipped"] is True
    assert project.calls() == ["implement", "review"]
    assert '"docs_needed": false' in project.prompt("review")
    assert "docs skipped, since every reviewer" in project.loopd("history", "job").out
    assert "skipped, since every reviewer" in project.loopd("status", "job").out
    assert "`docs` was skipped" in Path(project.status()["pr_description"]).read_text()

    assert project.resume("--message", "More")["docs_skipped"] is False
    assert project.calls()[2:] == ["address", "review", "docs"]


def test_only_the_review_of_the_whole_plan_is_asked(project):
    project.script(implement=plans.WRITE_SCOPE, review=[UNNEEDED, UNNEEDED, approve()], docs="true")
    project.configure(clean_check=False, gate=[])
    assert project.run(task=plans.queue(None, None))["docs_skipped"] is False
    asked = ["docs_needed" in project.prompt("review", n) for n in (1, 2, 3)]
    assert asked == [False, False, True]
