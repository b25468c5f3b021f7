"""The read side: status, history, logs, statistics and verification. It changes no run."""
