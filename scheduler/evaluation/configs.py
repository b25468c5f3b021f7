"""Checks the configurations that are compared, and chooses the checks that judge them all."""

import glob
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from loopd.common.errors import InputError
from loopd.config import defaults, loader, presets
from loopd.config.loader import Values
from loopd.config.pipelines import CONSULTANT, ESCALATION, pipeline_of
from loopd.config.schema import Config, ShellCommand
from loopd.config.snapshot import Inputs
from loopd.runner.operations import create, preflight
from loopd.runner.operations.drafts import RunDraft, RunRequest
from loopd.statemachine.records import storable
from loopd.statemachine.states import GATE, IMPLEMENT
from loopd.storage.home import Home
from loopd.workspace.checkout import local_files
from loopd.workspace.repository import Repository

BARE = "bare"
_CHECK_KEYS = ("setup", "gate", "workdir", "copy")
_NOTHING_LEAVES = {"publish": "none", "follow": False, "notify": [], "base_branch": None}


@dataclass(frozen=True)
class Lineup:
    """The configurations, and what they have in common."""

    drafts: dict[str, RunDraft]
    """For each one's name, a run in the user's repository that is the model for its own."""
    checks: Inputs
    """The config whose setup, gates and `test_paths` judge every result."""
    warnings: list[str]

    @property
    def unsandboxed(self) -> tuple[str, ...]:
        kinds = {name: draft.inputs.config.sandbox.kind for name, draft in self.drafts.items()}
        return tuple(name for name, kind in kinds.items() if kind == "none")

    @property
    def max_jobs(self) -> int | None:
        """The limit for all the runs together, since to the queue each has its own repository."""
        every = (self.checks, *(draft.inputs for draft in self.drafts.values()))
        return min(filter(None, (inputs.config.max_jobs for inputs in every)), default=None)


def lineup(home: Home, repository: Repository, paths: Sequence[Path]) -> Lineup:
    """Check the config files, or with none the repository's own, and add the row `bare`."""
    root = repository.root
    given = [loader.from_files(root, path) for path in paths] or [loader.from_files(root, None)]
    checks = _checks(root, given)
    inherited = {key: checks[key] for key in _CHECK_KEYS if key in checks}
    values = [inherited | each if _needs_gate(each, checks) else each for each in given]
    names = _distinct([storable(str(path)) for path in paths] or [loader.FILE_NAME])
    drafts = {
        name: _draft(home, root, name, each) for name, each in zip(names, values, strict=True)
    }
    drafts[BARE] = _draft(home, root, BARE, _bare(drafts[names[0]].inputs))
    warnings = (each for name in names for each in drafts[name].warnings)
    return Lineup(
        drafts,
        Inputs("", _with_included_files(root, checks), {}, {}),
        list(dict.fromkeys(warnings)),
    )


def _checks(root: Path, given: list[Values]) -> Values:
    """Return the repository's own config if it has a gate, and else the first that has one."""
    every = [loader.from_files(root, None), *given]
    values = next((each for each in every if _has_a_gate(each)), None)
    if values is None:
        found = {key: value for key, value in given[0].items() if key != "gate"}
        found["phases"] = [GATE]
        try:
            values, _ = defaults.with_gate(found, loader.commands_folder(found, root))
        except InputError:
            raise InputError(
                f"found no test command in {root}, and only tests can judge a result. Put one "
                'in loopd.toml, such as gate = ["make test"].'
            ) from None
    # The checks run what the agents wrote, so they have a sandbox if any configuration has.
    sandboxes = (each.get("sandbox", {}) for each in (values, *every))
    sandbox = next((each for each in sandboxes if each.get("kind", "none") != "none"), None)
    return values | ({"sandbox": sandbox} if sandbox else {})


def _needs_gate(values: Values, checks: Values) -> bool:
    """Return whether it has no `gate`, and works in the folder that those checks are meant for."""
    workdir = checks.get("workdir")
    return "gate" not in values and values.get("workdir", workdir) == workdir


def _has_a_gate(values: Values) -> bool:
    return bool(gate_commands(loader.validate(values, "the config")))


def gate_commands(config: Config) -> list[ShellCommand]:
    gates = pipeline_of(config).names("gate")
    return [command for name in gates for command in config.gate_commands(name)]


def _bare(inputs: Inputs) -> Values:
    """Return the config with only its coder's first call. That is still told the checks."""
    values, gate = inputs.values, gate_commands(inputs.config) or inputs.config.gate or []
    standby = (ESCALATION.name, CONSULTANT.name)
    engines = {key: entry for key, entry in values.get("engines", {}).items() if key not in standby}
    unchecked = {"plan": False, "clean_check": False, "prove_tests": False, "max_gate_fixes": 0}
    return values | unchecked | {"phases": [IMPLEMENT], "gate": gate, "engines": engines}


def _draft(home: Home, root: Path, name: str, values: Values) -> RunDraft:
    values = _with_included_files(root, values) | _NOTHING_LEAVES
    if values.get("preset") == presets.WORK_ITEM:  # it keeps a task's file, and there is none
        values |= {"preset": presets.NONE}
    request = RunRequest("A task", repo=str(root), values=values, online=False)
    try:
        draft = create.draft_run(home, request)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if IMPLEMENT not in draft.event.pipeline.names():
        raise InputError(f"{name} cannot solve a task. Add `{IMPLEMENT}` to its `phases`.")
    unpriced = preflight.batch_budget_warnings(draft.inputs.config, draft.event.pipeline)
    warnings = (*draft.notes, *draft.warnings, *unpriced)
    return replace(
        draft, warnings=tuple(each for each in warnings if each != preflight.UNCOMMITTED)
    )


def _with_included_files(root: Path, values: Values) -> Values:
    """Add the files of .worktreeinclude to `copy`, since an old commit may lack that list."""
    named = loader.validate(values, "the config").copy_
    included = [glob.escape(path) for path in local_files.to_copy(root, ())]
    return values | {"copy": list(dict.fromkeys([*named, *included]))}


def _distinct(names: list[str]) -> list[str]:
    """Number the names that come twice. A file given twice shows how much chance alone does."""
    seen = Counter([BARE])
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct
