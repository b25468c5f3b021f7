"""Builds the command that starts a sandbox together with its proxy."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from loopd.workspace.environment import clean_environment
from loopd.workspace.sandbox import Network, Wrapped, entry, inside, records
from loopd.workspace.sandbox.outside import ENV_VARIABLE


def command(
    kind: str,
    argv: Sequence[str],
    network: Network,
    env: Mapping[str, str],
    step: Path | None,
    **details: object,
) -> Wrapped:
    """Return the command for `entry.py`. `kind` names the module of `outside/` that starts it."""
    job = {
        "kind": kind,
        "argv": argv,
        "proxy_port": inside.PROXY_PORT,
        "log": step and str(step / records.NETWORK_LOG),
        **asdict(network),
        **details,
    }
    # The proxy needs the user's own proxy settings. A login must not be on a command line.
    marks = {name: value for name, value in env.items() if name.startswith("LOOPD_MARK_")}
    outer = {**clean_environment(), **marks, ENV_VARIABLE: json.dumps(env)}
    return Wrapped([[sys.executable, "-I", "-S", entry.__file__, json.dumps(job)]], outer)
