"""The text that loopd writes for agents and for pull requests."""
