"""A run's inputs: its settings, task, prompt templates and repository."""
