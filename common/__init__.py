"""Small helpers that know nothing of runs: errors, text, redaction and URLs."""
