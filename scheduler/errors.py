"""Classifies and describes the errors that the scheduler catches so that it can keep running."""

import errno

from loopd.common.errors import DatabaseUnavailable, LoopdError
from loopd.common.log import report_unexpected
from loopd.storage.home import Home


def is_transient(error: Exception) -> bool:
    """Return whether the error is an outage or a full disk, which is no single run's fault."""
    disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return disk_full or isinstance(error, DatabaseUnavailable)


def report_error(error: Exception, home: Home) -> str:
    """Return the message for an error. An unexpected one leaves its traceback in the log file."""
    if isinstance(error, LoopdError | OSError):
        return str(error)
    return report_unexpected(error, home.log_file)
