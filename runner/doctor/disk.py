"""Says how much the home takes, and what would free it."""

from loopd.common.text import file_size
from loopd.config.schema import Config
from loopd.queries import disk_usage
from loopd.runner.doctor.check import Check
from loopd.storage.home import Home

LARGE_BYTES = 5 * 10**9
_PARTS_SHOWN = 4


def check_home(home: Home, config: Config) -> Check:
    usage = disk_usage.of_home(home)
    largest = usage.parts.most_common(_PARTS_SHOWN)
    parts = ", ".join(f"{file_size(size)} for {name}" for name, size in largest if size)
    detail = f"The home {home.root} takes {file_size(usage.parts.total())}: {parts}."
    if not usage.of_finished_runs:
        return Check("disk", "ok", detail)
    fix = f"`loopd clean -y` frees up to {file_size(usage.of_finished_runs)} of finished runs."
    if config.auto_clean is None:
        fix += ' With auto_clean = "7d" in the config, the daemon does that.'
    if usage.of_finished_runs < LARGE_BYTES:
        return Check("disk", "ok", f"{detail} {fix}")
    return Check("disk", "warning", detail, fix)
