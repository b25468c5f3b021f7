"""Reads one Markdown task, whose front matter may also be another tool's."""

import difflib
import re
from pathlib import Path
from typing import Any

import yaml

from loopd.common.errors import InputError
from loopd.common.front_matter import FrontMatterEntry, find_front_matter
from loopd.common.text import listing
from loopd.runner.operations import naming
from loopd.scheduler.batches.model import Keys, compose_accents, resolve_paths
from loopd.workspace import textfile

MARKDOWN = (".md", ".markdown")
DEPENDENCY_KEYS = ("dependencies", "depends_on", "blocked_by")
# Front matter also serves other tools. These are known to be theirs, and get no warning.
_OTHER_KEYS = """
    title status tags labels date created updated author assignee description id
    created_date updated_date completed_date due_date reporter milestone type ordinal references
    documentation modified_files parent_task_id subtasks onstatuschange
""".split()
_CURLY_QUOTES = re.compile(r"[^:]*:[\s\[]*[\u2018-\u201e]")
_NULL_VALUES = ("", "~", "null")
# Finds one of our keys under an opening fence, in front matter that could not be parsed.
_UNPARSED_KEY = re.compile(
    r"(?:-{3,}|\+{3})[ \t]*\n(?:(?!---|\+{3}).*\n){0,30}?"
    rf"""[ \t]*["']?({"|".join(Keys.model_fields).replace("_", "[ _-]")})["']?[ \t]*[:=]""",
    re.IGNORECASE,
)


class MarkdownTask:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.text = textfile.read(file, "task file")
        self._plain_text = f"{self.text.lstrip()}\n".replace("\xa0", " ")
        self._front_matter = find_front_matter(self._plain_text)

    @property
    def default_name(self) -> str:
        stem = self.file.stem
        name = compose_accents(stem) if stem.isprintable() else naming.slug(stem)
        return name[: naming.MAX_NAME_LENGTH]

    def value(self, key: str) -> Any:
        """Return the value of a key of the front matter, or None if it has none."""
        values = (_parse_value(entry, self.file) for name, entry in self._entries() if name == key)
        return next((value for value in values if value not in _NULL_VALUES), None)

    def word(self, key: str) -> str:
        """Return the value of another tool's key if that is plain text, and else nothing."""
        try:
            value = self.value(key)
        except InputError:
            return ""
        return value.strip() if isinstance(value, str) else ""

    def own_values(
        self, warnings: list[str], *, also_known: tuple[str, ...] = ()
    ) -> dict[str, Any]:
        """Return our keys. Only they are parsed, so the loose YAML of others does no harm."""
        unread = None if self._front_matter else _UNPARSED_KEY.match(self._plain_text)
        if unread:
            raise InputError(
                f"{self.file}: `{unread[1]}` is in front matter that loopd cannot read. Put it "
                "between two lines of ---, as `key: value`, with no indent."
            )
        values = {}
        ignored = []
        for key, entry in self._entries():
            if key in values:
                raise InputError(
                    f"{self.file}: `{entry.key}` is in the front matter twice. Keep one."
                )
            if key in Keys.model_fields:
                values[key] = _parse_value(entry, self.file)
            elif key not in (*_OTHER_KEYS, *also_known):
                alike = difflib.get_close_matches(key, Keys.model_fields, 1, cutoff=0.8)
                if alike:
                    raise InputError(
                        f"{self.file}: unknown key `{entry.key}`. Did you mean `{alike[0]}`?"
                    )
                ignored.append(f"`{entry.key}`")
        if ignored:
            warnings.append(f"{listing(ignored)} in the front matter means nothing to loopd.")
        given = {key: value for key, value in values.items() if value not in _NULL_VALUES}
        return resolve_paths(given, self.file)

    def _entries(self) -> list[tuple[str, FrontMatterEntry]]:
        entries = self._front_matter.entries() if self._front_matter else ()
        return [(re.sub("[ -]", "_", entry.key.lower()), entry) for entry in entries]


def _parse_value(entry: FrontMatterEntry, file: Path) -> Any:
    """Parse one entry. Scalars stay text, so that a task called `no` or `1.10` keeps its name."""
    line = entry.text.partition("\n")[0]
    if _CURLY_QUOTES.match(line):  # YAML would take them for a part of the value
        raise InputError(f'{file}: `{line}` has curly quotes. Write key: "value".')
    try:
        [value] = yaml.load(entry.text.expandtabs(), yaml.BaseLoader).values()
    except (yaml.YAMLError, AttributeError, ValueError, RecursionError):
        raise InputError(f'{file}: `{line}` is not valid YAML. Write key: "value".') from None
    return value
