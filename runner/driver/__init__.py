"""The loop that advances a run, and what only that loop uses."""
