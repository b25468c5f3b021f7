"""The supervisor's code. It runs without loopd, so it imports only the standard library."""
