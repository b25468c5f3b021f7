"""Puts the files of restored runs into the home, and makes them agree with the journals."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from loopd.common.errors import LoopdError
from loopd.common.redaction import Secrets
from loopd.runner.driver.step_process import StepProcess
from loopd.runner.operations.backups import unsaved_work
from loopd.runner.operations.backups.backup_archive import BackupManifest
from loopd.statemachine.events import StepEnded, StepInterrupted
from loopd.statemachine.events.checks import SideStepDropped
from loopd.statemachine.kinds import CODER_KINDS
from loopd.statemachine.run import Run
from loopd.statemachine.states import ENDED, QUEUED
from loopd.statemachine.table import next_state
from loopd.storage import chain, raw_sql
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import Journal, user


@dataclass(frozen=True)
class RestoredRun:
    id: str
    entries: int
    is_unfinished: bool
    lacks_files: bool
    """Its journal is newer than the backup from which its files come."""


def install(
    home: Home, staged: Database, manifest: BackupManifest | None, warnings: list[str]
) -> list[RestoredRun]:
    """Install the runs of a database whose home is the unpacked backup."""
    unpacked, restored = staged.home, []
    for row in list(raw_sql.select(unpacked, "SELECT id FROM runs")):
        run_id = row["id"]
        with staged.reading() as connection:
            history = chain.valid_prefix(connection, run_id)
        is_from_backup = not home.run(run_id).exists()
        move_if_absent(unpacked.run(run_id), home.run(run_id))
        if not history:
            restored.append(RestoredRun(run_id, 0, is_unfinished=False, lacks_files=False))
            continue
        run = history[-1][1]
        backed_up = manifest.entries.get(run_id, 0) if manifest else run.seq
        lacks_files = is_from_backup and run.seq > backed_up
        restored.append(RestoredRun(run_id, run.seq, run.state not in ENDED, lacks_files))
        if run.host == unpacked.host:
            has_moved_on = _set_later_steps_aside(home, run, warnings)
            if is_from_backup or has_moved_on:
                _reopen_step(
                    home, staged, run, keep_result=run.seq == backed_up and not has_moved_on
                )
            _restore_workspace(home, unpacked, run, warnings, is_outdated=run.seq > backed_up)
    return restored


def keep_the_rest(home: Home, unpacked: Home, known: set[str]) -> None:
    """Keep the files of the runs that have no journal, as when a dump was made before them."""
    for folder in unpacked.runs.glob("*"):
        if folder.name not in known:
            move_if_absent(folder, home.run(folder.name))
            saved = unpacked.root / unsaved_work.FOLDER / folder.name
            move_if_absent(saved, home.run(folder.name) / "unsaved-work")


def move_if_absent(source: Path, target: Path) -> None:
    if source.exists() and not os.path.lexists(target):
        target.parent.mkdir(exist_ok=True)
        source.rename(target)


def _set_later_steps_aside(home: Home, run: Run, warnings: list[str]) -> bool:
    """Move the steps that the journal lacks, or new steps would overwrite them. Return if any."""
    steps = (home.run(run.id) / "steps").glob("*")
    later = [path for path in steps if path.name.isdecimal() and int(path.name) > run.steps]
    if not later:
        return False
    StepProcess(home, run.id).halt()
    aside = Path(tempfile.mkdtemp(prefix="later-steps-", dir=home.run(run.id)))
    for path in later:
        path.rename(aside / path.name)
    warnings.append(
        f"run {run.id} had gone further than its restored journal. It continues with the commits "
        f"that it had made, and the records of those steps are in {aside}."
    )
    return True


def _reopen_step(home: Home, staged: Database, run: Run, *, keep_result: bool) -> None:
    """Have the open step done again, unless it is a coder's whose result can still be read.

    A check's or a reviewer's result holds only for the very files that it ran on.
    """
    if run.step and run.kind in CODER_KINDS:
        exit_record = home.step(run.id, run.step.step) / "exit.json"
        if exit_record.exists() and not keep_result:
            exit_record.rename(exit_record.with_name("exit-before-restore.json"))
    elif run.open_steps and not (run.stopped or run.state == QUEUED):
        detail = "the run was restored from a backup"
        ends: list[StepEnded] = [
            SideStepDropped(detail=detail, step=each.step, phase=each.phase, is_out_of_turn=True)
            for each in run.side_starts
        ]
        if run.step:
            ends.append(StepInterrupted(detail=detail))
        with Journal.claim(staged, run.id) as journal:
            for event in ends:
                journal.append(event, next_state(journal.run, event), user(), Secrets())


def _restore_workspace(
    home: Home, unpacked: Home, run: Run, warnings: list[str], *, is_outdated: bool
) -> None:
    """Make a workspace that had unsaved work. If that cannot be done, keep the work's files."""
    saved = unpacked.root / unsaved_work.FOLDER / run.id
    if not saved.is_dir() or home.workspace(run.id).exists():
        return
    reason = "its journal is newer"
    if not is_outdated:
        try:
            unsaved_work.restore(home, run, saved)
            return
        except LoopdError as error:
            reason = str(error).rstrip(".")
    home.run(run.id).mkdir(exist_ok=True)
    kept = Path(tempfile.mkdtemp(prefix="unsaved-work-", dir=home.run(run.id)))
    saved.rename(kept)
    warnings.append(
        f"run {run.id} continues from its last commit, since {reason}. What only its workspace had "
        f"is in {kept}."
    )
