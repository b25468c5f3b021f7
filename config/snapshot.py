"""A run's inputs (task, config and prompt templates), and how they are frozen."""

import json
import os
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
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
from loopd.workspace.checkout import local_files


@dataclass(frozen=True)
class Inputs:
    task: str
    values: loader.Values
    flags: loader.Values
    """The flags are also kept apart, since they win over a config file given on resume too."""
    templates: dict[str, str]
    task_path: str | None = None
    messages: tuple[str, ...] = ()
    linked_files: dict[str, str] = field(default_factory=dict)
    left_out_files: tuple[str, ...] = ()
    message_secrets: tuple[str, ...] = ()

    @classmethod
    def load(cls, run: Run, home: Home) -> Self:
        frozen_inputs, root = run.frozen_inputs, home.checkout(run.created.repo)
        secrets_file = frozen_inputs.secrets_file and home.run(run.id) / frozen_inputs.secrets_file
        if secrets_file and run.portable and not secrets_file.exists():
            frozen_inputs = frozen_inputs.replace(
                config=_with_local_notifiers(frozen_inputs.config, root)
            )
        elif secrets_file and (run.host == home.host or secrets_file.exists()):
            frozen_inputs = _with_secrets(frozen_inputs, secrets_file)
        values = (
            _config_for_this_host(frozen_inputs, root)
            if is_url(run.created.repo)
            else frozen_inputs.config
        )
        return cls(
            frozen_inputs.task,
            values,
            frozen_inputs.flags,
            frozen_inputs.templates,
            frozen_inputs.task_path,
            frozen_inputs.messages,
            frozen_inputs.linked_files,
            frozen_inputs.left_out_files,
            frozen_inputs.message_secrets,
        )

    def with_message(self, text: str, secrets: Iterable[str]) -> Self:
        """Return the inputs with a message that has secrets, and with their known values."""
        return replace(
            self, messages=(*self.messages, text), message_secrets=(*self.message_secrets, *secrets)
        )

    def frozen_inputs(self, secrets: Secrets) -> FrozenInputs:
        unmasked = FrozenInputs(
            task=self.task,
            config=self.values,
            flags=self.flags,
            templates=self.templates,
            task_path=self.task_path,
            messages=self.messages,
            message_secrets=self.message_secrets,
            linked_files=self.linked_files,
            left_out_files=self.left_out_files,
            user_home=storable(os.path.expanduser("~")),
        )
        needed = unmasked.replace(config=self.values | {"notify": []})
        return unmasked.replace(
            pinned=_has_secrets(needed, secrets) or self.config.preset == WORK_ITEM
        )

    def freeze(self, folder: Path, secrets: Secrets) -> tuple[FrozenInputs, dict[str, str]]:
        """Return the inputs for the journal, and the hash of each file that was written.

        The journal gets no secrets, so inputs that have some are also saved unmasked in a file.
        """
        frozen_inputs = self.frozen_inputs(secrets)
        if not _has_secrets(frozen_inputs, secrets):
            return frozen_inputs, {}
        path = folder / f"brief-{uuid.uuid4().hex[:8]}.json"
        files.write(path, json.dumps(frozen_inputs.model_dump()))
        path.chmod(0o600)
        files.sync(path)
        return frozen_inputs.replace(secrets_file=path.name), {path.name: files.sha256(path)}

    @cached_property
    def config(self) -> Config:
        return loader.validate(self.values, "the run's config")

    def secrets(self, repo: Path) -> Secrets:
        """Return the secrets in the environment, task, config and the .env files of `copy`."""
        adapters = self.config.adapters.values()
        keys = [
            {**os.environ, **adapter.env}.get(adapter.api_key_env or "", "") for adapter in adapters
        ]
        copied = [repo / path for path in local_files.to_copy(repo, self.config.copy_)]
        dotenvs = [
            variables
            for path in copied
            if "env" in path.name
            for variables in env_files.read_variables(path)
        ]
        urls = [target for target in self.config.notify if isinstance(target, str)]
        named = [{"API_KEY": key} for key in (*keys, *urls)]
        named += [{"SECRET": value} for value in self.message_secrets]
        written = {"task": self.task, "config": json.dumps(self.values)}
        linked = [{"linked": text} for text in self.linked_files.values()]
        return Secrets(
            os.environ, *(adapter.env for adapter in adapters), *named, *dotenvs, written, *linked
        )


def _has_secrets(frozen_inputs: FrozenInputs, secrets: Secrets) -> bool:
    return frozen_inputs.model_dump(context=secrets) != frozen_inputs.model_dump()


def _with_secrets(frozen_inputs: FrozenInputs, path: Path) -> FrozenInputs:
    """Restore the masked values from the run's secrets file.

    Only masked keys are restored, since a host without the file may have changed the others.
    """
    try:
        unmasked = FrozenInputs.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        raise LoopdError(
            f"{path} contained the secrets in this run's task or config, and "
            "is missing or damaged. Restore it, or start a new run."
        ) from None

    def fill_masked(masked: loader.Values, known: loader.Values) -> loader.Values:
        return masked | {key: known[key] for key in known if MASK in json.dumps(masked.get(key))}

    return unmasked.replace(
        config=fill_masked(frozen_inputs.config, unmasked.config),
        flags=fill_masked(frozen_inputs.flags, unmasked.flags),
    )


def _with_local_notifiers(values: loader.Values, repo: Path) -> loader.Values:
    """Replace the masked notifiers, whose secrets stayed on another host, with this host's."""
    with suppress(InputError):
        local = loader.validate(loader.from_files(repo, None), "the config").notify
        if local:
            frozen = loader.validate(values, "the run's config").notify
            kept = [target for target in frozen if MASK not in json.dumps(target)]
            return values | {"notify": kept + [target for target in local if target not in kept]}
    return values


def _config_for_this_host(frozen_inputs: FrozenInputs, clone: Path) -> loader.Values:
    """Return the config with the adapters' paths moved to this host's clone and home folder."""
    in_a_clone = re.compile(rf"/.*/repos/{re.escape(clone.name)}(?=/|$)")

    def localize(value: object) -> object:
        if isinstance(value, dict):
            return {key: localize(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(localize, value))
        if not isinstance(value, str):
            return value
        found = in_a_clone.match(value)
        if found:
            return f"{clone}{value[found.end() :]}"
        if frozen_inputs.user_home and value.startswith(f"{frozen_inputs.user_home}/"):
            local = os.path.expanduser(f"~{value.removeprefix(frozen_inputs.user_home)}")
            return local if os.path.lexists(local) else value
        return value

    return {
        key: localize(value) if key == "adapters" else value
        for key, value in frozen_inputs.config.items()
    }
