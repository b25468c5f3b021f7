"""Decides when runs are driven: the queue, batches, schedules, and what is told of them."""
