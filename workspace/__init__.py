"""Git and its worktrees, forges, supervised processes and the sandbox."""
