"""Git and its workspaces, forges, supervised processes and the sandbox."""
