"""Says what an agent may reach: in the run's sandbox, or else under Landlock."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from loopd.config import sandboxing
from loopd.providers import servers
from loopd.providers.engine import Call, Command, Engine, Role, SandboxNeeds
from loopd.runner.base.context import Context
from loopd.runner.base.engine_choice import EngineSelection, program_in_container
from loopd.runner.base.engine_home import EngineHome
from loopd.workspace import files, forge_logins
from loopd.workspace.sandbox import HOST, Access, Network, Sandbox, installation, landlock
from loopd.workspace.steps import Job


def home_of(context: Context, role: Role, kind: str | None) -> Path | None:
    """Return the folder that replaces the user's own for an engine, if the run has a sandbox."""
    suffix = "" if role == "coder" else context.reviewer_suffix
    folder = context.run_folder / sandboxing.ENGINE_HOMES / f"{role}-{kind}{suffix}"
    return folder if context.sandbox.is_on else None


def job_for(
    context: Context, selection: EngineSelection, call: Call, timeout: float
) -> tuple[Job, Command]:
    """Return the job that carries out a call where it has to run, and the engine's command."""
    engine, launcher = selection.engine, []
    sandbox: Sandbox = HOST
    if call.home:
        engine.check_sandbox(call.role, call.user_checkouts)
        home = EngineHome(call.home)
        needs = _adapters_needs(engine) | engine.sandbox_needs(call)
        launcher = home.fill(needs)
        command, sandbox = _in_runs_sandbox(context, selection, call, needs)
    else:
        command = engine.command(call)
        if selection.sandboxed:
            sandbox = _under_landlock(context, engine, call, command)
        named = list(_adapters_needs(engine).variables)
        withheld = forge_logins.unless_listed(context.workspace.source.withheld, named)
        sandbox = sandbox.with_access(withheld=withheld)
    job = Job(
        [command.argv],
        cwd=str(command.cwd or call.cwd),
        timeout=timeout,
        stdin=str(call.prompt_file),
        last_lines=command.last_lines,
        grace=context.config.result_grace,
        sandbox=sandbox,
        launcher=launcher,
    )
    return job, command


def _adapters_needs(engine: Engine) -> SandboxNeeds:
    adapter = engine.adapter
    return SandboxNeeds(
        servers=[*adapter.servers, *filter(None, [adapter.base_url])],
        variables=[*adapter.variables, *filter(None, [adapter.api_key_env])],
        read=list(map(Path, adapter.read)),
    )


def _in_runs_sandbox(
    context: Context, selection: EngineSelection, call: Call, needs: SandboxNeeds
) -> tuple[Command, Sandbox]:
    assert call.home is not None
    engine = selection.engine
    can_nest = needs.nesting and context.sandbox.common.can_nest()
    command = engine.command(replace(call, can_nest=can_nest))
    if call.role == "coder":
        sandbox = context.sandbox.in_workspace(call.cwd)
    else:
        sandbox = context.sandbox.for_reader(context.reviewer_suffix).allowing(read=[call.cwd])
    sandbox = sandbox.allowing(
        read=[call.prompt_file, *filter(None, [call.inbox]), *needs.read],
        write=[call.exchange, call.state, call.home, *map(Path, engine.adapter.write)],
    )
    access, argv = sandbox.access, []
    for owner, part in _programs(engine, call, command):
        words = _not_from_an_agent(context, part, access.write)
        if context.config.sandbox.kind == "container":
            program = program_in_container(context.config, selection.name, owner, call.role)
            sandbox = sandbox.allowing(read=[*program.mounts, *installation.scripts(words[1:])])
            argv += program.command(part) if part[0] == owner.program(call.role) else part
        else:
            own = _installation(context, owner, words)
            sandbox = sandbox.with_access(tools=(*sandbox.access.tools, *own))
            argv += part
    network = access.network or Network()
    sandbox = sandbox.with_access(
        variables=(*access.variables, *needs.variables),
        network=replace(network, servers=servers.addresses(needs.servers)),
        nesting=can_nest,
    )
    argv = [*_linking(call.home, needs.links), *argv]
    return replace(command, argv=argv, env={**command.env, **needs.env}), sandbox


def _programs(engine: Engine, call: Call, command: Command) -> list[tuple[Engine, list[str]]]:
    """Return each program that a command starts, with its part of the command."""
    client = engine.client()
    if client is None or call.interactive:
        return [(engine, command.argv)]
    own = client.command(call).argv
    return [(client, own), (engine, command.argv[len(own) :])]


def _linking(home: Path, names: Sequence[str]) -> list[str]:
    """Return the words that link these paths into `$HOME`, before they run a command.

    Setup and the gates have the same `$HOME`, but for them the links lead nowhere.
    """
    lines: list[str] = []
    for name in names:
        paths = (name, *Path(name).parents)
        link, folder, *_ = in_home = [f'"$HOME"/{shlex.quote(str(each))}' for each in paths]
        # A folder on the way may be a link to the user's own, from `read` or `write`.
        lines += (f"{{ [ ! -L {each} ] || rm {each}; }} &&" for each in reversed(in_home[1:-1]))
        target = shlex.quote(str(home / name))
        lines.append(f"mkdir -p {folder} && rm -rf {link} && ln -s {target} {link} &&")
    return ["/bin/sh", "-c", " ".join([*lines, 'exec "$@"']), "sh"] if lines else []


def _under_landlock(context: Context, engine: Engine, call: Call, command: Command) -> Sandbox:
    """A reviewer reads only the code and its own files. A coder reads all, and writes its own."""
    for folder in engine.own_files()[:1]:  # a rule can name only what exists
        folder.mkdir(parents=True, exist_ok=True)
    write = [call.exchange, call.state, *engine.own_files(), *map(Path, engine.adapter.write)]
    if call.role == "coder":
        read, write = [Path("/")], [call.cwd, *landlock.TERMINALS, *write]
    else:
        read = [call.cwd, call.prompt_file, *map(Path, engine.adapter.read)]
        read += engine.own_settings(call.user_checkouts)
        for owner, part in _programs(engine, call, command):
            read += _installation(context, owner, _not_from_an_agent(context, part, []))
    scratch = {"TMPDIR": str(files.empty_folder(call.exchange / "tmp"))}
    return landlock.Landlock(Access(read=tuple(read), write=tuple(write), env=scratch))


def _not_from_an_agent(context: Context, argv: list[str], write: Sequence[Path]) -> list[str]:
    """Return a command with no path at which an agent could have left a link to a private file."""
    folders = (*write, context.workspace.path, context.run_folder)
    return ["" if any(map(Path(word).is_relative_to, folders)) else word for word in argv]


def _installation(context: Context, engine: Engine, argv: list[str]) -> list[Path]:
    private = (Path.home(), context.home.root, context.repository.root)
    return [*installation.of(argv, private, engine.adapter.env.get("PATH")), *engine.installation()]
