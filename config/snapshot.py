"""A run's inputs (task, config and prompt templates), and how they are frozen."""

import json
import os
import re
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from loopd.common.errors import InputError, LoopdError
from loopd.common.redaction import MASK, Secrets
from loopd.common.urls import is_url
from loopd.config import env_files, loader
from loopd.config.presets import WORK_ITEM
from loopd.config.schema import Config
from loopd.statemachine.pipeline import FrozenInputs
from loopd.statemachine.records import storable
from loopd.statemachine.run import Run
from loopd.storage.home import Home
from loopd.workspace import files


@dataclass(frozen=True)
class Inputs:
    task: str
    values: loader.Values
    flags: loader.Values
    """Kept apart too, since they also win over a config file that a resume brings in."""
    templates: dict[str, str]
    task_path: str | None = None
    messages: tuple[str, ...] = ()

    @classmethod
    def load(cls, run: Run, home: Home) -> Self:
        frozen_inputs, root = run.frozen_inputs, home.checkout(run.created.repo)
        secrets_file = frozen_inputs.secrets_file and home.run(run.id) / frozen_inputs.secrets_file
        if secrets_file and run.portable and not secrets_file.exists():
            frozen_inputs = frozen_inputs.replace(
                config=_with_own_notifiers(frozen_inputs.config, root)
            )
        elif secrets_file and (run.host == home.host or secrets_file.exists()):
            frozen_inputs = _unsealed(frozen_inputs, secrets_file)
        values = _rooted(frozen_inputs, root) if is_url(run.created.repo) else frozen_inputs.config
        return cls(
            frozen_inputs.task,
            values,
            frozen_inputs.flags,
            frozen_inputs.templates,
            frozen_inputs.task_path,
            frozen_inputs.messages,
        )

    def frozen_inputs(self, secrets: Secrets) -> FrozenInputs:
        whole = FrozenInputs(
            task=self.task,
            config=self.values,
            flags=self.flags,
            templates=self.templates,
            task_path=self.task_path,
            messages=self.messages,
            user_home=storable(os.path.expanduser("~")),
        )
        needed = whole.replace(config=self.values | {"notify": []})
        return whole.replace(
            pinned=_has_secrets(needed, secrets) or self.config.preset == WORK_ITEM
        )

    def freeze(self, folder: Path, secrets: Secrets) -> tuple[FrozenInputs, dict[str, str]]:
        """The journal gets no secrets, so a brief that has some is also kept whole in a file."""
        if not _has_secrets(frozen_inputs := self.frozen_inputs(secrets), secrets):
            return frozen_inputs, {}
        path = files.write(
            folder / f"brief-{uuid.uuid4().hex[:8]}.json", json.dumps(frozen_inputs.model_dump())
        )
        path.chmod(0o600)
        files.sync(path)
        return frozen_inputs.replace(secrets_file=path.name), {path.name: files.sha256(path)}

    @cached_property
    def config(self) -> Config:
        return loader.validate(self.values, "the run's config")

    def secrets(self, repo: Path) -> Secrets:
        """Those in the environment, the task, the config and the .env files of `copy`."""
        adapters = self.config.adapters.values()
        keys = [{**os.environ, **a.env}.get(a.api_key_env or "", "") for a in adapters]
        copied = [path for pattern in self.config.copy_ for path in repo.glob(pattern)]
        dotenvs = [
            variables
            for path in copied
            if "env" in path.name
            for variables in env_files.read_variables(path)
        ]
        urls = [target for target in self.config.notify if isinstance(target, str)]
        named = [{"API_KEY": key} for key in (*keys, *urls)]
        written = {"task": self.task, "config": json.dumps(self.values)}
        return Secrets(
            os.environ, *(adapter.env for adapter in adapters), *named, *dotenvs, written
        )


def _has_secrets(frozen_inputs: FrozenInputs, secrets: Secrets) -> bool:
    return frozen_inputs.model_dump(context=secrets) != frozen_inputs.model_dump()


def _unsealed(frozen_inputs: FrozenInputs, path: Path) -> FrozenInputs:
    """A host that lacks the file may since have changed the keys that hold no secret."""
    try:
        whole = FrozenInputs.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        raise LoopdError(
            f"{path} held the secrets in this run's task or config, and "
            "is missing or damaged. Restore it, or start a new run."
        ) from None

    def filled(masked: loader.Values, known: loader.Values) -> loader.Values:
        return masked | {key: known[key] for key in known if MASK in json.dumps(masked.get(key))}

    return whole.replace(
        config=filled(frozen_inputs.config, whole.config),
        flags=filled(frozen_inputs.flags, whole.flags),
    )


def _with_own_notifiers(values: loader.Values, repo: Path) -> loader.Values:
    """Those with a secret have stayed on another host, so this one's take their place."""
    with suppress(InputError):
        if own := loader.validate(loader.from_files(repo, None), "the config").notify:
            frozen = loader.validate(values, "the run's config").notify
            kept = [target for target in frozen if MASK not in json.dumps(target)]
            return values | {"notify": kept + [target for target in own if target not in kept]}
    return values


def _rooted(frozen_inputs: FrozenInputs, clone: Path) -> loader.Values:
    """An adapter may name a file in the repository or under `~`, and each host has its own."""
    in_a_clone = re.compile(rf"/.*/repos/{re.escape(clone.name)}(?=/|$)")

    def here(value: object) -> object:
        if isinstance(value, dict):
            return {key: here(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(here, value))
        if isinstance(value, str) and (found := in_a_clone.match(value)):
            return f"{clone}{value[found.end() :]}"
        if (
            isinstance(value, str)
            and frozen_inputs.user_home
            and value.startswith(f"{frozen_inputs.user_home}/")
        ):
            own = os.path.expanduser(f"~{value.removeprefix(frozen_inputs.user_home)}")
            return own if os.path.lexists(own) else value
        return value

    return {
        key: here(value) if key == "adapters" else value
        for key, value in frozen_inputs.config.items()
    }
