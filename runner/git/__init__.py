"""A run's work in git: its base, its changes, rebasing, squashing and publishing."""
