"""`loopd eval`: compares configurations on tasks from a repository's own history."""
