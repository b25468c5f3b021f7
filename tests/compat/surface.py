"""All that users' programs may rely on, a line for each. `make promises` adds what is new."""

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
from loopd.scheduler.batches import parse
from loopd.statemachine import events
from support import plugin_example
from support.night import Night, wait_for_release
from support.project import Project, approve, reject

PROMISES = Path(__file__).with_name("promises.txt")
# Their keys are data, such as the names of phases.
OPEN_TABLES = ("data", "prompts", "stops", "declines")
REPORTING = """status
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
    model.model_rebuild()
    for name, field in model.model_fields.items():
        yield (key := f"{path}{field.alias or name}")
        for inner in set(_models(field.annotation)):
            yield from fields(inner, f"{key}.")


def _models(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, pydantic.BaseModel):
        yield annotation
    for part in typing.get_args(annotation):
        yield from _models(part)


def python(module):
    for name in module.__all__:
        thing, path = getattr(module, name), f"python {module.__name__}.{name}"
        yield path
        if inspect.isfunction(thing):
            for parameter in inspect.signature(thing).parameters.values():
                more = typing.get_args(parameter.annotation) if parameter.kind == 4 else ()
                names = more[0].__annotations__ if more else [parameter.name]
                yield from (f"{path}({each})" for each in names)
        elif inspect.isclass(thing) and issubclass(thing, pydantic.BaseModel):
            yield from fields(thing, f"{path}.")
        elif inspect.isclass(thing) and not issubclass(thing, Exception):
            own = (
                [f.name for f in dataclasses.fields(thing)]
                if dataclasses.is_dataclass(thing)
                else []
            )
            yield from (f"{path}.{each}" for each in {*own, *vars(thing)} if each[0] != "_")


def keys(document, path):
    for item in document if isinstance(document, list) else [document]:
        for key, value in item.items() if isinstance(item, dict) else ():
            yield f"{path}{key}"
            if key not in OPEN_TABLES:
                yield from keys(value, f"{path}{key}.")


def printed(project):
    """The keys of what each command really prints, in a project that has a bit of everything."""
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
    for line in (*REPORTING.splitlines(), f"batch {night.tasks} --dry-run"):
        document = project.loopd(*line.split(), "--json", code=None).json
        yield from keys(document, f"json {line.replace(str(night.tasks), 'PATH')}: ")
    project.loopd("cancel", "running")


def current(project):
    return {
        *commands(),
        *fields(schema.Config, "config "),
        *fields(parse.Keys, "batch "),
        *(line for name, kind in events.EVENTS.items() for line in fields(kind, f"event {name} ")),
        *(f"placeholder {name}" for name in templates.PLACEHOLDERS),
        *python(api),
        *python(engine),
        *printed(project),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        try:
            lines = current(project) | {*PROMISES.read_text().splitlines()}
        finally:
            project.reboot()
    PROMISES.write_text("".join(f"{line}\n" for line in sorted(lines)))
