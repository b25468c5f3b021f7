"""Pull requests on GitHub, through `gh api`."""

from typing import Any
from urllib.parse import quote

from loopd.workspace.forges.forge import MAX_TITLE_LENGTH, ForgeError
from loopd.workspace.forges.model import HostedRepository, PullRequest
from loopd.workspace.forges.program import ProgramForge

# Options that not every repository or token allows, by the words with which GitHub refuses them.
_OPTIONS = {
    "Draft pull requests are not supported": "draft",
    "fork_collab": "maintainer_can_modify",
}


class GitHub(ProgramForge):
    _program = "gh"

    def describe(self, pull: PullRequest, body: str) -> None:
        self._api("PATCH", pull.api_path, body=body)

    def close(self, pull: PullRequest) -> None:
        self._api("PATCH", pull.api_path, state="closed")

    def _get_repository(self, path: str | None) -> HostedRepository:
        name = quote(path) if path else "{owner}/{repo}"
        return _parse_repository(self._api("GET", f"repos/{name}"))

    def _branch_name(self, branch: str) -> str:
        return str(self._api("GET", f"repos/{self.target.path}/branches/{quote(branch)}")["name"])

    def _find(self, place: HostedRepository, branch: str) -> list[PullRequest]:
        head = f"{_owner(self.source)}:{branch}"
        return [
            _parse_pull(place, item)
            for item in self._list(_pulls(place), head=head, state="all", direction="desc")
            # The owner may own another fork too. One that was deleted is null.
            if item["head"]["ref"] == branch
            and (item["head"]["repo"] or {}).get("id") == self.source.id
        ]

    def _create(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        source, target = self.source, self.target
        fields: dict[str, object] = {"head": branch, "base": base, "body": body, "draft": True}
        fields["title"] = title[:MAX_TITLE_LENGTH]
        if self.is_across_forks:
            fields |= {"head": f"{_owner(source)}:{branch}", "maintainer_can_modify": True}
            if _owner(source) == _owner(target):
                fields["head_repo"] = source.path
        while True:
            try:
                return _parse_pull(target, self._api("POST", _pulls(target), **fields))
            except ForgeError as error:
                refused = [name for words, name in _OPTIONS.items() if words in str(error)]
                if not any(map(fields.get, refused)):
                    raise
                fields |= dict.fromkeys(refused, False)


def _owner(repository: HostedRepository) -> str:
    return repository.path.partition("/")[0]


def _pulls(repository: HostedRepository) -> str:
    return f"repos/{repository.path}/pulls"


def _parse_repository(item: Any) -> HostedRepository:
    parent = _parse_repository(item["parent"]) if item.get("parent") else None
    return HostedRepository(item["id"], item["full_name"], item.get("default_branch"), parent)


def _parse_pull(place: HostedRepository, item: Any) -> PullRequest:
    return PullRequest(
        number=item["number"],
        url=item["html_url"],
        state="merged" if item["merged_at"] else item["state"],
        head=item["head"]["sha"],
        base=item["base"]["ref"],
        body=item["body"] or "",
        api_path=f"{_pulls(place)}/{item['number']}",
    )
