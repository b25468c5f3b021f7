"""A new run's id, name and branch."""

import itertools
import random
import re
import string
import unicodedata
from collections.abc import Iterator

from loopd.common.errors import InputError
from loopd.statemachine.kinds import Product
from loopd.storage import run_queries
from loopd.storage.home import Home
from loopd.workspace.repository import Repository

LONGEST_NAME = 100


def identity(
    home: Home, repository: Repository, name: str, branch: str | None, product: Product
) -> dict[str, str]:
    """The fields that are a new run's own: its id, name, branch, host and worktree."""
    if not name.strip() or not name.isprintable() or len(name) > LONGEST_NAME:
        raise InputError(f"a run's name is one line of at most {LONGEST_NAME} characters.")
    if branch and not repository.is_branch_name(branch):
        raise InputError(f"{branch!r} is not a valid name for a git branch. Choose another.")
    if branch and (clash := repository.clashing_branch(branch)):
        raise InputError(
            f"the branch {clash} exists, and a run needs a new one of its own. Choose another "
            f"name, or build on that branch with --base-branch {clash}."
        )
    run_id = new_id()
    if product != "branch":  # it is never made, and so must not take the name of one that will be
        branch = f"loopd/{run_id}"
    return {
        "id": run_id,
        "name": name,
        "branch": branch or next(free_branches(home, repository, name)),
        "host": home.host,
        "worktree": str(home.worktree(run_id)),
    }


def new_id() -> str:
    """A letter first, so that no spreadsheet takes an id for a number."""
    letters, dice = string.ascii_lowercase, random.SystemRandom()
    return dice.choice(letters) + "".join(dice.choices(letters + string.digits, k=7))


def free_branches(home: Home, repository: Repository, name: str) -> Iterator[str]:
    """Not that of an earlier run, even if it is deleted: that run would take it for its own."""
    used = run_queries.branches(home, repository.address)
    stem = "loopd-" if repository.clashing_branch("loopd") == "loopd" else "loopd/"
    names = (f"{stem}{slug(name)}{f'-{n}' if n > 1 else ''}" for n in itertools.count(1))
    return (branch for branch in names if branch not in used and repository.is_free(branch))


def slug(text: str, most: int = 48) -> str:
    letters = "".join(
        c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c)
    )
    words = "-".join(re.findall(r"\w+", unicodedata.normalize("NFC", letters).lower()))
    if len(words) > most:
        words = words[: most + 1].rpartition("-")[0] or words[:most]
    return words or "task"
