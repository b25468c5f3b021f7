"""What Claude Code gets in a run's sandbox: its servers, its login, and some of its settings.

The user's hooks, plugins and MCP servers stay outside, as their programs and their tokens do.
"""

import hashlib
import json
import re
import shlex
import sys
import unicodedata
from fnmatch import fnmatchcase
from pathlib import Path

from loopd.providers import claude_settings, clouds
from loopd.providers.claude_settings import ClaudeSettings
from loopd.providers.jsonlines import Fields, table, text
from loopd.providers.logins import ClaudeLogin
from loopd.providers.sandbox_needs import CredentialCommand, SandboxNeeds, named_files

SETTINGS_FILE = "claude-settings.json"
_API, _LOGIN_SERVER = "api.anthropic.com", "platform.claude.com"
_VARIABLES = (
    "ANTHROPIC_* CLAUDE_CODE_* DISABLE_* MAX_*_TOKENS BASH_*_TIMEOUT_MS BASH_MAX_OUTPUT_LENGTH "
    "API_TIMEOUT_MS CLOUD_ML_REGION VERTEX_REGION_* NODE_EXTRA_CA_CERTS SSL_CERT_*"
).split()
_CERTIFICATES = "CLAUDE_CODE_CLIENT_CERT CLAUDE_CODE_CLIENT_KEY NODE_EXTRA_CA_CERTS SSL_CERT_FILE"
_PREFERENCES = (
    "permissions language outputStyle alwaysThinkingEnabled attribution includeCoAuthoredBy "
    "includeGitInstructions availableModels autoMemoryEnabled"
)
_INSTRUCTIONS = "CLAUDE.md rules agents commands skills output-styles"
# These print a credential. The other helpers change files of the user's, or are for their proxy.
_PRINTING_HELPERS = ("apiKeyHelper", "awsCredentialExport")
_PROXY = re.compile(r"(?i:(https?|all|no)_proxy)")
_ENV = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    "IS_SANDBOX": "1",  # or as root it would insist on asking for permission
    "CLAUDE_SECURESTORAGE_CONFIG_DIR": None,
    "CLAUDE_CODE_TMPDIR": None,
}


def needs(settings: ClaudeSettings, home: Path) -> SandboxNeeds:
    saved = claude_settings.read_json(settings.folder / "settings.json")
    preferences = {key: saved[key] for key in _PREFERENCES.split() if key in saved}
    managed = [path.parent for path in claude_settings.MANAGED_FILES]
    own = SandboxNeeds(
        variables=_VARIABLES,
        env={**_ENV, "CLAUDE_CONFIG_DIR": str(home)},
        read=[*named_files(settings.env, _CERTIFICATES.split()), *managed],
        files={
            "settings.json": json.dumps(preferences),
            **{name: settings.folder / name for name in _INSTRUCTIONS.split()},
        },
        temporary=[SETTINGS_FILE, ".claude.json", "backups", "shell-snapshots", "session-env"],
        credentials={
            key: _on_the_host(settings, key)
            for key in _PRINTING_HELPERS
            if text(settings.keys.get(key))
        },
    )
    return own | _provider(settings, home)


def without_dialogs(needs: SandboxNeeds, settings: ClaudeSettings, *folders: Path) -> SandboxNeeds:
    """Answer what a new home asks on a terminal, as print mode has done for the coder."""
    key = settings.env.get("ANTHROPIC_API_KEY")
    answers: dict[str, Fields] = {
        ".claude.json": {
            "hasCompletedOnboarding": True,
            "projects": {str(folder): {"hasTrustDialogAccepted": True} for folder in folders},
            "customApiKeyResponses": {"approved": [key[-20:]] if key else [], "rejected": []},
        },
        "settings.json": {"skipDangerousModePermissionPrompt": True},
    }
    files = {
        name: json.dumps(json.loads(str(needs.files.get(name, "{}"))) | fields)
        for name, fields in answers.items()
    }
    return needs | SandboxNeeds(files=files)


