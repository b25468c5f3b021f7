"""Merges into a run's branch: its parents, a moved base, and an integration's members."""
