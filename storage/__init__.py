"""The tables, the journal and the ownership of runs."""
