"""Reads the commands that a forge's CI runs for a change."""

import re
from collections.abc import Iterator
from pathlib import Path

from loopd.config.detect import files, shell, tools
from loopd.config.detect.files import Table
from loopd.config.detect.model import Candidate

_WORKFLOWS = (".forgejo/workflows", ".gitea/workflows", ".github/workflows")
_GITLAB_FILE = ".gitlab-ci.yml"
_OTHER_SYSTEM = re.compile("windows|macos", re.IGNORECASE)
# After one of these, a script's lines no longer mean the same by themselves.
_CHANGES_CONTEXT = re.compile(r"(cd|pushd|export|if|for|while|case)\b|.*<<")
_SHELL_SYNTAX = re.compile(r"[$`|;<>&]")
# A job has these for its uploads, and its checks pass without them.
_UPLOAD_TOKEN = re.compile(r"secrets\.(GITHUB|GITEA|FORGEJO|CODECOV|COVERALLS)\w*")


def candidates(root: Path) -> list[Candidate]:
    paths = [path for folder in _WORKFLOWS for path in sorted((root / folder).glob("*.y*ml"))]
    # The main workflow goes first, since the first command for each check is the one proposed.
    paths.sort(key=lambda path: not re.match("ci|test|check|lint|main", path.stem.lower()))
    found = [each for path in paths for each in _of_workflow(path, str(path.relative_to(root)))]
    return [*found, *_of_gitlab(files.yaml_table(root / _GITLAB_FILE))]


def _of_workflow(path: Path, source: str) -> Iterator[Candidate]:
    workflow = files.yaml_table(path)
    if not _runs_for_changes(workflow.get("on")):
        return
    for name, job in files.table(workflow, "jobs").items():
        job = files.table(job)
        if not _is_ordinary(job) or _OTHER_SYSTEM.search(str(job.get("runs-on"))):
            continue
        defaults = files.table(workflow, "defaults", "run") | files.table(job, "defaults", "run")
        earlier: list[str] = []
        for step in files.tables(job.get("steps")):
            if "download-artifact" in str(step.get("uses")):
                break  # the rest works on what another job has built
            folder = (defaults | step).get("working-directory", ".")
            if not _is_ordinary(step) or folder not in (".", "./"):
                continue
            variables = files.table(job, "env") | files.table(step, "env")
            obstacle = _obstacle(job, files.table(workflow, "env") | variables)
            for command in _commands(files.strings(step.get("run"))):
                yield Candidate(
                    command, f"{source}, job {name}", _literal(variables), (*earlier,), obstacle
                )
                earlier.append(command)


def _of_gitlab(config: Table) -> Iterator[Candidate]:
    for name, own in config.items():
        job: Table = {"before_script": config.get("before_script")} | files.table(config, "default")
        for parent in files.strings(files.table(own).get("extends")):
            job |= files.table(config, parent)
        job |= files.table(own)
        is_optional = job.get("allow_failure") == "true" or job.get("when") == "manual"
        if str(name).startswith(".") or is_optional or "environment" in job:
            continue
        before, script = (_flattened(job.get(key)) for key in ("before_script", "script"))
        commands = _commands([*before, *script]) if script else []
        variables = files.table(job, "variables")
        for index, command in enumerate(commands):
            yield Candidate(
                command,
                f"{_GITLAB_FILE}, job {name}",
                _literal(variables),
                (*commands[:index],),
                _obstacle(job, variables),
            )


def _runs_for_changes(triggers: object) -> bool:
    events = files.table(triggers) or dict.fromkeys(files.strings(triggers))
    push = files.table(events, "push")
    for_tags_only = "tags" in push and "branches" not in push
    if "push" in events and not for_tags_only:
        return True
    return bool(events.keys() & {"pull_request", "merge_group", "workflow_call"})


def _is_ordinary(job_or_step: Table) -> bool:
    """Return whether it must pass for every change, unlike a deployment or an experiment."""
    if job_or_step.get("continue-on-error") == "true" or "environment" in job_or_step:
        return False
    condition = str(job_or_step.get("if", ""))
    return not re.search(r"refs/tags|failure\(\)|== *'(windows|macos)", condition, re.IGNORECASE)


def _obstacle(job: Table, variables: Table) -> str | None:
    if job.get("services"):
        return "it needs the job's services"
    values = " ".join(files.strings(list(variables.values())))
    return tools.NEEDS_SECRET if tools.needs_secret(_UPLOAD_TOKEN.sub("", values)) else None


def _commands(scripts: list[str]) -> list[str]:
    """Return the simple commands that would do the same in any shell at the project's top."""
    commands: list[str] = []
    for line in shell.lines("\n".join(scripts)):
        for part in re.sub(r"\s+#[^'\"]*$", "", line).split("&&"):
            command = part.strip()
            if _CHANGES_CONTEXT.match(command):
                return commands
            has_closed_quotes = command.count('"') % 2 == 0 and command.count("'") % 2 == 0
            if has_closed_quotes and not _SHELL_SYNTAX.search(_without_versions(command)):
                commands.append(command)
    return commands


def _without_versions(command: str) -> str:
    """Remove the comparisons in quoted requirements, as in "ruff>=0.5"."""
    return re.sub(r"""(["'])[\w\[\],.-]+[<>][\w<>=,.]+\1""", "", command)


def _literal(variables: Table) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if isinstance(value, str) and "$" not in value and str(name).isidentifier()
    }


def _flattened(script: object) -> list[str]:
    items = script if isinstance(script, list) else [script]
    return [line for item in items for line in files.strings(item)]
