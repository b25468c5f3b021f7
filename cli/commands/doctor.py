"""`loopd doctor` and `loopd compat`."""

import sys
import textwrap
from dataclasses import asdict
from pathlib import Path

import click

from loopd.cli import options
from loopd.cli.terminal import questions, run_summary, screen
from loopd.cli.terminal.signals import pause_on_signals
from loopd.common.cost import Cost
from loopd.common.errors import InputError
from loopd.common.text import one_line
from loopd.config import loader, sandbox_table
from loopd.runner.base import engine_choice
from loopd.runner.base.observer import Observer
from loopd.runner.doctor import compat as compat_checks
from loopd.runner.doctor import run_checks, scratch_run
from loopd.runner.doctor.learn import Offer
from loopd.statemachine.results import Usage
from loopd.workspace.repository import Repository

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "unknown": "yellow"}
_STATUS_BY_PASSED = {True: "ok", False: "failed", None: "unknown"}


@click.command()
@click.option("--gate", is_flag=True, help="Also run setup and the gate in a fresh checkout.")
@click.option(
    "--learn",
    is_flag=True,
    help="Run them in the sandbox with the network open, and offer the hosts and ports they use.",
)
@click.option("-y", "--yes", is_flag=True, help="With --learn: write those without asking.")
@click.option("--notify", is_flag=True, help="Also send a test message to each target in `notify`.")
@click.option("--repo", default=".", metavar="PATH", help="The repository, if not this one.")
@options.config
@screen.json_option
def doctor(
    gate: bool, learn: bool, yes: bool, notify: bool, repo: str, config: Path | None, as_json: bool
) -> None:
    """Check git, the database, the config, the engines and the sandbox.

    Each engine gets one tiny model call, since nothing else shows that a login works. If it does,
    the engine no longer counts as rate-limited or logged out. Exits with 1 if a check fails.

    \b
    Examples:
      loopd doctor
      loopd doctor --gate
      loopd doctor --learn
    """
    if yes and not learn:
        raise InputError("--yes only answers the question of --learn. Add that, or leave it out.")
    checks, observer = [], _interruptible_observer()
    offer = Offer() if learn else None
    for check in run_checks(repo, config, observer, gate=gate or learn, notify=notify, offer=offer):
        checks.append(check)
        _print_check(check.status, check.name, check.detail, as_json)
        if check.fix:
            _print_check("", "", f"fix: {check.fix}", as_json)
    healthy = all(check.status != "failed" for check in checks)
    learned = _make_offer(offer, config, observer, yes=yes, as_json=as_json) if offer else None
    if as_json:
        documents = [asdict(check) | {"detail": screen.safe(check.detail)} for check in checks]
        screen.print_json({"ok": healthy, "checks": documents, "learned": learned})
    sys.exit(0 if healthy else 1)


def _make_offer(
    offer: Offer, config: Path | None, observer: Observer, *, yes: bool, as_json: bool
) -> dict[str, object]:
    """Show what `--learn` has found, and write it if the user agrees. Return it for the JSON."""
    path = config or (offer.checkout and offer.checkout / loader.FILE_NAME)
    additions, is_wanted = offer.additions, False
    if additions:
        lines = textwrap.indent(sandbox_table.lines(additions), "    ")
        screen.echo(
            f"\nTo add to {screen.safe(str(path or 'the config'))}:\n\n{lines}", err=as_json
        )
    if additions and path:
        can_ask = not as_json and options.has_terminal()
        is_wanted = yes or (
            can_ask and questions.confirm("Add it?", lambda: observer.request is not None)
        )
        if is_wanted:
            sandbox_table.add(path, additions)
        outcome = "Added." if is_wanted else "Nothing is changed. With -y, loopd adds it."
        screen.echo(outcome, err=as_json)
    return {
        "kind": offer.kind,
        "network": offer.network,
        "ports": offer.ports,
        "written": is_wanted,
    }


@click.command()
@click.option(
    "-e", "--engine", required=True, metavar="NAME", help="A built-in engine or an adapter."
)
@click.option("-m", "--model", metavar="NAME", help="The model to try.")
@click.option("--effort", metavar="LEVEL", help="The model's effort.")
@options.config
@screen.json_option
def compat(
    engine: str, model: str | None, effort: str | None, config: Path | None, as_json: bool
) -> None:
    """Find out which roles a model can fill, with four small tasks in a throwaway repository.

    A coder must turn a gate green, and a planner must write a valid plan. A reviewer must reject a
    broken change and approve a good one. Exits with 1 if the model could not be reached.

    \b
    Example:
      loopd compat --engine local --model qwen3-coder
    """
    values = scratch_run.engine_settings(loader.from_files(_repo_root(), config))
    values = loader.with_flags(values, loader.Flags(engine=engine, model=model, effort=effort))
    checked = loader.validate(values, "the config")
    selection = engine_choice.selection(checked, checked.engines["default"], "reviewer")
    if not compat_checks.is_sandboxed(values):
        screen.warn("this system has no Landlock, so the model's shell runs with all your rights.")

    results = []
    for result in compat_checks.run_sample_tasks(values, _interruptible_observer()):
        results.append(result)
        details = [result.task, one_line(result.detail, 300)]
        _print_check(
            _STATUS_BY_PASSED[result.passed], result.role, "\n".join(filter(None, details)), as_json
        )
    roles = compat_checks.roles(results)
    usage = sum((result.usage for result in results), Usage())
    cost = Cost.sum(result.cost for result in results)
    words = {True: "yes", False: "no", None: "unknown"}
    lines = [
        *((role, words[fits]) for role, fits in roles.items()),
        ("spent", run_summary.format_usage(usage.tokens, cost)),
    ]
    subject = screen.safe("/".join(filter(None, (engine, selection.model))))
    screen.echo(f"\n{subject}\n{screen.fields(lines)}", err=as_json)
    if as_json:
        tasks = [
            {
                "role": result.role,
                "task": result.task,
                "passed": result.passed,
                "detail": result.detail,
            }
            for result in results
        ]
        screen.print_json(
            {
                "engine": engine,
                "model": selection.model,
                "roles": roles,
                "tasks": tasks,
                "confined": compat_checks.is_sandboxed(values),
                "unpriced_calls": cost.unpriced_calls,
            }
            | usage.model_dump(include={"tokens", "cost_usd"})
        )
    sys.exit(1 if None in roles.values() else 0)


def _interruptible_observer() -> Observer:
    observer = Observer()
    pause_on_signals([observer])
    return observer


def _repo_root() -> Path:
    try:
        return Repository.find(".").root
    except InputError:
        return Path.cwd()


def _print_check(status: str, name: str, text: str, err: bool) -> None:
    label = f"{screen.styled(f'{status:<7}', _COLOURS.get(status))}  {screen.safe(name):<15}"
    screen.echo(f"{label}  {screen.safe(text)}".replace("\n", "\n" + " " * 26), err=err)
