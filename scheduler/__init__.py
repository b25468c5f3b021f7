"""Decides when runs are driven: the queue, batches and schedules. Also reports on them."""