def for_cli(settings: ClaudeSettings, cwd: Path, home: Path) -> Fields:
    """Return the settings for `--settings`, without what works only outside."""
    outside = settings.for_cli(cwd, follows_links=False)
    needed = needs(settings, home)
    names = [
        name
        for name in settings.from_files | table(outside.get("env"))
        if any(fnmatchcase(name, pattern) for pattern in (*needed.variables, *needed.env))
        or (name in table(settings.from_args.get("env")) and not _PROXY.fullmatch(name))
    ]
    # The adapter outranks the files, and what the sandbox needs outranks both.
    env = {name: needed.env.get(name, settings.env.get(name)) or "" for name in names}
    helpers = {
        key: shlex.join(["cat", str(home / key)]) if key in needed.credentials else ""
        for key in outside.keys() & claude_settings.HELPERS
    }
    # Its own sandbox is bubblewrap too, which cannot start in every other one.
    return outside | helpers | {"env": env, "sandbox": {"enabled": False}}


def _on_the_host(settings: ClaudeSettings, key: str) -> CredentialCommand:
    folder = settings.checkouts[0] if settings.checkouts else settings.folder
    life = settings.env.get("CLAUDE_CODE_API_KEY_HELPER_TTL_MS", "")
    seconds = max(int(life) / 2000, 1) if life.isdecimal() else CredentialCommand.seconds
    argv = ["/bin/sh", "-c", settings.keys[key]]
    return CredentialCommand(argv, str(folder), settings.from_files, seconds)


def _provider(settings: ClaudeSettings, home: Path) -> SandboxNeeds:
    env, cloud = settings.env, (settings.cloud or "").removeprefix("CLAUDE_CODE_USE_")
    urls = [url for name, url in settings.server.items() if name.endswith("BASE_URL")]
    named = SandboxNeeds(servers=urls)
    skips_login = any(re.fullmatch(r"CLAUDE_CODE_SKIP_\w+_AUTH", name) for name in env)
    if cloud in ("BEDROCK", "MANTLE", "ANTHROPIC_AWS"):
        has_key = settings.keys.get("awsCredentialExport") or "ANTHROPIC_AWS_API_KEY" in env
        return named | clouds.bedrock(env, home, has_login=bool(skips_login or has_key))
    if cloud in ("VERTEX", "ANTHROPIC_GOOGLE_CLOUD"):
        regions = [region for name, region in env.items() if name.startswith("VERTEX_REGION_")]
        regions.append(env.get("CLOUD_ML_REGION", "us-east5"))
        return named if skips_login else named | clouds.vertex(env, home, *regions)
    if cloud == "FOUNDRY":
        resource = env.get("ANTHROPIC_FOUNDRY_RESOURCE")
        hosts = [f"{resource}.services.ai.azure.com"] if resource else []
        return named | SandboxNeeds(
            servers=[*hosts, "login.microsoftonline.com"],
            variables=["AZURE_CLIENT_*", "AZURE_TENANT_ID"],
        )
    named = SandboxNeeds(servers=[settings.url or _API])
    return named if settings.has_credential else named | _saved_login(settings)


def _saved_login(settings: ClaudeSettings) -> SandboxNeeds:
    keys = ("oauthAccount", "primaryApiKey", "userID", "hasCompletedOnboarding")
    account = {key: settings.account[key] for key in keys if key in settings.account}
    login = ClaudeLogin(str(settings.folder / ".credentials.json"))
    if sys.platform == "darwin":
        in_keychain = ClaudeLogin(login.path, _keychain_service(settings))
        login = in_keychain if in_keychain.load() else login
    return SandboxNeeds(
        servers=[_API, _LOGIN_SERVER], files={".claude.json": json.dumps(account)}, login=login
    )


def _keychain_service(settings: ClaudeSettings) -> str:
    folder = unicodedata.normalize("NFC", settings.env.get("CLAUDE_CONFIG_DIR", ""))
    suffix = f"-{hashlib.sha256(folder.encode()).hexdigest()[:8]}" if folder else ""
    return f"Claude Code-credentials{suffix}"
