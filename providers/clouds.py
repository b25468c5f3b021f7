"""What an engine needs in a sandbox to reach a model at Amazon or Google.

Their folders in the user's home have the logins of every account, so they stay outside.
"""

import configparser
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from loopd.providers.sandbox_needs import CredentialCommand, SandboxNeeds, named_files

_AWS_TOKEN = "AWS_BEARER_TOKEN_BEDROCK"
_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_GOOGLE_FILE = "GOOGLE_APPLICATION_CREDENTIALS"
GOOGLE_LOGIN_SERVER = "oauth2.googleapis.com"


def bedrock(
    env: Mapping[str, str],
    home: Path,
    *,
    profile: str = "",
    region: str = "",
    has_login: bool = False,
) -> SandboxNeeds:
    """Return the needs for Amazon Bedrock. Without a key, the AWS CLI gets one for the profile."""
    has_keys = _AWS_KEYS[0] in env and not profile
    profile = profile or env.get("AWS_PROFILE", "")
    region = region or _aws_region(env, profile)
    hosts = (
        f"bedrock-runtime.{region}.amazonaws.com",
        f"bedrock.{region}.amazonaws.com",
        f"bedrock-mantle.{region}.api.aws",
        f"aws-external-anthropic.{region}.api.aws",
    )
    endpoints = {name: url for name, url in env.items() if name.startswith("AWS_ENDPOINT_URL")}
    needs = SandboxNeeds(
        servers=(*hosts, *endpoints.values()),
        variables=(_AWS_TOKEN, "AWS_CA_BUNDLE", *endpoints),
        env={"AWS_REGION": region, "AWS_EC2_METADATA_DISABLED": "true"},
        read=named_files(env, ["AWS_CA_BUNDLE"]),
    )
    if has_login or _AWS_TOKEN in env:
        return needs
    if has_keys:
        return needs | SandboxNeeds(variables=_AWS_KEYS)
    export = [
        "aws",
        "configure",
        "export-credentials",
        *(["--profile", profile] if profile else []),
    ]
    own = {name: value for name, value in env.items() if name.startswith("AWS_")}
    section = f"profile {profile}" if profile not in ("", "default") else "default"
    process = shlex.join(["cat", str(home / "aws-credentials")])
    return needs | SandboxNeeds(
        env={"AWS_CONFIG_FILE": str(home / "aws-config"), "AWS_PROFILE": profile or None},
        files={"aws-config": f"[{section}]\ncredential_process = {process}\n"},
        credentials={"aws-credentials": CredentialCommand(export, str(Path.home()), own)},
    )


def vertex(env: Mapping[str, str], home: Path, *regions: str) -> SandboxNeeds:
    """Return the needs for Vertex AI, with a copy of the application's default credentials."""
    folder = Path(env.get("CLOUDSDK_CONFIG") or Path.home() / ".config/gcloud")
    source = Path(env.get(_GOOGLE_FILE) or folder / "application_default_credentials.json")
    logins = (GOOGLE_LOGIN_SERVER, "www.googleapis.com", "iamcredentials.googleapis.com")
    copy = "google-credentials.json"
    return SandboxNeeds(
        servers=(*map(_vertex_host, regions), *logins),
        variables=("GOOGLE_CLOUD_PROJECT*", "GOOGLE_CLOUD_QUOTA_PROJECT", "GCLOUD_PROJECT"),
        env={
            _GOOGLE_FILE: str(home / copy) if source.is_file() else None,
            "METADATA_SERVER_DETECTION": "none",
        },
        files={copy: source},
    )


def _vertex_host(region: str) -> str:
    if region in ("us", "eu"):
        return f"aiplatform.{region}.rep.googleapis.com"
    return ("" if region == "global" else f"{region}-") + "aiplatform.googleapis.com"


def _aws_region(env: Mapping[str, str], profile: str) -> str:
    config = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error, ValueError):
        config.read(env.get("AWS_CONFIG_FILE") or Path.home() / ".aws/config")
    section = f"profile {profile}" if profile not in ("", "default") else "default"
    saved = config.get(section, "region", fallback="us-east-1")
    return env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or saved
