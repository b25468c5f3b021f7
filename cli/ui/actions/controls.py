"""What a run's page offers to do with the run."""

from zlib import crc32

from loopd.cli.ui.actions import runs
from loopd.cli.ui.rendering import TemplateContext
from loopd.queries import daemons
from loopd.queries.run_view import RunView
from loopd.statemachine import findings
from loopd.statemachine.run import Run
from loopd.storage.home import Home
from loopd.storage.rows import RunRow


def version(home: Home, row: RunRow) -> str:
    """Return what changes whenever the controls do without a new journal entry."""
    return str(crc32(ascii((daemons.absence(home, row), row.pending_messages)).encode()))


def context(home: Home, row: RunRow, view: RunView, run: Run) -> TemplateContext:
    suggested = runs.suggested_fields(row.remedy)
    return {
        "no_daemon": daemons.absence(home, row),
        "fields": {name: (runs.FIELDS[name].label, value) for name, value in suggested.items()},
        "waivable": findings.waivable(run.progress) if run.pipeline.product != "review" else {},
    }
