"""A run's inputs (task, config and prompt templates), and how they are frozen."""

import json
import os
import re
import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from loopd.providers import registry
from loopd.providers.engine import Engine, Role
from loopd.runner import settings
from loopd.runner.config import Config
from loopd.runner.pipelines import ROLES
from loopd.statemachine.errors import InputError, LoopdError
from loopd.statemachine.pipeline import Brief, Phase
from loopd.statemachine.secrets import Secrets
from loopd.workspace import files, jail

_DOTENV = re.compile(r"""^ *(?:export +)?(\w+) *= *(?:"([^"]*)"|'([^']*)'|(\S+))""", re.MULTILINE)


@dataclass(frozen=True)
class Inputs:
    task: str
    values: settings.Values
    flags: settings.Values
    """Kept apart too, since they also win over a config file that a resume brings in."""
    templates: dict[str, str]
    task_path: str | None = None
    messages: tuple[str, ...] = ()

    @classmethod
    def thaw(cls, brief: Brief, folder: Path) -> Self:
        if brief.sealed:
            path = folder / brief.sealed
            try:
                brief = Brief.model_validate_json(path.read_bytes())
            except (OSError, ValueError):
                raise LoopdError(
                    f"{path} held the secrets in this run's task or config, and "
                    "is missing or damaged. Restore it, or start a new run."
                ) from None
        return cls(
            brief.task, brief.config, brief.flags, brief.templates, brief.task_path, brief.messages
        )

    def freeze(self, folder: Path, secrets: Secrets) -> tuple[Brief, dict[str, str]]:
        """The journal gets no secrets, so a brief that has some is also kept whole in a file."""
        brief = Brief(
            task=self.task,
            config=self.values,
            flags=self.flags,
            templates=self.templates,
            task_path=self.task_path,
            messages=self.messages,
        )
        if brief.model_dump(context=secrets) == brief.model_dump():
            return brief, {}
        path = files.write(
            folder / f"brief-{uuid.uuid4().hex[:8]}.json", json.dumps(brief.model_dump())
        )
        path.chmod(0o600)
        files.sync(path)
        return brief.but(sealed=path.name), {path.name: files.sha256(path)}

    @cached_property
    def config(self) -> Config:
        return settings.validate(self.values, "the run's config")

    def secrets(self, repo: Path) -> Secrets:
        """Those in the environment, the task, the config and the .env files of `copy`."""
        adapters = self.config.adapters.values()
        keys = [os.environ.get(adapter.api_key_env or "", "") for adapter in adapters]
        copied = [path for pattern in self.config.copy_ for path in repo.glob(pattern)]
        texts = [files.read_left_by_agent(p.resolve(), 1 << 20) for p in copied if "env" in p.name]
        dotenvs = [
            {
                name: "".join(forms)
                for name, *forms in _DOTENV.findall(text.decode(errors="replace"))
            }
            for text in texts
            if text
        ]
        named = [{"API_KEY": key} for key in keys]
        written = {"task": self.task, "config": json.dumps(self.values)}
        return Secrets(
            os.environ, *(adapter.env for adapter in adapters), *named, *dotenvs, written
        )

    def engine(self, phase: Phase) -> tuple[str, Engine]:
        """The engine for a phase, checked for its role and ready to start."""
        role = ROLES[phase.kind]
        choice = self.config.choice(phase.name, role)
        if choice.name is None:
            raise InputError(
                f"found no coding agent on PATH (loopd looks for: {', '.join(registry.BUILT_IN)}). "
                "Install one, or describe your own under [adapters] in loopd.toml and choose it "
                "with --engine."
            )
        engine = registry.resolve(choice.name, role, self.config.adapters, choice.effort)
        if missing := engine.missing(role):
            raise InputError(f"the engine {choice.name!r} needs {missing}, or use another engine.")
        if self.is_jailed(engine, role) and not jail.is_available():
            raise InputError(
                f"as a {role}, {choice.name!r} is to run in loopd's jail, and this system has no "
                "Landlock (Linux 6.2 or later). To trust it without, set "
                f'sandbox.{role} = "off" in loopd.toml.'
            )
        return choice.name, engine

    def is_jailed(self, engine: Engine, role: Role) -> bool:
        if role == "coder":
            return self.config.sandbox.coder == "worktree"
        return engine.capabilities[role].needs_jail and self.config.sandbox.reviewer != "off"
