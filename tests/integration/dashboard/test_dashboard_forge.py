"""Issues and pull requests on the dashboard, with the real Gitea."""

import re

from support.browser import Client, text_of
from support.html_forms import press
from support.project import wait_until


def test_issues_and_an_integrations_pull_request_are_shown_as_they_were_last_read(
    project, night, gitea
):
    project.configure(clean_check=False)
    first, second, dropped, deleted = (
        gitea.open_issue(title, labels=["go"]) for title in ("First", "Second", "No", "Gone")
    )
    project.with_database()
    project.loopd("batch", "--issues", "go", "--queue")
    client = Client(project)

    def read(path):
        return text_of(client.request(path).text)

    assert re.findall(r"Issue #\d (\w+)(?! when)", read("/")) == ["open"] * 4
    gitea.close_issue(dropped)
    gitea.api("DELETE", f"issues/{deleted}", by="owner")
    night.serve()
    overview = read("/")
    assert f"Issue #{dropped} closed" in overview
    assert f"Issue #{deleted} deleted or moved" in overview
    assert len(re.findall(r"Issue #\d open when last read Pull request #\d open", overview)) == 2

    both = "/integrate?run=1-first,2-second"
    press(client, client.request(both).text, "integrate", name="all")
    night.serve()
    pull = max(gitea.pull_numbers())
    html = client.request("/runs/all").text
    assert f"Merge its pull request #{pull} on the forge. open" in text_of(html)
    assert f'href="{gitea.pull_info(pull)["url"]}"' in html
    assert f"Issue #{first} open when last read Pull request" in text_of(html)
    assert "--ff-only" not in html + read("/")
    assert "Ready to merge 1 all" in read("/")

    gitea.close_pull(pull)
    gitea.close_issue(second)
    project.loopd("sync", "all", "2-second")
    page = read("/runs/all")
    assert f"Its pull request #{pull} was closed without a merge" in page
    assert f"Issue #{second} closed" in page
    assert "--ff-only" not in page
    assert "Ready to merge 2" in read("/")
    assert "A member of all, whose pull request was closed" in read("/runs/1-first")
    assert "members of all already" not in read(both)

    gitea.api("PATCH", f"pulls/{pull}", state="open")
    gitea.merge(pull)
    wait_until(lambda: not gitea.issue_is_open(first))
    project.loopd("sync", "all", "1-first")
    page = read("/runs/all")
    assert re.search("How to merge it It is merged (on the forge|into)", page)
    assert f"Issue #{first} closed" in page
    assert "Nothing waits to be merged" in read("/")
    assert project.status("1-first")["issue_state"] == "closed"
