"""What a user can do to a run: create, resume, stop, fork and clean."""
