"""A run's inputs (task, config and prompt templates), and how they are frozen."""

import json
import os
import re
import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from loopd.runner import settings
from loopd.runner.config import Config
from loopd.statemachine.errors import LoopdError
from loopd.statemachine.pipeline import Brief
from loopd.statemachine.secrets import Secrets
from loopd.workspace import files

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
        keys = [{**os.environ, **a.env}.get(a.api_key_env or "", "") for a in adapters]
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
        urls = [target for target in self.config.notify if isinstance(target, str)]
        named = [{"API_KEY": key} for key in (*keys, *urls)]
        written = {"task": self.task, "config": json.dumps(self.values)}
        return Secrets(
            os.environ, *(adapter.env for adapter in adapters), *named, *dotenvs, written
        )
