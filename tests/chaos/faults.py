"""The faults. Each is a context manager that takes something away, and gives it back."""

import re
import sqlite3
import threading
import time
from contextlib import closing, contextmanager

from chaos import disks

REFILL_SECONDS = 0.2


@contextmanager
def _full(disk):
    """Keep a disk full, as a program does that goes on writing."""
    path = disk / "filler"
    over = threading.Event()

    def refill():
        while not over.wait(REFILL_SECONDS):
            disks.fill(file)

    with path.open("wb") as file:
        disks.fill(file)
        thread = threading.Thread(target=refill)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
            path.unlink()


def home_disk(world, fault):
    return _full(world.home.parent)


def repository_disk(world, fault):
    return _full(world.repo.parent)


@contextmanager
def repository(world, fault):
    away = world.repo.rename(world.repo.with_name("moved"))
    try:
        yield
    finally:
        assert not world.repo.exists(), f"loopd has created {world.repo} while that was away"
        away.rename(world.repo)


@contextmanager
def remote(world, fault):
    world.remote.refusal = fault.variant
    if fault.variant == "refused":
        world.remote.stop()
    try:
        yield
    finally:
        world.remote.refusal = None
        if fault.variant == "refused":
            world.remote.start()


@contextmanager
def model(world, fault):
    world.model.overloaded = True
    try:
        yield
    finally:
        world.model.overloaded = False


def database(world, fault):
    return _stopped(world.postgres) if world.postgres else _locked(world.home / "loopd.db")


@contextmanager
def _stopped(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


@contextmanager
def _locked(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        while not connection.in_transaction:
            try:
                connection.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError:  # a frozen writer or a full disk is in the way
                time.sleep(0.1)
        yield


@contextmanager
def package(world, fault):
    world.installation.uninstall()
    try:
        yield
    finally:
        world.installation.install()


@contextmanager
def freeze(world, fault):
    with world.daemon.held():
        frozen = world.daemon.freeze()
        try:
            yield
        finally:
            world.daemon.thaw(frozen)


@contextmanager
def kill_loopd(world, fault):
    with world.daemon.held():
        world.daemon.kill_daemon()
        yield


@contextmanager
def kill_all(world, fault):
    with world.daemon.held():
        commands = world.daemon.kill_everything()
        # A supervisor's command line has the folder of its step. A lost clean check is no
        # excuse for the reviewer beside it, so only steps with a prompt count.
        lost = re.findall(r"/runs/(\w+)/steps/(\d+)", "\n".join(commands))
        fault.lost_runs = {
            run
            for run, step in lost
            if (world.home / f"runs/{run}/steps/{step}/prompt.md").exists()
        }
        yield


@contextmanager
def processes(world, fault):
    limit = world.daemon.cgroup / "pids.max"
    limit.write_text("0")
    try:
        yield
    finally:
        limit.write_text("max")


_ALL = (
    home_disk, repository_disk, repository, remote, model, database, package, freeze, kill_loopd,
    kill_all, processes,
)  # fmt: skip
KINDS = {function.__name__.replace("_", "-"): function for function in _ALL}
