"""Engines. Each builds a command line and reads what it printed."""
