"""The paths that Gitea's API has taken over from GitHub's."""

from loopd.workspace.forges.model import Issue, PullRequest


def repository_of(subject: Issue | PullRequest) -> str:
    return subject.api_path.rsplit("/", 2)[0]


def comments_of(subject: Issue | PullRequest) -> str:
    """Return the path of the comments on the whole. For those, a pull request is an issue."""
    return f"{repository_of(subject)}/issues/{subject.number}/comments"
