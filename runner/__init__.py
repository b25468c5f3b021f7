"""Drives one run: configuration, prompts, the phases and the driver loop."""
