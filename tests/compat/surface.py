"""Lists all that users' programs may rely on, one line each. `make promises` adds new lines."""

import asyncio
import dataclasses
import inspect
import json
import re
import tempfile
import typing
from pathlib import Path

import click
import pydantic

from loopd import api
from loopd.cli.main import loopd
from loopd.cli.mcp.permissions import Permissions
from loopd.cli.mcp.server import ToolServer
from loopd.config import engine_flags, pipelines, schema, templates
from loopd.providers import engine, registry
from loopd.queries.run_view import RunView
from loopd.scheduler.batches.model import Keys
from loopd.scheduler.evaluation.results import EvalResults
from loopd.scheduler.report.model import Report
from loopd.statemachine import events
from loopd.storage.home import Home
from support import plugin_example
from support.generated_docs import DOCS
from support.night import Night, wait_for_release
from support.project import Project, approve, reject

PROMISES = Path(__file__).with_name("promises.txt")
# The keys inside these are data, such as the names of phases.
KEYS_WITH_FREE_FORM_VALUES = ("data", "prompts", "stops", "declines")
JSON_COMMANDS = """status
status done
history done
history --commit loopd/done
logs done
diff done
path done
verify
report
stats
workers
clean
doctor
schedule list
run -t x --dry-run
serve --install
integrate done --dry-run
integrate done -y
tell then-blocked hello"""
# Their types also give the keys and values that no sample has. `sync` and `attach` print runs.
JSON_TYPES = {"status RUN": RunView, "report": Report, "eval": EvalResults}


def commands(command=loopd, path="loopd"):
    """Yield a line for each command, option, argument and choice."""
    yield f"command {path}"
    for parameter in command.params:
        names = parameter.opts if isinstance(parameter, click.Option) else [parameter.name.upper()]
        yield from (f"command {path} {name}" for name in names)
        for choice in getattr(parameter.type, "choices", ()):
            yield f"command {path} {names[-1]} {choice}"
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from commands(command.get_command(None, name), f"{path} {name}")


def fields(model, path, *, with_values=False):
    """Yield a line for each field of a model, and of the models inside it."""
    model.model_rebuild()
    for name, field in model.model_fields.items():
        key = f"{path}{field.alias or name}"
        yield key
        for part in set(_parts(field.annotation)):
            if inspect.isclass(part) and issubclass(part, pydantic.BaseModel):
                yield from fields(part, f"{key}.", with_values=with_values)
            elif with_values and isinstance(part, str):
                yield f"{key} = {part}"


def typed_keys(kind, path):
    """Yield a line for each JSON key of a dataclass, and for each of its fixed values."""
    types = typing.get_type_hints(kind)
    for field in dataclasses.fields(kind):
        key = f"{path}{field.name}"
        yield key
        if RunView in kind.__bases__ and field.name in RunView.__dataclass_fields__:
            continue  # what is inside a run's keys is listed once
        for part in _parts(types[field.name]):
            if dataclasses.is_dataclass(part):
                yield from typed_keys(part, f"{key}.")
            elif isinstance(part, str):
                yield f"{key} = {part}"


def _parts(annotation):
    """Yield the types in an annotation, and the values of each `Literal` in it."""
    parts = typing.get_args(annotation)
    if typing.get_origin(annotation) is typing.Annotated:
        parts = parts[:1]
    if not parts:
        yield annotation
    for part in parts:
        yield from _parts(part)


def engines():
    """Yield a line for each built-in engine, each kind of adapter, and each role."""
    yield from (f"config engines.name = {name}" for name in registry.BUILT_IN)
    yield from (f"config adapters.kind = {kind}" for kind in registry.KINDS)
    for role in (engine_flags.DEFAULT, *pipelines.ROLES.values(), pipelines.ESCALATION.name):
        yield f"config engines.{role}"


def mcp_tools(project):
    """Yield a line for each tool that the server lists, and for its arguments and result fields."""
    server = ToolServer(Home(project.home), Permissions(repos=(), is_inside_a_run=False))
    for tool in asyncio.run(server.list_tools()):
        yield f"mcp {tool.name}"
        yield from (f"mcp {tool.name}({name})" for name in tool.input_schema["properties"])
        yield from (f"mcp {tool.name}: {name}" for name in tool.output_schema["properties"])


def variables():
    """Yield a line for each variable that the manual names and the source has as a string."""
    pages = (*DOCS.glob("guides/*.md"), *DOCS.glob("reference/*.md"))
    manual = "".join(page.read_text() for page in pages)
    packages = (file.parent for file in DOCS.parent.glob("*/__init__.py"))
    source = "".join(file.read_text() for folder in packages for file in folder.rglob("*.py"))
    for name in set(re.findall(r'"((?:LOOPD|GITEA)_[A-Z_]+)"', source)):
        if re.search(rf"\b{name}\b", manual):
            yield f"variable {name}"


