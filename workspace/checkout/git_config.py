"""Writes the git config that a checkout inherits from the user's repository."""

import os
import re
from collections.abc import Iterable

from loopd.common.urls import is_url
from loopd.workspace.checkout.source import Setting, Source

# Git takes this for a path, and so prints it when a push fails.
NO_PUSH = "/dev/null/only loopd pushes from a run's repository"
_NOT_INHERITED = re.compile(
    # How the user's repository is stored.
    r"core\.(repositoryformatversion|bare|worktree|sparse.*|fsmonitor|splitindex|filemode"
    r"|ignorecase|symlinks|precomposeunicode|logallrefupdates)"
    r"|(extensions|branch|submodule|maintenance)\..*|index\.sparse|lfs\.storage"
    # Git has already applied these.
    r"|include(if)?\..*"
    # Logins, and other ways to push.
    r"|core\.(sshcommand|askpass)|(credential|http)\..*|remote\..*\.(pushurl|mirror)"
    r"|url\.(.*\.pushinsteadof|https?://[^/]+@.*)"
    r"|lfs\.pushurl|remote\..*\.lfspushurl"
)
# Any other section may be a program's own, with its token in it.
_SECTIONS_IN_A_SANDBOX = frozenset(
    """
    add advice am apply author checkout commit committer core diff feature fetch filter gpg hook
    hooks i18n index init lfs log merge pack protocol pull rebase remote rerere safe secrets status
    tag trailer transfer url user
    """.split()
)
_SECRET_NAME = re.compile(r"token|secret|passw|auth(?!or)|credential|api-?key")
_ANY_LOGIN = re.compile(r"https?://[^\s/]+@|://[^\s/:]*:[^\s/]+@", re.IGNORECASE)
_REMOTE_URL = re.compile(r"remote\.(.+)\.url")
_HTTP_LOGIN = re.compile(r"^(https?://)[^/]+@", re.IGNORECASE)
_OWN: list[Setting] = [
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("core.fsmonitor", "false"),
    ("core.sparseCheckout", "false"),
    # A coder's own commits should survive a power cut too.
    ("core.fsync", "added,reference"),
    ("core.fsyncMethod", "fsync"),  # on macOS, the default stops at the drive's cache
]


def inherited(source: Source) -> list[Setting]:
    """Return the user's settings that apply in a checkout, with every remote closed to pushes."""
    settings: list[Setting] = []
    for key, value in source.settings:
        remote = _REMOTE_URL.fullmatch(key)
        if remote and value:
            url = _portable_url(source, value)
            # The second holds even for a command that clears the first.
            closed = [
                (f"remote.{remote[1]}.pushurl", NO_PUSH),
                (f"url.{NO_PUSH}.pushInsteadOf", url),
            ]
            settings += [(key, url), *closed]
        elif not _NOT_INHERITED.fullmatch(key):
            settings.append((key, value))
    if source.sandbox:
        settings = [*filter(may_enter_a_sandbox, settings), *_personal_files(source)]
    return [*settings, *missing_identity(source), *_OWN]


def may_enter_a_sandbox(setting: Setting) -> bool:
    """Return whether the setting is one of git's own, and shows no sign of a login."""
    key, value = setting
    section, name = key.partition(".")[0], key.rpartition(".")[2]
    has_login = _SECRET_NAME.search(name) or _ANY_LOGIN.search(f"{key} {value}")
    return section in _SECTIONS_IN_A_SANDBOX and not has_login


def _personal_files(source: Source) -> list[Setting]:
    """Name them in full, since a sandbox has another home folder."""
    paths = {"excludesFile": source.excludes_file, "attributesFile": source.attributes_file}
    named = {name: str(path) for name, path in paths.items() if path.is_file()}
    hooks = source.get("core.hookspath")
    named |= {"hooksPath": os.path.expanduser(hooks)} if hooks else {}
    return [(f"core.{name}", path) for name, path in named.items()]


def missing_identity(source: Source) -> list[tuple[str, str]]:
    """Return a name and an address to commit with, as far as the user has none."""
    spare = {"user.name": "loopd", "user.email": os.environ.get("EMAIL") or "loopd@localhost"}
    return [(key, value) for key, value in spare.items() if source.get(key) is None]


def render(settings: Iterable[Setting]) -> bytes:
    """Return the settings in the format of a config file."""
    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, has_subsection, name = rest.rpartition(".")
        lines.append(f"[{section} {_quoted(subsection)}]" if has_subsection else f"[{section}]")
        lines.append(f"\t{name}" if value is None else f"\t{name} = {_quoted(value)}")
    return os.fsencode("".join(f"{line}\n" for line in lines))


def _portable_url(source: Source, url: str) -> str:
    """Return a URL that works from another folder, and has no token in it."""
    if is_url(url) or "::" in url or url.startswith("~"):
        return _HTTP_LOGIN.sub(r"\1", url)
    return str(source.root / url)


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'
