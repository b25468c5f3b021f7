"""`loopd init`."""

import sys
from dataclasses import replace
from os.path import isfile, lexists
from pathlib import Path

import click

from loopd.cli.terminal import screen
from loopd.common.errors import InputError
from loopd.config import aloop, detect, loader, presets, scaffold
from loopd.config.loader import Values
from loopd.config.schema import ONE_FILE, ShellCommand, shown
from loopd.providers import registry
from loopd.workspace.repository import Repository
from loopd.workspace.sandbox.bubblewrap import Bubblewrap

PROTECTED = ["/loopd.toml", "/.loop/"]
RECOMMENDED = {"prove_tests": True, "auto_clean": "7d"}


@click.command()
@click.option("--repo", default=".", metavar="PATH", help="The repository, if not this one.")
@click.option(
    "--preset", type=presets.as_typed, metavar="P", help="work-item, or a folder of your own."
)
@click.option(
    "--from", "source", type=Path, metavar="FILE", help="An aloop config to convert; node runs it."
)
@screen.json_option
def init(repo: str, preset: str | None, source: Path | None, as_json: bool) -> None:
    """Write a commented loopd.toml with the engine, gate and setup that loopd detects.

    It reads the project's Justfile, Makefile, package scripts, CI workflows, tox, nox and
    pre-commit settings and manifests, and says where each command came from. It runs none.
    Where bubblewrap works, it turns the sandbox on. It also sets `prove_tests` and `auto_clean`.

    \b
    Examples:
      loopd init
      loopd init --preset work-item
      loopd init --from loop.config.mjs
    """
    root = Repository.find(repo).root
    path = root / loader.FILE_NAME
    engines = registry.installed()
    if lexists(path):
        raise InputError(f"{path} exists. Edit it, or delete it to start again.")
    values: Values = {}
    left_out: dict[str, str] = {}
    if source:
        values, left_out = aloop.convert(source if isfile(source) else root / source, root)
    hint = None if source else aloop.hint(root)
    if preset is not None:
        inside = Path(preset).is_relative_to(root)
        values["preset"] = f"./{Path(preset).relative_to(root)}" if inside else preset
    # Detect only what the preset does not set, because this file overrides the preset.
    defaults = loader.of_preset(values.get("preset"), root)
    known = loader.merged(defaults, values)
    guess = _guess_missing(root, known)
    values = _missing_values(guess, engines, known) | values
    users = loader.of_user(root)
    sandbox, about_sandbox = _sandbox(loader.merged(users, known))
    values = loader.merged(sandbox, values)
    values |= {key: value for key, value in RECOMMENDED.items() if key not in users | known}
    with path.open("x", encoding="utf-8") as file:
        file.write(scaffold.render(values, left_out, guess))

    config = loader.validate(loader.merged(defaults, values), str(path), context=ONE_FILE)
    kind = loader.merged(loader.merged(users, known), values).get("sandbox", {}).get("kind", "none")
    gate, setup = config.gate or [], config.setup
    engine = config.choice("default", "coder").name
    task = "-f TASK.md" if config.preset == presets.WORK_ITEM else '--task "..."'
    fields = [
        ("preset", config.preset),
        ("engine", engine or "none found: install one, or describe yours in the file"),
        ("gate", _listed(gate, guess, "gate") or "none found: set `gate` in the file"),
        ("setup", _listed(setup, guess, "setup")),
        ("skipped", "\n".join(each.explanation for each in guess.skipped)),
        *(("left out", f"{key}: {instead}") for key, instead in left_out.items()),
        ("sandbox", about_sandbox),
        ("next", "loopd doctor --learn" if kind != "none" else None),
        ("next" if kind == "none" else "then", f"loopd run {task} --dry-run"),
    ]
    screen.echo(f"Wrote {path}\n{screen.fields(fields)}", err=as_json)
    if guess.gate and not guess.has_tests:
        screen.warn("found no test command. Add one to `gate` in the file.")
    if hint:
        screen.warn(f"{hint} Delete this new {loader.FILE_NAME} first.")
    if as_json:
        left_out_keys = [
            {"key": key, "instead": screen.safe(text)} for key, text in left_out.items()
        ]
        screen.print_json(
            {"path": str(path), "engines": engines, "gate": gate, "setup": setup}
            | {"preset": config.preset, "left_out": left_out_keys}
            | {"detected": guess.proposals, "skipped": guess.skipped, "sandbox": kind}
        )


def _sandbox(known: Values) -> tuple[Values, str]:
    """Return the values that turn the sandbox on if it works here, and what to say of it."""
    chosen = known.get("sandbox", {}).get("kind")
    if chosen:
        return {}, f"{chosen}, as your own config or the preset says"
    if sys.platform != "linux":
        return {}, 'off: with Podman or Docker, set kind = "container" and an `image` in the file'
    problem = Bubblewrap().problem()
    if problem:
        return {}, f"off: {problem}. Then run `loopd doctor --learn`"
    about = "bubblewrap: steps see none of your other files, and only the hosts that you allow"
    return {"sandbox": {"kind": Bubblewrap.kind}}, about


def _guess_missing(root: Path, known: Values) -> detect.Guess:
    if "gate" in known:
        return detect.Guess()
    guess = detect.guess(root)
    return replace(guess, proposals=[each for each in guess.proposals if each.key not in known])


def _listed(commands: list[ShellCommand], guess: detect.Guess, key: str) -> str:
    """Return the commands of a key, each with its source if it was detected."""
    detected = [f"{each.command}  ({each.explanation})" for each in guess.under(key)]
    return "\n".join(detected) or ", ".join(map(shown, commands))


def _missing_values(guess: detect.Guess, engines: list[str], known: Values) -> Values:
    detected = {
        "gate": guess.gate,
        "setup": guess.setup,
        "protect": PROTECTED,
        "engines": {"default": {"name": engines[0]}} if engines else None,
    }
    return {key: value for key, value in detected.items() if value and key not in known}