def python_names(module):
    """Yield a line for each public name of a module, and for its parameters or attributes."""
    for name in module.__all__:
        value = getattr(module, name)
        path = f"python {module.__name__}.{name}"
        yield path
        if inspect.isfunction(value):
            yield from (f"{path}({parameter})" for parameter in _parameter_names(value))
        elif inspect.isclass(value) and issubclass(value, pydantic.BaseModel):
            yield from fields(value, f"{path}.")
        elif inspect.isclass(value) and not issubclass(value, Exception):
            attributes = set(vars(value))
            if dataclasses.is_dataclass(value):
                attributes |= {field.name for field in dataclasses.fields(value)}
            yield from (f"{path}.{each}" for each in attributes if not each.startswith("_"))


def _parameter_names(function):
    """Yield the names of the parameters. `**options: Unpack[Options]` gives those of `Options`."""
    for parameter in inspect.signature(function).parameters.values():
        unpacked = typing.get_args(parameter.annotation)
        if parameter.kind is parameter.VAR_KEYWORD and unpacked:
            yield from unpacked[0].__annotations__
        else:
            yield parameter.name


def keys(document, path):
    """Yield the path of each key in a JSON document."""
    for item in document if isinstance(document, list) else [document]:
        for key, value in item.items() if isinstance(item, dict) else ():
            yield f"{path}{key}"
            if key not in KEYS_WITH_FREE_FORM_VALUES:
                yield from keys(value, f"{path}{key}.")


def printed_keys(project):
    """Yield the JSON keys that each command really prints, in a project with runs of each kind."""
    night = Night(project)
    plugin_example.install(project)
    project.configure(phases=["implement", "gate", "review", "address"], max_rounds=1)
    project.configure(engines={"default": {"name": "acme"}})
    project.script(review=[approve(), reject()], gate="echo passed")
    for name in ("done", "then-blocked"):
        night.task(name, "echo changed > app.txt", "env > $CONTROL/env")
    project.loopd("schedule", "add", "s", "--cron", "@daily", "--batch", night.tasks, "--jobs", "1")
    project.loopd("schedule", "trigger", "s")
    night.serve()
    project.loopd("run", "-t", f"$ {wait_for_release('running')}", "-n", "running", "--queue")
    project.daemons.append(night.daemon())
    night.wait_until_in("running")
    for line in (*JSON_COMMANDS.splitlines(), f"batch {night.tasks} --dry-run"):
        document = project.loopd(*line.split(), "--json", code=None).json
        yield from keys(document, f"json {line.replace(str(night.tasks), 'PATH')}: ")
    entries = [json.loads(line) for line in project.loopd("events", "done").out.splitlines()]
    yield from keys(entries, "json events: ")
    archive = project.root / "backup.tar.gz"
    yield from keys(project.loopd("backup", archive, "--json").json, "json backup: ")
    project.loopd("cancel", "running")
    project.git("init", "-q", "new")
    project.write({"new/Makefile": "test:\n\tgo test\nlint:\n\tgofmt -w .\n"})
    yield from keys(project.loopd("init", "--repo", "new", "--json").json, "json init: ")
    project.env["LOOPD_HOME"] = str(project.root / "restored")
    yield from keys(project.loopd("restore", archive, "--json").json, "json restore: ")


def coder_variables(project):
    """Yield the variables that loopd set for a coder in `printed_keys`. Its mark is internal."""
    names = re.findall(r"^(LOOPD_(?!MARK_)\w+)=", (project.control / "env").read_text(), re.M)
    yield from (f"variable {name} for a coder" for name in names if name not in project.env)


def current(project):
    """Return the lines for the code as it is now."""
    return {
        *commands(),
        *fields(schema.Config, "config ", with_values=True),
        *fields(Keys, "batch ", with_values=True),
        *engines(),
        *(line for name, kind in events.EVENTS.items() for line in fields(kind, f"event {name} ")),
        *(f"placeholder {name}" for name in templates.PLACEHOLDERS),
        *python_names(api),
        *python_names(engine),
        *(line for name, kind in JSON_TYPES.items() for line in typed_keys(kind, f"json {name}: ")),
        *printed_keys(project),
        *coder_variables(project),
        *variables(),
        *mcp_tools(project),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        try:
            lines = current(project) | {*PROMISES.read_text().splitlines()}
        finally:
            project.reboot()
    PROMISES.write_text("".join(f"{line}\n" for line in sorted(lines)))
