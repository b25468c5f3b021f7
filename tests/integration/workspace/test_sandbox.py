"""The program that enters the sandbox and then starts a command."""

import subprocess
import sys

import pytest

from loopd.workspace.sandbox import landlock
from support.prerequisites import require

# Which modules are loaded already differs between Pythons, so this refuses each import statement.
WITHOUT_IMPORTS = """
import builtins, landlock, runpy, sys

apply = landlock.Ruleset.apply

def refuse(name, *_):
    raise SystemExit(f"{name} is imported in the sandbox")

def apply_and_refuse_imports(ruleset):
    apply(ruleset)
    builtins.__import__ = refuse

landlock.Ruleset.apply = apply_and_refuse_imports
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture
def run(tmp_path):
    require(landlock.is_available(), "Landlock")

    def run(*argv):
        script = landlock.Landlock().wrap([argv], tmp_path, {}).commands[0][3:]
        command = [sys.executable, "-I", "-c", WITHOUT_IMPORTS, *script]
        env = {"PATH": "/usr/bin:/bin"}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


def test_a_command_on_the_path_starts_with_no_import_in_the_sandbox(run):
    assert run("echo", "inside") == (0, "inside\n")


@pytest.mark.parametrize(
    ("program", "reason"),
    [("./mine", "Permission denied"), ("mine", "it is not installed or not executable")],
)
def test_a_command_that_cannot_start_is_named_with_no_import(run, tmp_path, program, reason):
    (tmp_path / "mine").write_text("#!/bin/sh\n")
    (tmp_path / "mine").chmod(0o755)
    assert run(program) == (1, f"cannot start {program} in the sandbox: {reason}\n")
