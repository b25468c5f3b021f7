"""The process that stays outside a sandbox: it starts that, and is its only way to the network."""

ENV_VARIABLE = "LOOPD_SANDBOX_ENV"
"""The sandbox's own environment, as JSON."""
