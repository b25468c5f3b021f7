"""What a user can do to a run or a home: create, resume, stop, fork, clean and back up."""
