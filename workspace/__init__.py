"""Git worktrees, supervised processes and the jail."""
