"""One pass over a repository's pull requests, in which each question is asked once."""

from functools import cached_property

from loopd.runner.base.context import Context
from loopd.runner.forge.trust import Trust
from loopd.runner.git import upstream
from loopd.storage import integration_queries
from loopd.workspace import merging, remotes
from loopd.workspace.forges import PullRequest
from loopd.workspace.forges.model import ForgeCheck


class ForgeSession:
    def __init__(self, context: Context) -> None:
        self.git = context.unmarked_git
        forge = upstream.forge_of(self.git, context.config)
        assert forge is not None
        self.forge = forge
        self._home, self._config = context.home, context.config
        self._ref = context.workspace.ref("target")
        self._trust: dict[tuple[str, ...], Trust] = {}
        self._checks: dict[str, list[ForgeCheck]] = {}
        self._tips: dict[str, str | None] = {}

    @cached_property
    def _remote(self) -> str:
        """Where the bases are. A fork's copies of them are only as new as its last sync."""
        return upstream.of(self.git, self.forge, self._config.remote)

    def trust(self, trusted: list[str]) -> Trust:
        return self._trust.setdefault(tuple(trusted), Trust(self.forge, trusted))

    def checks(self, pull: PullRequest, commit: str) -> list[ForgeCheck]:
        if commit not in self._checks:
            self._checks[commit] = self.forge.checks(pull, commit)
        return self._checks[commit]

    def known_checks(self, commit: str) -> list[ForgeCheck] | None:
        return self._checks.get(commit)

    def tip(self, branch: str) -> str | None:
        """Return the commit of a base branch, and fetch it if it is new."""
        if branch not in self._tips:
            tip = remotes.tips(self.git, self._remote, branch).get(branch)
            if tip and not self.git.commit_of(tip):
                fetched = remotes.fetch(self.git, self._remote, branch, self._ref)
                tip = fetched[1] if fetched else None
            self._tips[branch] = tip
        return self._tips[branch]

    def is_member(self, run_id: str) -> bool:
        """Return whether the run is in an integration, which may have landed."""
        return bool(integration_queries.with_member(self._home, run_id))

    def has_conflict(self, pull: PullRequest) -> bool:
        """Ask git, since a forge may not know yet, and Gitea finds no draft mergeable."""
        head, tip = pull.head, self.tip(pull.base)
        if tip is None or not self.git.commit_of(head) or self.git.is_ancestor(tip, head):
            return False
        return bool(merging.merge(self.git, head, tip).conflicts)
