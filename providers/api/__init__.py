"""loopd's own agent for model APIs. It runs under the supervisor, like any CLI."""
