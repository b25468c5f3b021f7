"""Lists all that users' programs may rely on, one line each. `make promises` adds new lines."""

import dataclasses
import inspect
import tempfile
import typing
from pathlib import Path

import click
import pydantic

from loopd import api
from loopd.cli.main import loopd
from loopd.config import schema, templates
from loopd.providers import engine
from loopd.scheduler.batches.model import Keys
from loopd.statemachine import events
from support import plugin_example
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
serve --install"""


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


def fields(model, path):
    """Yield a line for each field of a model, and of the models inside it."""
    model.model_rebuild()
    for name, field in model.model_fields.items():
        key = f"{path}{field.alias or name}"
        yield key
        for inner in set(_models(field.annotation)):
            yield from fields(inner, f"{key}.")


def _models(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, pydantic.BaseModel):
        yield annotation
    for part in typing.get_args(annotation):
        yield from _models(part)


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
        night.task(name, "echo changed > app.txt")
    project.loopd("schedule", "add", "s", "--cron", "@daily", "--batch", night.tasks, "--jobs", "1")
    project.loopd("schedule", "trigger", "s")
    night.serve()
    project.loopd("run", "-t", f"$ {wait_for_release('running')}", "-n", "running", "--queue")
    project.daemons.append(night.daemon())
    night.wait_until_in("running")
    for line in (*JSON_COMMANDS.splitlines(), f"batch {night.tasks} --dry-run"):
        document = project.loopd(*line.split(), "--json", code=None).json
        yield from keys(document, f"json {line.replace(str(night.tasks), 'PATH')}: ")
    project.loopd("cancel", "running")
    project.git("init", "-q", "new")
    project.write({"new/Makefile": "test:\n\tgo test\nlint:\n\tgofmt -w .\n"})
    yield from keys(project.loopd("init", "--repo", "new", "--json").json, "json init: ")


def current(project):
    """Return the lines for the code as it is now."""
    return {
        *commands(),
        *fields(schema.Config, "config "),
        *fields(Keys, "batch "),
        *(line for name, kind in events.EVENTS.items() for line in fields(kind, f"event {name} ")),
        *(f"placeholder {name}" for name in templates.PLACEHOLDERS),
        *python_names(api),
        *python_names(engine),
        *printed_keys(project),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        try:
            lines = current(project) | {*PROMISES.read_text().splitlines()}
        finally:
            project.reboot()
    PROMISES.write_text("".join(f"{line}\n" for line in sorted(lines)))
