"""Engines. Each one builds an agent's command line and parses the agent's output."""
