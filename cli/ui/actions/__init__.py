"""The dashboard's buttons. Each calls the operation that its command calls."""

from loopd.cli.ui.actions.runs import FIELDS, suggested_fields

__all__ = ["FIELDS", "suggested_fields"]
