"""Small helpers that are independent of runs: errors, text, logging, redaction and URLs."""
