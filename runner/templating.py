"""Prompt templates: where they come from, and how their placeholders are filled."""

import re
from collections.abc import Mapping
from pathlib import Path

from loopd.runner import textfile
from loopd.runner.config import Config
from loopd.runner.pipelines import BUILT_IN, ROLES
from loopd.statemachine.errors import InputError
from loopd.statemachine.pipeline import Pipeline
from loopd.statemachine.wording import nearest

OVERRIDES = ".loop/prompts"
PLACEHOLDERS = (
    "TASK TASK_FILE TASK_NAME TASK_DIR TASK_CONTEXT BRANCH BASE_BRANCH REPO REMOTE RUN_DIR "
    "GATE_COMMANDS GATE_STATUS ROUND MAX_ROUNDS FINDINGS SINCE_SHA VERDICT_FILE REVIEW_FILE"
).split()
_PLACEHOLDER = re.compile(r"\{\{ *(\w+) *\}\}")


def read_templates(repo: Path, config: Config, pipeline: Pipeline) -> dict[str, str]:
    return {name: _read(repo, config, name) for name in pipeline.names(*ROLES)}


def used_in(template: str) -> set[str]:
    return set(_PLACEHOLDER.findall(template))


def fill(template: str, values: Mapping[str, str]) -> str:
    """In one pass, so that a value is never expanded again."""
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), template)


def _read(repo: Path, config: Config, phase: str) -> str:
    own = config.phase[phase].prompt if phase in config.phase else None
    path = repo / (own or f"{OVERRIDES}/{phase}.md")
    if not path.exists():
        if phase not in BUILT_IN:
            raise InputError(f"the phase {phase!r} has no prompt. Write one in {path}.")
        path = Path(__file__).with_name("templates") / f"{phase}.md"
    template = textfile.without_front_matter(textfile.read(path, "prompt file"))
    if not template.strip():
        raise InputError(f"the prompt file {path} is empty. Write the prompt, or delete the file.")
    for name in sorted(used_in(template) - set(PLACEHOLDERS)):
        # Another `{{name}}` in lower case is left alone: it may be an example of a web template.
        if name.isupper() or name.upper() in PLACEHOLDERS:
            hint = nearest(name.upper(), PLACEHOLDERS) or f" Use: {', '.join(PLACEHOLDERS)}."
            raise InputError(f"{path}: unknown placeholder {{{{{name}}}}}.{hint}")
    return template
