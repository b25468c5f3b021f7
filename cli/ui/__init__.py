"""The dashboard. It uses the same queries and operations as the commands."""
