"""Classifies and describes the errors that the scheduler catches so that it can keep running."""

from loopd.common.errors import DatabaseUnavailable, LoopdError
from loopd.common.log import report_unexpected
from loopd.runner.outages import diagnosis
from loopd.storage.home import Home


def is_transient(error: Exception) -> bool:
    """Return whether the error is of a kind that an outage causes."""
    return isinstance(error, DatabaseUnavailable) or diagnosis.is_transient(error)


def report_error(error: Exception, home: Home) -> str:
    """Return the message for an error. An unexpected one leaves its traceback in the log file."""
    if isinstance(error, LoopdError | OSError) or is_transient(error):
        return str(error)
    return report_unexpected(error, home.log_file)
