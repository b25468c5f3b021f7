"""What only Gitea does. The conformance tests have what all forges share."""

from loopd.workspace.forges.model import Account


def test_a_run_opens_a_draft_pull_request(project, gitea):
    run = project.run()
    assert run["pr_url"] == gitea.pull_info(1)["url"]
    people = ("user", "colleague", "owner", "stranger", "nobody")
    forge = gitea.client()
    assert [one for one in people if forge.can_write(Account(one))] == list(people[:3])
