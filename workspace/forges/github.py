"""Pull requests on GitHub, through `gh api`."""

from functools import cached_property
from typing import Any
from urllib.parse import quote

from loopd.workspace.forges.forge import MAX_TITLE_LENGTH, Forge, ForgeError, PullRequest


class GitHub(Forge):
    _program = "gh"

    def check(self) -> None:
        self._get_repository()

    def find(self, branch: str) -> list[PullRequest]:
        head = f"{self._repository['owner']['login']}:{branch}"
        return [
            self._parse(item)
            for item in self._list(self._pulls, head=head, state="all", direction="desc")
            # The owner may own a fork too. One that was deleted is null.
            if item["head"]["ref"] == branch
            and (item["head"]["repo"] or {}).get("id") == self._repository["id"]
        ]

    def describe(self, pull: PullRequest, body: str) -> None:
        self._api("PATCH", f"{self._pulls}/{pull.number}", body=body)

    def close(self, pull: PullRequest) -> None:
        self._api("PATCH", f"{self._pulls}/{pull.number}", state="closed")

    def _create(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        fields = {"head": branch, "base": base, "title": title[:MAX_TITLE_LENGTH], "body": body}
        try:
            return self._parse(self._api("POST", self._pulls, **fields, draft=True))
        except ForgeError as error:
            if "Draft pull requests are not supported" not in str(error):
                raise
        return self._parse(self._api("POST", self._pulls, **fields))

    def _get_repository(self) -> Any:
        path = quote(self._address.path) if self._address else "{owner}/{repo}"
        return self._api("GET", f"repos/{path}")

    @cached_property
    def _repository(self) -> Any:
        """Return the repository as GitHub has it, since the URL may have an outdated name."""
        return self._get_repository()

    @property
    def _pulls(self) -> str:
        return f"repos/{self._repository['full_name']}/pulls"

    @staticmethod
    def _parse(item: Any) -> PullRequest:
        return PullRequest(
            number=item["number"],
            url=item["html_url"],
            state="merged" if item["merged_at"] else item["state"],
            head=item["head"]["sha"],
            base=item["base"]["ref"],
            body=item["body"] or "",
        )
