"""Finds the prompt templates, and fills in their placeholders."""

import difflib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.front_matter import without_front_matter
from loopd.common.text import nearest
from loopd.config import presets
from loopd.config.pipelines import ROLES
from loopd.config.schema import Config
from loopd.statemachine.pipeline import Pipeline
from loopd.workspace import textfile

OVERRIDES = ".loop/prompts"
_BUILT_IN = Path(__file__).with_name("builtin_prompts")
_TEXT = (".md", ".markdown", ".txt")
PLACEHOLDERS = (
    "TASK TASK_FILE TASK_NAME TASK_DIR TASK_CONTEXT BRANCH BASE_BRANCH REPO REMOTE RUN_DIR "
    "GATE_COMMANDS GATE_STATUS ROUND MAX_ROUNDS FINDINGS SINCE_SHA VERDICT_FILE REVIEW_FILE"
).split()
_PLACEHOLDER = re.compile(r"\{\{ *(\w+) *\}\}")
_HEADING_OR_CODE = re.compile(r"^(?P<heading>##? )|^(```|~~~).*?^\2", re.DOTALL | re.MULTILINE)
# A placeholder as editors save it: with non-breaking spaces, or with its underscores escaped.
_AS_SAVED = re.compile(r"\{\{[ \xa0]*([A-Z]+(?:\\?_[A-Z]+)*)[ \xa0]*\}\}")


def read_templates(
    repo: Path, config: Config, pipeline: Pipeline, frozen: Mapping[str, str]
) -> dict[str, str]:
    """Return the run's templates. Only those that are not among the frozen ones are read."""
    names = [phase.name for phase in pipeline.possible_phases if phase.kind in ROLES]
    read = {name: read_template(repo, config, name) for name in names if name not in frozen}
    return {**frozen, **read}


def used_in(template: str) -> set[str]:
    return set(_PLACEHOLDER.findall(template))


def fill(template: str, values: Mapping[str, str]) -> str:
    """Fill in the placeholders in one pass, so that a value is never expanded again."""
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), template)


def split(template: str) -> tuple[str, str]:
    """Split a template after its section with the task, where additions to the task belong."""
    task = next((each for each in _PLACEHOLDER.finditer(template) if each[1] == "TASK"), None)
    for match in _HEADING_OR_CODE.finditer(template):
        if task and match["heading"] and match.start() > task.end():
            return template[: match.start()], template[match.start() :]
    return template, ""


def users_folders(repo: Path, config: Config) -> list[Path]:
    """Return the folders that are searched before the built-in prompts, in order."""
    return [repo / OVERRIDES, *presets.prompt_folders(config.preset, repo)]


def misnamed(repo: Path, config: Config) -> Iterator[tuple[Path, str]]:
    """Yield each file whose name is close to that of a prompt, with the correct name."""
    phases = [path.stem for path in _BUILT_IN.glob("*.md")] + list(config.phase)
    named = {repo / custom.prompt for custom in config.phase.values() if custom.prompt}
    for folder in users_folders(repo, config):
        for path in sorted(set(folder.glob("[!.]*")) - named):
            stem = path.name.partition(".")[0]
            for phase in difflib.get_close_matches(stem.lower(), phases, 1, cutoff=0.8):
                # If the correct name exists too, this file is only a copy or a draft.
                if not (folder / f"{phase}.md").exists() and path.suffix.lower() in _TEXT:
                    yield path, f"{phase}.md"


def read_template(repo: Path, config: Config, phase: str) -> str:
    custom = config.phase[phase].prompt if phase in config.phase else None
    folders = [*users_folders(repo, config), _BUILT_IN]
    paths = [repo / custom] if custom else [folder / f"{phase}.md" for folder in folders]
    path = next(filter(Path.exists, paths), None)
    if path is None:
        raise InputError(f"the phase {phase!r} has no prompt. Write one in {paths[0]}.")
    template = without_front_matter(textfile.read(path, "prompt file"))
    template = _AS_SAVED.sub(lambda match: "{{" + match[1].replace("\\", "") + "}}", template)
    if not template.strip():
        raise InputError(f"the prompt file {path} is empty. Write the prompt, or delete the file.")
    for name in sorted(used_in(template) - set(PLACEHOLDERS)):
        # Another `{{name}}` in lower case is left alone: it may be an example of a web template.
        if name.isupper() or name.upper() in PLACEHOLDERS:
            hint = nearest(name.upper(), PLACEHOLDERS) or f" Use: {', '.join(PLACEHOLDERS)}."
            raise InputError(f"{path}: unknown placeholder {{{{{name}}}}}.{hint}")
    return presets.amended(template, config.preset)
