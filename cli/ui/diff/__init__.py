"""The diff viewer on the page of a run."""
