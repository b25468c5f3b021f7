"""Presets: the built-in `work-item`, or a folder of prompts and settings."""

from os.path import expanduser
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.text import nearest

WORK_ITEM = "work-item"
NONE = "none"
"""Switches off a preset that a config file names."""
_NAMES = (WORK_ITEM, NONE)


def as_typed(name: str) -> str:
    """Resolve a preset from the command line. A folder in the working directory wins."""
    path = Path(expanduser(name))
    return str(path.resolve()) if name not in (*_NAMES, "") and _is_folder(path) else name


def folder(name: str | None, repo: Path) -> Path | None:
    """Return the folder of a user's preset, or None for a built-in preset or none at all."""
    if name is None or name in _NAMES:
        return None
    path = repo / expanduser(name)
    if not name.strip() or not _is_folder(path):
        raise InputError(
            f"there is no preset {name!r}.{nearest(name, _NAMES)} Use `{WORK_ITEM}`, `{NONE}`, or "
            "the path of a folder, relative to the repository."
        )
    if not any(any(path.glob(pattern)) for pattern in ("*.md", "prompts/*.md", "loopd.toml")):
        raise InputError(
            f"the preset {path} is empty. Put prompts in it, such as review.md, or a loopd.toml."
        )
    return path


def prompt_folders(name: str | None, repo: Path) -> list[Path]:
    path = folder(name, repo)
    return [path / "prompts", path] if path else []


def amended(template: str, name: str | None) -> str:
    """Append the rules of `work-item` to a prompt, since they apply whoever wrote the prompt."""
    if name != WORK_ITEM:
        return template
    addition = Path(__file__).with_name("builtin_prompts") / "presets" / f"{name}.md"
    return f"{template.rstrip()}\n\n{addition.read_text('utf-8')}"


def _is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:  # such as a name that is too long
        return False
