"""Runs any agent that speaks the Agent Client Protocol, through a client of loopd's own."""
