"""`loopd attach`."""

import sys
from dataclasses import replace

import click

from loopd.cli import completion, options
from loopd.cli.commands.resume import resume
from loopd.cli.terminal import final_output, questions, screen
from loopd.cli.terminal.pty_relay import PrivateTerminal
from loopd.cli.terminal.run_progress import RunProgress
from loopd.common.errors import InputError, Interrupted
from loopd.queries import branch_status
from loopd.runner.operations.attach import Attachment, Program, holding
from loopd.statemachine.states import CANCELLED, DONE
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.liveness import Liveness


@click.command()
@click.argument("run", shell_complete=completion.runs)
@click.option("--shell", is_flag=True, help="Open a shell there, whatever the engine is.")
@click.option("-y", "--yes", is_flag=True, help="Resume afterwards, and ask before no phase.")
@screen.json_option
@click.pass_context
def attach(ctx: click.Context, run: str, shell: bool, yes: bool, as_json: bool) -> None:
    """Pause a run, and open its coder's conversation in its workspace and its sandbox.

    An engine with no interactive mode gives you a shell. When you leave, loopd offers to resume the
    run, and then gates and reviews what has changed.

    \b
    Examples:
      loopd attach k3v9x2qa
      loopd attach request-tracing --shell -y
    """
    home = Home()
    run_id = run_queries.find(home, run).id
    if not (options.has_terminal() and sys.stderr.isatty()):
        raise InputError(
            "attach needs a terminal on stdin and stderr. Without one, guide the run with "
            f'`loopd tell {run_id} "..."`.'
        )
    progress = RunProgress(quiet=True, err=True)
    with holding(Database(home), run_id, progress) as attachment:
        progress.close()
        _work(attachment, attachment.program(wants_shell=shell))

    row = run_queries.find(home, run_id)
    has_nothing_to_do = row.state == CANCELLED or (
        row.state == DONE
        and not (row.pending_messages or branch_status.detailed_view(home, row).edited)
    )
    wants_resume = not has_nothing_to_do and (yes or _confirm(f"Resume run {run_id}?"))
    if wants_resume:
        for_a_daemon = row.managed and Liveness(home).has_daemon_for(row)
        ctx.invoke(resume, runs=(run_id,), yes=yes, as_json=as_json, queue=for_a_daemon)
    final_output.print_runs(home, [run_id], as_json=as_json, single=True)


def _work(attachment: Attachment, program: Program) -> None:
    """Give the user the program until they leave it."""
    screen.echo(screen.safe(_introduction(attachment, program)), err=True)
    with PrivateTerminal() as terminal, attachment.running(program, terminal.path) as session:
        terminal.relay(session.is_running)
    if terminal.is_abandoned:
        raise Interrupted(f"attach was ended. To go on: loopd resume {attachment.journal.run.id}")
    for warning in attachment.warnings():
        screen.warn(warning)
    exit = attachment.last_exit()
    if program.conversation and exit.ended == "exited" and 0 < exit.code < 125:
        question = f"{program.selection.name} has failed. Its conversation may be gone. Start anew?"
        wants_another = _confirm(question)
        if wants_another:
            _work(attachment, replace(program, conversation=None))


def _introduction(attachment: Attachment, program: Program) -> str:
    what = f"{program.selection.name} in {'its' if program.conversation else 'a new'} conversation"
    opening = f"Opening {'a shell' if program.is_shell else what}, in {attachment.workspace}."
    return f"{program.note} {opening} Exit it to return to loopd.".lstrip()


def _confirm(question: str) -> bool:
    try:
        return questions.confirm(screen.safe(question), give_up=lambda: False)
    except KeyboardInterrupt:
        screen.echo(err=True)
        return False
