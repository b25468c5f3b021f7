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
from loopd.config import loader
from loopd.config.presets import WORK_ITEM
from loopd.config.schema import Config
from loopd.statemachine.pipeline import Brief
from loopd.statemachine.records import storable
from loopd.statemachine.run import Run
from loopd.storage.home import Home
from loopd.workspace import files

_DOTENV = re.compile(r"""^ *(?:export +)?(\w+) *= *(?:"([^"]*)"|'([^']*)'|(\S+))""", re.MULTILINE)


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
    def thaw(cls, run: Run, home: Home) -> Self:
        brief, root = run.brief, home.checkout(run.created.repo)
        sealed = brief.sealed and home.run(run.id) / brief.sealed
        if sealed and run.mobile and not sealed.exists():
            brief = brief.but(config=_with_own_notifiers(brief.config, root))
        elif sealed and (run.host == home.host or sealed.exists()):
            brief = _unsealed(brief, sealed)
        values = _rooted(brief, root) if is_url(run.created.repo) else brief.config
        return cls(
            brief.task, values, brief.flags, brief.templates, brief.task_path, brief.messages
        )

    def brief(self, secrets: Secrets) -> Brief:
        whole = Brief(
            task=self.task,
            config=self.values,
            flags=self.flags,
            templates=self.templates,
            task_path=self.task_path,
            messages=self.messages,
            user_home=storable(os.path.expanduser("~")),
        )
        needed = whole.but(config=self.values | {"notify": []})
        return whole.but(bound=_has_secrets(needed, secrets) or self.config.preset == WORK_ITEM)

    def freeze(self, folder: Path, secrets: Secrets) -> tuple[Brief, dict[str, str]]:
        """The journal gets no secrets, so a brief that has some is also kept whole in a file."""
        if not _has_secrets(brief := self.brief(secrets), secrets):
            return brief, {}
        path = files.write(
            folder / f"brief-{uuid.uuid4().hex[:8]}.json", json.dumps(brief.model_dump())
        )
        path.chmod(0o600)
        files.sync(path)
        return brief.but(sealed=path.name), {path.name: files.sha256(path)}

    @cached_property
    def config(self) -> Config:
        return loader.validate(self.values, "the run's config")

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


def _has_secrets(brief: Brief, secrets: Secrets) -> bool:
    return brief.model_dump(context=secrets) != brief.model_dump()


def _unsealed(brief: Brief, path: Path) -> Brief:
    """A host that lacks the file may since have changed the keys that hold no secret."""
    try:
        whole = Brief.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        raise LoopdError(
            f"{path} held the secrets in this run's task or config, and "
            "is missing or damaged. Restore it, or start a new run."
        ) from None

    def filled(masked: loader.Values, known: loader.Values) -> loader.Values:
        return masked | {key: known[key] for key in known if MASK in json.dumps(masked.get(key))}

    return whole.but(
        config=filled(brief.config, whole.config), flags=filled(brief.flags, whole.flags)
    )


def _with_own_notifiers(values: loader.Values, repo: Path) -> loader.Values:
    """Those with a secret have stayed on another host, so this one's take their place."""
    with suppress(InputError):
        if own := loader.validate(loader.from_files(repo, None), "the config").notify:
            frozen = loader.validate(values, "the run's config").notify
            kept = [target for target in frozen if MASK not in json.dumps(target)]
            return values | {"notify": kept + [target for target in own if target not in kept]}
    return values


def _rooted(brief: Brief, clone: Path) -> loader.Values:
    """An adapter may name a file in the repository or under `~`, and each host has its own."""
    in_a_clone = re.compile(rf"/.*/repos/{re.escape(clone.name)}(?=/|$)")

    def here(value: object) -> object:
        if isinstance(value, dict):
            return {key: here(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(here, value))
        if isinstance(value, str) and (found := in_a_clone.match(value)):
            return f"{clone}{value[found.end() :]}"
        if isinstance(value, str) and brief.user_home and value.startswith(f"{brief.user_home}/"):
            own = os.path.expanduser(f"~{value.removeprefix(brief.user_home)}")
            return own if os.path.lexists(own) else value
        return value

    return {key: here(value) if key == "adapters" else value for key, value in brief.config.items()}
