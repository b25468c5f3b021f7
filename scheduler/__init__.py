"""Decides when runs are driven: several at once, and again after a wait."""
