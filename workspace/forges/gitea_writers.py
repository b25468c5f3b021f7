"""Finds out who can write to a repository on Gitea, which tells only its admins directly."""

from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote

from loopd.workspace.forges.forge import (
    ForgeError,
    ForgeForbidden,
    ForgeNotFound,
    warn_of_unknown_rights,
)
from loopd.workspace.forges.gitea_api import GiteaApi

_MAY_WRITE = ("write", "admin", "owner")


class GiteaWriters:
    """Has only those who are proved to be writers, so it may lack a member of another team."""

    def __init__(self, api: GiteaApi, path: str, own_login: str | None) -> None:
        self._api, self._path, self._own_login = api, path, own_login
        self._root, self._owner = f"repos/{path}", path.partition("/")[0]

    def __contains__(self, login: str) -> bool:
        if login not in self._assignees:
            return False
        is_proved = self._is_assignee_a_writer(login)
        if not is_proved:
            warn_of_unknown_rights(login, self._path)
        return is_proved

    @cached_property
    def _assignees(self) -> set[str]:
        """The writers, and also the teams that only read pull requests or write to the wiki."""
        return self._logins(f"{self._root}/assignees")

    @cached_property
    def _teams(self) -> list[Any]:
        try:
            return list(self._api.items(f"{self._root}/teams"))
        except ForgeError as error:
            if "(HTTP 405)" in str(error):  # the owner is a person
                return []
            raise

    def _is_assignee_a_writer(self, login: str) -> bool:
        writing = [team for team in self._teams if _writes_code(team)]
        if len(writing) == len(self._teams):
            return True
        if any(login in self._logins(f"teams/{team['id']}/members") for team in writing):
            return True
        # Only a member sees all members. Whoever is in no team is an assignee as a collaborator.
        members = self._logins(f"orgs/{self._owner}/members")
        if self._own_login in members and login not in members:
            return True
        name = quote(login, safe="")
        if self._ask(f"users/{name}/orgs/{self._owner}/permissions").get("is_owner"):
            return True
        # Even an admin gets no proof from this for a team whose rights are set unit by unit.
        answer = self._ask(f"{self._root}/collaborators/{name}/permission")
        return answer.get("permission") in _MAY_WRITE

    def _ask(self, path: str) -> Any:
        with suppress(ForgeForbidden, ForgeNotFound):
            return self._api.call("GET", path)
        return {}

    def _logins(self, path: str) -> set[str]:
        """Return the users of a list, or none if it is hidden, as another team's members are."""
        with suppress(ForgeForbidden, ForgeNotFound):
            return {user["login"] for user in self._api.items(path)}
        return set()


def _writes_code(team: Any) -> bool:
    return (team.get("units_map") or {}).get("repo.code") in _MAY_WRITE
