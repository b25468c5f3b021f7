"""States, events, the fold and the transition table. Pure: no I/O and no clock."""
