"""Decides whose words on a forge may reach an agent."""

from collections.abc import Iterable

from loopd.workspace.forges import Forge
from loopd.workspace.forges.model import Account


class Trust:
    """Trusts those who can write to the repository, the user, and the logins in `trusted`."""

    def __init__(self, forge: Forge, trusted: Iterable[str]) -> None:
        self._forge = forge
        self._listed = {login.strip().removeprefix("@").lower() for login in trusted}
        self._answers: dict[Account, bool] = {}

    def is_person(self, account: Account) -> bool:
        """Where the forge does not mark bots, any login in `trusted` may be one."""
        return not account.is_bot and (self._forge.knows_bots or not self._is_listed(account))

    def _is_listed(self, account: Account) -> bool:
        return account.login.lower() in self._listed

    def __contains__(self, account: Account) -> bool:
        if account not in self._answers:
            self._answers[account] = bool(account.login) and (
                self._is_listed(account)
                or account.login == self._forge.login
                or self._forge.can_write(account)
            )
        return self._answers[account]
