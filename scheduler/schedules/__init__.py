"""Cron schedules, and the batches that they trigger."""
