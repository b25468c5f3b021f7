"""Whether a branch counts as merged, after each way to merge it and each way to undo that."""

import pytest

from loopd.queries.branch_status import is_merged
from loopd.workspace.git import Git

MERGES = {
    "merge": ["merge --no-ff job"],
    "squash": ["merge --squash job", "commit -m Squashed"],
    "rebase": ["cherry-pick base..job"],
    "integration, fast-forward": ["merge --ff-only night"],
    "integration, merge": ["merge --no-ff night"],
    "integration, squash": ["merge --squash night", "commit -m Squashed"],
    "integration, rebase": ["cherry-pick base..other base..job"],
}


class History:
    """The branch `job` with two commits, and `night`, which merges `other` and then `job`."""

    def __init__(self, project):
        self.project = project
        project.commit({"list.txt": "a\nb\nc\n"})
        self.run("tag base", "switch -c job")
        project.commit({"app.txt": "two\n", "new.txt": "x = 1\ny = 1\n"})
        project.commit({"list.txt": "a\nb\nc\njob\n", "image.bin": "\0job"})
        self.run("switch -c other base")
        project.commit({"list.txt": "other\na\nb\nc\n", "README.md": "# Other\n"})
        self.run("switch main")
        project.commit({"main.txt": "moved on\n"})
        self.run("tag before", "switch -c night", "merge --no-ff other", "merge --no-ff job")
        self.run("switch main")

    def run(self, *commands):
        for command in commands:
            self.project.git(*command.split())

    def has(self, branch="job"):
        git = Git(self.project.repo, self.project.env)
        return is_merged(git, *(git.commit_of(name) for name in ("base", branch, "main")))


@pytest.fixture
def history(project):
    return History(project)


@pytest.mark.parametrize("how", MERGES)
def test_a_revert_counts_until_it_is_reverted_and_an_edit_does_not(project, history, how):
    assert not history.has()
    history.run(*MERGES[how], "tag merged")
    assert history.has()

    for commit in project.git("rev-list", "--first-parent", "before..merged").split():
        history.run(f"revert --no-edit -m1 {commit}")
    assert not history.has()
    project.commit({"main.txt": "moved on again\n"})
    assert not history.has()
    history.run("revert --no-edit merged..HEAD^")
    project.commit({"app.txt": "three\n"})
    assert history.has()

    history.run("reset --hard merged", "read-tree -u --reset before", "commit -m Undo")
    assert not history.has()
    history.run("cherry-pick base..job")
    assert history.has()

    history.run("reset --hard merged", "rm image.bin", "mv new.txt moved.txt")
    project.commit({"app.txt": "one\n", "list.txt": "a\nb\nc\nrenamed job\n"})
    assert history.has()


def test_one_members_merge_commit_is_reverted_in_a_pull_request(project, history):
    history.run("merge --no-ff night", "switch -c undo", "revert --no-edit -m1 night")
    history.run("switch main", "merge --no-ff undo")
    assert (history.has("job"), history.has("other")) == (False, True)
    history.run("revert --no-edit -m1 HEAD")
    project.commit({"app.txt": "three\n"})
    assert history.has()


@pytest.mark.parametrize("how", ["merge", "rebase"])
def test_a_branch_is_not_merged_once_one_of_its_commits_is_reverted(history, how):
    history.run(*MERGES[how], f"revert --no-edit {'job' if how == 'merge' else 'HEAD'}")
    assert not history.has()


def test_a_branch_that_reverts_its_own_commit_is_merged(project, history):
    history.run("switch job", "revert --no-edit HEAD", "switch main", "cherry-pick base..job")
    project.commit({"app.txt": "three\n"})
    assert history.has()


def test_an_added_line_may_be_edited_or_moved_but_not_removed(project):
    base = project.commit({"app.txt": "a\nb\nc\n"})
    head = project.commit({"app.txt": "a\nb\nc\nnew\n"})
    for files, expected in [
        ({"app.txt": "a\nb\nc\nnewer\n"}, True),
        ({"app.txt": "new\na\nb\nc\n"}, True),
        ({"app.txt": "a\nb\nc\n", "other.txt": "new\n"}, True),
        ({"app.txt": "a\nb\nc\n"}, False),
    ]:
        project.git("reset", "--hard", head)
        target = project.commit(files)
        assert is_merged(Git(project.repo, project.env), base, head, target) == expected, files
