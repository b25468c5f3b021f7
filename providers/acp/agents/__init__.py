"""The agents that are built in, with what is particular to each."""
