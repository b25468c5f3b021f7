"""Reads a batch of tasks, checks it and queues it."""
