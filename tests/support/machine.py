"""A project on a machine whose power can be cut."""

import os
import random
import time
from contextlib import contextmanager, suppress
from functools import partial

import psutil

from support.disk import Disk, join_namespace
from support.project import Project


def _enter_machine(namespace, cwd, boot_time, prelude):
    join_namespace(namespace, cwd)
    if boot_time is not None:
        psutil.boot_time = lambda: boot_time
    if prelude:
        prelude()


class Machine(Project):
    """The repository and LOOPD_HOME are on `disk`. The scripts and their records are not."""

    def __init__(self, disk):
        super().__init__(disk.root, storage=disk.path)
        self.disk = disk
        self.boot_time = None
        """What each forked loopd gets from `psutil.boot_time`, if not the real time."""

    def _start(self, args, *, cwd, prelude=None, **streams):
        # The fork server cannot see the disk, so a fork must join before it goes to its folder.
        enter = partial(_enter_machine, self.disk.namespace, cwd, self.boot_time, prelude)
        return super()._start(args, cwd=self.root, prelude=enter, **streams)

    def processes(self):
        """Also find a child of loopd that has not yet got its own environment."""
        found = set(super().processes())
        for pid in set(psutil.pids()) - {os.getpid()}:
            with suppress(psutil.Error, OSError):
                if self.disk.is_visible_to(pid):
                    found.add(psutil.Process(pid))
        return list(found)

    def cut_power(self, survivors, *, new_boot=True, rng=None):
        """Kill everything, and lose what is not on the disk.

        Without `new_boot`, loopd cannot tell from the boot time that the machine has restarted.
        """
        self.reboot()
        if new_boot:
            self.boot_time = time.time()
        self.disk.cut(survivors, rng or random.Random(0))


@contextmanager
def running_machine(root, kind=Disk):
    with kind(root) as disk:
        machine = Machine(disk)
        try:
            yield machine
        finally:
            machine.reboot()
