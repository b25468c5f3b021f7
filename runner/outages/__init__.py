"""Tells a run's own fault from an outage of something that it needs, and finds the outage's end."""
