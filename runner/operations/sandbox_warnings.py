"""Warns of a [sandbox] that gives steps less, or much more, than the user expects."""

import fnmatch
import os
from collections.abc import Iterator
from pathlib import Path

from loopd.common import user_folders
from loopd.common.text import listing
from loopd.config import sandboxing
from loopd.config.schema import Config, SandboxConfig, shown
from loopd.statemachine.pipeline import Pipeline
from loopd.storage.home import Home
from loopd.workspace import forge_logins
from loopd.workspace.sandbox.outside import rules

_LOGINS = [*forge_logins.VARIABLES, "SSH_AUTH_SOCK"]
_LOGINS += """
    ANTHROPIC_API_KEY CLAUDE_CODE_OAUTH_TOKEN OPENAI_API_KEY CODEX_API_KEY GEMINI_API_KEY
    """.split()
_NEED_A_KIND = ("image", "network", "ports", "env", "read", "write")


def of(root: Path, config: Config, pipeline: Pipeline) -> Iterator[str]:
    sandbox = config.sandbox
    if sandbox.kind == "none":
        given = [f"`{key}`" for key in _NEED_A_KIND if getattr(sandbox, key)]
        if given and "kind" not in sandbox.model_fields_set:
            yield (
                f"[sandbox] has {listing(given)} but no `kind`, so there is no sandbox. "
                f'Add kind = "{"container" if sandbox.image else "bubblewrap"}".'
            )
        return
    for pattern in sandbox.env:
        passed = [name for name in fnmatch.filter(_LOGINS, pattern) if name not in sandbox.env]
        if passed:
            yield (
                f'"{pattern}" in `sandbox.env` also passes {listing(passed)} to every step. '
                "List the variables that you mean by name."
            )
    for entry in sandbox.network:
        host, port = rules.split(entry)
        if host in rules.LOOPBACK_NAMES and not port:
            yield (
                f'"{entry}" in `sandbox.network` is the sandbox itself. To reach a server on this '
                "machine, add its port to `ports`."
            )
    yield from _path_warnings(root, sandbox)
    gates = (each for name in pipeline.names("gate") for each in config.gate_commands(name))
    users = [shown(each) for each in (*config.setup, *gates) if "LOOPD_REPO" in shown(each)]
    listed = sandboxing.paths([*sandbox.read, *sandbox.write], root)
    if users and not any(root.is_relative_to(path) or root in path.parents for path in listed):
        yield (
            f"`{users[0]}` uses LOOPD_REPO, but your checkout is not in the sandbox. "
            'Add the files that it needs to `read` under [sandbox], or all with read = ["."].'
        )


def _path_warnings(root: Path, sandbox: SandboxConfig) -> Iterator[str]:
    home = Path.home()
    secret = {
        home: "your home folder",
        Home().root: "loopd's records",
        user_folders.config(): "your config for loopd",
        home / ".ssh": "your ssh keys",
    }
    # What is written there runs later, with all the user's rights.
    trusted = {root: "your checkout", root / ".git": "your repository", **secret}
    for key, named, places in (("read", sandbox.read, secret), ("write", sandbox.write, trusted)):
        for name, path in zip(named, sandboxing.paths(named, root), strict=True):
            real = Path(os.path.realpath(path))
            opened = (
                what
                for place, what in places.items()
                if Path(os.path.realpath(place)).is_relative_to(real)
            )
            what = next(opened, None)
            if not os.access(path, os.F_OK):
                yield (
                    f"`sandbox.{key}` names {name}, which does not exist. Create {path}, or take "
                    "it out of the list."
                )
            elif what:
                yield (
                    f'"{name}" in `sandbox.{key}` is or contains {what}, which undoes the sandbox. '
                    "List only the files or folders that a step needs."
                )
