"""Chooses a new run's id, name and branch."""

import itertools
import random
import re
import string
import unicodedata
from collections.abc import Iterator

from loopd.common.errors import InputError
from loopd.config.schema import Config
from loopd.statemachine.kinds import BRANCH_PRODUCTS, Product
from loopd.storage import run_queries
from loopd.storage.home import Home
from loopd.workspace.repository import Repository

MAX_NAME_LENGTH = 100
_DEFAULT_PREFIX = Config.model_fields["branch_prefix"].default


def identity(
    home: Home, repository: Repository, name: str, branch: str | None, product: Product, prefix: str
) -> dict[str, str]:
    """Return the fields that identify a new run: its id, name, branch, host and workspace."""
    if not name.strip() or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
        raise InputError(f"a run's name is one line of at most {MAX_NAME_LENGTH} characters.")
    if branch and not repository.is_branch_name(branch):
        raise InputError(f"{branch!r} is not a valid name for a git branch. Choose another.")
    clash = repository.clashing_branch(branch) if branch else None
    if clash:
        raise InputError(
            f"the branch {clash} exists, and a run needs a new one of its own. Choose another "
            f"name, or build on that branch with --base-branch {clash}."
        )
    run_id = new_id()
    if product not in BRANCH_PRODUCTS:
        # This branch is never created, so it must not use up a name that another run could have.
        branch = prefix + run_id
    return {
        "id": run_id,
        "name": name,
        "branch": branch or next(free_branches(home, repository, name, prefix)),
        "host": home.host,
        "worktree": str(home.workspace(run_id)),
    }


def new_id() -> str:
    """Return a random id. It starts with a letter, so that no spreadsheet reads it as a number."""
    rng = random.SystemRandom()
    letters = string.ascii_lowercase
    return rng.choice(letters) + "".join(rng.choices(letters + string.digits, k=7))


def free_branches(home: Home, repository: Repository, name: str, prefix: str) -> Iterator[str]:
    """Yield unused branch names for a run with this name.

    An earlier run's branch is skipped even if it was deleted, because that run would take the new
    branch for its own.
    """
    if prefix != _DEFAULT_PREFIX:
        _check_prefix(repository, prefix, name)
    used = run_queries.branches(home, repository.address)
    stem = _around_branches(repository, prefix) + slug(name)
    names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    yield from (branch for branch in names if branch not in used and repository.is_free(branch))


def _check_prefix(repository: Repository, prefix: str, name: str) -> None:
    branch = prefix + slug(name)
    # Git would create refs/heads/refs/..., and then find the name ambiguous.
    if "\0" in branch or branch.startswith("refs/") or not repository.is_branch_name(branch):
        raise InputError(
            f"`branch_prefix` gives {branch!r}, which is not a valid name for a git branch. "
            'Choose a short prefix of letters, digits, - and /, such as "agents/".'
        )


def _around_branches(repository: Repository, prefix: str) -> str:
    """Return the prefix with a hyphen for each slash that a branch rules out, as `a` does `a/`."""
    *folders, rest = prefix.split("/")
    usable = ""
    for folder in folders:
        usable += folder
        usable += "-" if repository.clashing_branch(usable) == usable else "/"
    return usable + rest


def slug(text: str, max_length: int = 48) -> str:
    """Return the text as lower-case words joined by hyphens, without accents."""
    letters = "".join(
        c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c)
    )
    words = "-".join(re.findall(r"\w+", unicodedata.normalize("NFC", letters).lower()))
    if len(words) > max_length:
        words = words[: max_length + 1].rpartition("-")[0] or words[:max_length]
    return words or "task"
