"""Says what an agent may reach: in the run's sandbox, or else under Landlock."""

from pathlib import Path
from urllib.parse import urlsplit

from loopd.providers.engine import Call, Command, Engine
from loopd.runner.base.context import Context
from loopd.runner.base.engine_choice import EngineSelection
from loopd.workspace import files
from loopd.workspace.sandbox import HOST, Access, Network, Sandbox, installation, landlock


def command_for(
    context: Context, selection: EngineSelection, call: Call
) -> tuple[Command, Sandbox]:
    """Return the command that carries out a call, and where it runs."""
    engine = selection.engine
    command = engine.command(call)
    if context.sandbox.is_on:
        return command, _in_runs_sandbox(context, engine, call, command)
    return command, _under_landlock(context, engine, call, command) if selection.sandboxed else HOST


def _in_runs_sandbox(context: Context, engine: Engine, call: Call, command: Command) -> Sandbox:
    adapter = engine.adapter
    if call.role == "coder":
        sandbox = context.sandbox.in_workspace(call.cwd)
    else:
        sandbox = context.sandbox.for_reader().allowing(read=[call.cwd])
    access, network = sandbox.access, sandbox.access.network or Network()
    server = urlsplit(adapter.base_url or "").netloc
    return sandbox.allowing(
        read=[call.prompt_file, *map(Path, adapter.read)],
        write=[call.exchange, call.state, *map(Path, adapter.write)],
    ).with_access(
        tools=(*access.tools, *_installation(context, command)),
        variables=(*access.variables, *engine.account, *filter(None, [adapter.api_key_env])),
        network=Network(network.hosts, (server,) if server else (), network.ports),
    )


def _under_landlock(context: Context, engine: Engine, call: Call, command: Command) -> Sandbox:
    """A reviewer reads only the code and its own files. A coder reads all, and writes its own."""
    for folder in engine.own_files()[:1]:  # a rule can name only what exists
        folder.mkdir(parents=True, exist_ok=True)
    write = [call.exchange, call.state, *engine.own_files(), *map(Path, engine.adapter.write)]
    if call.role == "coder":
        read, write = [Path("/")], [call.cwd, *landlock.TERMINALS, *write]
    else:
        own = [*_installation(context, command), *map(Path, engine.adapter.read)]
        read = [call.cwd, call.prompt_file, *own]
    scratch = {"TMPDIR": str(files.empty_folder(call.exchange / "tmp"))}
    return landlock.Landlock(Access(read=tuple(read), write=tuple(write), env=scratch))


def _installation(context: Context, command: Command) -> list[Path]:
    return installation.of(command.argv, (Path.home(), context.home.root, context.repository.root))
