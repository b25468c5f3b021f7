"""What Gemini gets in a run's sandbox: its servers, its login, and some of its settings.

The user's hooks, extensions and MCP servers stay outside, as their programs and their tokens do.
Google's refresh tokens last, so a renewal inside does not have to reach the user.
"""

import json
from pathlib import Path

from loopd.common.errors import InputError
from loopd.providers import agent_files, clouds, jsonlines
from loopd.providers.gemini_settings import API_KEY_AUTH, GeminiSettings
from loopd.providers.jsonlines import Fields, table
from loopd.providers.sandbox_needs import SandboxNeeds

API = "generativelanguage.googleapis.com"
CODE_ASSIST = "cloudcode-pa.googleapis.com"
_VARIABLES = (
    "GEMINI_MODEL GEMINI_API_KEY_AUTH_MECHANISM GEMINI_CLI_CUSTOM_HEADERS GEMINI_CLI_NO_RELAUNCH "
    "GEMINI_DEFAULT_AUTH_TYPE GOOGLE_GENAI_* GOOGLE_*_BASE_URL CODE_ASSIST_* "
    "GOOGLE_CLOUD_PROJECT* GOOGLE_CLOUD_LOCATION"
)
_PREFERENCES = (
    "general model modelConfigs context security tools agents skills experimental billing"
)
_CHANGES: dict[str, Fields] = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "context": {"includeDirectories": []},
    # Its own sandbox is a container, and the commands are programs of the user's.
    "tools": {"sandbox": False, "discoveryCommand": "", "callCommand": ""},
}
_INSTRUCTIONS = "GEMINI.md policies skills agents"
_GOOGLE_LOGIN = "oauth-personal"


def needs(settings: GeminiSettings, home: Path) -> SandboxNeeds:
    saved = jsonlines.parse_with_comments(agent_files.read_own(settings.folder / "settings.json"))
    kept = {key: saved[key] for key in _PREFERENCES.split() if key in saved}
    kept |= {key: table(kept.get(key)) | changes for key, changes in _CHANGES.items()}
    own = SandboxNeeds(
        variables=_VARIABLES.split(),
        env={"GEMINI_CLI_HOME": str(home), "METADATA_SERVER_DETECTION": "none"},
        files={".gemini/settings.json": json.dumps(kept), **_copies(settings, _INSTRUCTIONS)},
    )
    return own | _provider(settings, home)


def check(settings: GeminiSettings) -> None:
    method, env = _method(settings), settings.env
    if method == API_KEY_AUTH and settings.method and "GEMINI_API_KEY" not in env:
        raise InputError(
            "it needs its API key in a variable, since a sandbox cannot reach the system's "
            f"keychain. Set GEMINI_API_KEY, in your shell or in {settings.folder / '.env'}."
        )
    if method == _GOOGLE_LOGIN and env.get("GEMINI_FORCE_ENCRYPTED_FILE_STORAGE") == "true":
        raise InputError(
            "it needs a login outside the system's keychain, which a sandbox cannot reach. Unset "
            "GEMINI_FORCE_ENCRYPTED_FILE_STORAGE and log in again."
        )
    if method in ("compute-default-credentials", "cloud-shell"):
        raise InputError(
            "it needs a login that does not come from this machine's metadata server, which a "
            "sandbox cannot reach. Start `gemini` and type /auth."
        )


def _method(settings: GeminiSettings) -> str:
    by_variable = {"GOOGLE_GENAI_USE_GCA": _GOOGLE_LOGIN, "GOOGLE_GENAI_USE_VERTEXAI": "vertex-ai"}
    chosen = (method for name, method in by_variable.items() if settings.env.get(name) == "true")
    return settings.method or next(chosen, API_KEY_AUTH)


def _provider(settings: GeminiSettings, home: Path) -> SandboxNeeds:
    method, env = _method(settings), settings.env
    if method == _GOOGLE_LOGIN:
        server = env.get("CODE_ASSIST_ENDPOINT", CODE_ASSIST)
        return SandboxNeeds(
            servers=[server, clouds.GOOGLE_LOGIN_SERVER, "www.googleapis.com"],
            variables=["GOOGLE_CLOUD_ACCESS_TOKEN"],
            files=_copies(settings, "oauth_creds.json google_accounts.json"),
        )
    if method == "vertex-ai":
        url = env.get("GOOGLE_VERTEX_BASE_URL")
        named = SandboxNeeds(servers=[url] if url else [], variables=["GOOGLE_API_KEY"])
        return named | clouds.vertex(
            env, home, "global", env.get("GOOGLE_CLOUD_LOCATION", "global")
        )
    return SandboxNeeds(
        servers=[env.get("GOOGLE_GEMINI_BASE_URL", API)], variables=["GEMINI_API_KEY"]
    )


def _copies(settings: GeminiSettings, names: str) -> dict[str, Path]:
    return {f".gemini/{name}": settings.folder / name for name in names.split()}
