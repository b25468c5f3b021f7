"""The dashboard. It reads through the same queries as the commands, and acts as they do."""
