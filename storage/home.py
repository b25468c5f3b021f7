"""Where loopd keeps its files."""

import json
import os
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from loopd.common import user_folders
from loopd.common.errors import InputError
from loopd.common.redaction import DATABASE_URL
from loopd.common.urls import is_url


class Restoration(NamedTuple):
    """What `loopd restore` has recorded about a home."""

    origin: str | None
    """The home that was backed up, if that was at another path."""
    entries: dict[str, int]
    """Where each restored journal ended. Commits may name later entries, which it never had."""
    without_files: dict[str, int]
    """The entry up to which a run may lack files, since its journal is newer than the backup."""

    def as_json(self) -> str:
        return json.dumps(self._asdict())


class Home:
    """`LOOPD_HOME`: each run's records and workspace, and the database unless a team shares it."""

    def __init__(
        self, root: Path | None = None, slots: Path | None = None, *, url: str | None = None
    ) -> None:
        self.root = (root or _default_root()).expanduser().resolve()
        self.url = url if root else os.environ.get(DATABASE_URL, "").strip() or None
        self.shared = self.url is not None
        self.database = self.root / "loopd.db"
        self.reserve = self.root / "reserve"
        self.log_file = self.root / "loopd.log"
        self.detached_log = self.root / "detached.log"
        self.host_file = self.root / "host"
        self.restoration_file = self.root / "restored.json"
        self.runs = self.root / "runs"
        self._locks = self.root / "locks"
        self.slots = slots or self._locks

    def create(self) -> None:
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot create {self.root}: {error.strerror}. "
                "Set LOOPD_HOME to a folder that you can write to."
            ) from None

    @cached_property
    def host(self) -> str:
        """This host's name in a team, or else empty. A home that is made anew is another host."""
        if not self.shared:
            return ""
        path = self.host_file
        if not path.exists():
            self.create()
            _write_once(path, f"{_word(os.uname().nodename.split('.')[0])}-{os.urandom(3).hex()}\n")
        name = path.read_text("utf-8-sig", "replace").strip()
        if not re.fullmatch(r"[\w.-]{1,100}", name):
            raise InputError(f"{path} should contain this host's name, as one word. Put it back.")
        return name

    @cached_property
    def restoration(self) -> Restoration:
        try:
            return Restoration(**json.loads(self.restoration_file.read_bytes()))
        except FileNotFoundError:
            return Restoration(None, {}, {})
        except (ValueError, TypeError):
            raise InputError(f"{self.restoration_file} is damaged. Delete it.") from None

    @property
    def caches(self) -> Path:
        """What setup has downloaded in a sandbox, for each repository."""
        return self.root / "caches"

    @property
    def base_checks(self) -> Path:
        """Names the recent steps that have checked a base, for other runs to find."""
        return self.root / "base-checks"

    @property
    def imported_packs(self) -> Path:
        """Names the small packs that imports have added to each repository."""
        return self.root / "imported-packs"

    @property
    def evaluations(self) -> Path:
        return self.root / "evaluations"

    def score_file(self, evaluation: str, run_id: str) -> Path:
        return self.evaluations / evaluation / "scores" / f"{run_id}.json"

    def scratch_repository(self, run_id: str) -> Path:
        """Return the repository that stands in for the user's in a run of an evaluation."""
        return self.root / "scratch" / run_id

    def is_scratch(self, repo: str) -> bool:
        return self.scratch_repository(Path(repo).name) == Path(repo)

    def run(self, run_id: str) -> Path:
        return self.runs / run_id

    def step(self, run_id: str, number: int) -> Path:
        return self.run(run_id) / "steps" / f"{number:03}"

    def plan(self, run_id: str) -> Path:
        """Return the file of the latest plan, which the user may edit until it is accepted."""
        return self.run(run_id) / "plan.md"

    def workspace(self, run_id: str) -> Path:
        return self.root / "worktrees" / run_id

    def checkout(self, repo: str) -> Path:
        """Return the user's own folder, or for a git URL loopd's clone."""
        if not is_url(repo):
            return Path(repo)
        name = _word(re.split("[/:]", repo)[-1].removesuffix(".git"))
        return self.root / "repos" / f"{name}-{_digest(repo)}"

    def mark(self, run_id: str) -> str:
        """Return the tag in the environment of a run's processes.

        Hosts may share a machine, and so may a restored home and its original.
        """
        if self.restoration.origin:
            return f"{run_id}_{_digest(str(self.root))}"
        return f"{run_id}_{_digest(self.host)}" if self.shared else run_id

    def lock(self, name: str) -> Path:
        return self._locks / name

    def owner_lock(self, run_id: str) -> Path:
        return self.lock(f"{run_id}.owner")

    def foreground_lock(self, run_or_batch: str) -> Path:
        """Return the lock with which a foreground command keeps daemons from taking its work."""
        return self.lock(f"{run_or_batch}.attendant")

    def daemon_lock(self) -> Path:
        """Return the lock that all daemons share, for as long as they live."""
        return self.lock("daemons")

    def worker_lock(self, worker: int) -> Path:
        """Return the lock of one daemon."""
        return self.lock(f"worker-{worker}")

    def step_lock(self, run_id: str) -> Path:
        """Return the lock that is held for as long as the run's supervisor lives."""
        return self.lock(f"{run_id}.step")


def _default_root() -> Path:
    configured = os.environ.get("LOOPD_HOME")
    if configured:
        return Path(configured)
    return user_folders.state()


def _write_once(path: Path, text: str) -> None:
    """Create a file atomically, unless another process has done so first."""
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
    with draft.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    with suppress(FileExistsError):
        path.hardlink_to(draft)
    draft.unlink()


def _word(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", text)[:40].strip("-") or "unnamed"


def _digest(text: str) -> str:
    import hashlib  # slow to load, and `status` does without

    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
