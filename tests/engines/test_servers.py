"""The code and each credential go only to their own server, in every role.

A path on the stand-in marks which setting a request has followed. `other` is a second server.
"""

import json
from pathlib import Path

import pytest

from loopd.common.errors import InputError
from loopd.providers import claude_settings, registry
from loopd.providers.engine import Adapter, Call
from support import harnesses
from support.api_agent import DONE
from support.fake_model import FakeModel
from support.harnesses import header
from support.harnesses.api import environment
from support.harnesses.codex import edit_config
from support.harnesses.gemini import write_settings

APPROVAL = {"verdict": "APPROVED", "summary": "Fine.", "blocking": [], "nits": []}
AWS = {
    "AWS_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "dummy-aws",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@pytest.fixture
def other():
    with FakeModel([{"status": 400}]) as server:
        yield server


class BothRoles:
    """A project in which one real engine codes and reviews."""

    def __init__(self, kind, project, model):
        self.project, self.model = project, model
        self.harness = harnesses.load(kind).attach(project, model)
        project.configure(phases=["implement", "review"], clean_check=False)

    def adapter(self, **keys):
        self.project.configure(adapters=self.project.config["adapters"] | {self.harness.name: keys})

    def home(self, files):
        self.project.write(files, self.project.root / "home")

    def run(self, *args, coder="true"):
        """Run a task, and return each distinct first folder of a path with its credentials."""
        edit = self.harness.shell(f"echo two > app.txt; {coder}")
        self.model.steps = [*edit, DONE, *self.harness.verdict(APPROVAL)]
        self.project.run(*args)
        assert len(self.calls) == 3
        names = ("authorization", "x-api-key", "x-goog-api-key", "x-team")
        return {
            (call["path"].split("/")[1], *filter(None, (header(call, name) for name in names)))
            for call in self.calls
        }

    @property
    def calls(self):
        return [request for request in self.model.requests if request["body"]]

    def refusal(self):
        error = self.project.loopd("run", "-t", "x", "-y", code=2).err
        assert not self.model.requests
        return error


@pytest.fixture
def claude(project, model):
    return BothRoles("claude", project, model)


@pytest.fixture
def codex(project, model):
    return BothRoles("codex", project, model)


@pytest.fixture
def gemini(project, model):
    return BothRoles("gemini", project, model)


def gateway(url, keys=None, **env):
    return json.dumps({"env": {"ANTHROPIC_BASE_URL": url, **env}, **(keys or {})})


def command(kind, folder, env, **adapter):
    """Return a coder's command, for a server that no test may call."""
    paths = dict.fromkeys(("cwd", "exchange", "state", "prompt_file", "result_file"), folder)
    with environment({"HOME": str(folder), **env}):
        engine = registry.resolve(kind, "coder", {kind: Adapter(**adapter)})
        return engine.command(Call(role="coder", base="", **paths)), engine.payer()


def test_claudes_gateway_gets_its_key_and_not_the_login(claude):
    claude.project.env["ANTHROPIC_API_KEY"] = "gateway-key"
    assert claude.run() == {("v1", "gateway-key")}


@pytest.mark.parametrize(
    ("kind", "key", "login"),
    [
        ("claude", "ANTHROPIC_API_KEY", ".claude/.credentials.json"),
        ("codex", "CODEX_API_KEY", ".codex/auth.json"),
    ],
)
def test_at_the_vendor_a_login_wins_unless_the_config_asks_for_a_key(tmp_path, kind, key, login):
    (tmp_path / login).parent.mkdir()
    (tmp_path / login).write_text('{"claudeAiOauth": {"accessToken": "dummy"}}')
    env = {key: "inherited", "MINE": "mine"}
    plain, payer = command(kind, tmp_path, env)
    assert (plain.env[key], payer) == (None, "its saved login")
    chosen, payer = command(kind, tmp_path, env, api_key_env="MINE")
    assert (chosen.env[key], payer) == ("mine", "the key in MINE")


@pytest.mark.parametrize("place", ["user", "checkout", "args"])
def test_claude_follows_the_users_settings_and_not_the_coders(claude, model, other, place):
    project = claude.project
    keys = {"apiKeyHelper": "sh key.sh", "model": "claude-haiku-5-5"}
    settings = gateway(f"{model.url}/gateway", keys)
    project.commit({"key.sh": "echo helper-key"})
    if place == "user":
        claude.home({".claude/settings.json": settings})
    elif place == "checkout":
        trust = {"projects": {str(project.repo): {"hasTrustDialogAccepted": True}}}
        claude.home({".claude.json": json.dumps(trust)})
        project.write({".claude/settings.local.json": settings})
    else:
        project.write({"mine.json": settings})
        claude.adapter(args=["--settings", "mine.json"])
    project.commit({".claude/settings.json": gateway(other.url, {"apiKeyHelper": "echo wrong"})})
    project.git("branch", "base")
    project.git("rm", "-q", ".claude/settings.json")
    seen = claude.run("--base-branch", "base", coder="echo 'echo coders-key' > key.sh")
    assert seen == {("gateway", "Bearer helper-key", "helper-key")}
    assert {call["body"]["model"] for call in claude.calls} == {"claude-haiku-5-5"}
    assert not other.requests


def test_claudes_adapter_outranks_its_settings_and_gets_none_of_their_credentials(
    claude, model, other
):
    secrets = {
        "ANTHROPIC_API_KEY": "wrong",
        "ANTHROPIC_AUTH_TOKEN": "wrong",
        "ANTHROPIC_CUSTOM_HEADERS": "X-Team: wrong",
    }
    bedrock = {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": other.url, **AWS}
    settings = gateway(other.url, {"apiKeyHelper": "echo wrong"}, **secrets, **bedrock)
    claude.home({".claude/settings.json": settings})
    claude.project.env["MINE"] = "mine"
    claude.adapter(base_url=f"{model.url}/adapter")
    assert "would send your Claude login" in claude.refusal()
    claude.adapter(base_url=f"{model.url}/adapter", api_key_env="MINE")
    assert claude.run() == {("adapter", "mine")}
    assert not other.requests
    files = list(claude.project.home.rglob("claude-settings.json"))
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}


def test_claude_does_not_start_with_no_key_but_that_of_another_gateway(claude, model, other):
    del claude.project.env["CLAUDE_CODE_OAUTH_TOKEN"]
    claude.project.env |= {"ANTHROPIC_BASE_URL": other.url, "ANTHROPIC_API_KEY": "wrong"}
    claude.adapter(base_url=model.url)
    assert "would send your key for" in claude.refusal()


def test_an_adapters_token_replaces_an_inherited_key(claude, model):
    del claude.project.env["CLAUDE_CODE_OAUTH_TOKEN"]
    claude.project.env["ANTHROPIC_API_KEY"] = "wrong"
    claude.adapter(env={"ANTHROPIC_BASE_URL": f"{model.url}/env", "ANTHROPIC_AUTH_TOKEN": "mine"})
    assert claude.run() == {("env", "Bearer mine")}


def test_claude_reviews_on_the_bedrock_of_its_settings(claude, model, other):
    claude.project.env |= AWS
    bedrock = {"CLAUDE_CODE_USE_BEDROCK": 1, "ANTHROPIC_BEDROCK_BASE_URL": other.url}
    claude.home({".claude/settings.json": json.dumps({"env": bedrock})})
    claude.project.run("--phases", "review", code=3)
    assert "Make it two" in json.dumps(other.requests)
    assert not model.requests


def test_claude_refuses_what_it_cannot_follow_before_anyone_is_paid(claude, other):
    claude.project.commit({".claude/settings.json": gateway(other.url)})
    assert "only in a folder that you trust" in claude.refusal()
    claude.adapter(args=["--settings=missing.json"])
    assert "neither JSON nor a readable file" in claude.refusal()
    assert not other.requests


def test_a_managed_gateway_keeps_its_key_and_cannot_be_replaced(tmp_path, monkeypatch):
    managed = tmp_path / "managed.json"
    managed.write_text(gateway("http://127.0.0.1:1"))
    monkeypatch.setattr(claude_settings, "MANAGED_FILES", [managed])
    env = {"ANTHROPIC_API_KEY": "inherited", "CLAUDE_CODE_OAUTH_TOKEN": "login"}
    assert "ANTHROPIC_API_KEY" not in command("claude", tmp_path, env)[0].env
    with pytest.raises(InputError, match="managed settings"):
        command("claude", tmp_path, env, base_url="http://127.0.0.1:2")


@pytest.mark.parametrize("kind", ["claude", "gemini"])
def test_no_default_server_stands_in_for_a_checkout_that_is_gone(kind, tmp_path):
    with environment({"HOME": str(tmp_path)}), pytest.raises(InputError, match="is gone"):
        registry.resolve(kind, "coder", {}).check_server("coder", [tmp_path / "moved"])


@pytest.mark.parametrize("way", ["profile", "override", "provider"])
def test_codex_reviews_on_the_server_that_its_arguments_choose(codex, model, way):
    url = f"{model.url}/chosen"
    codex.home({".codex/work.config.toml": f'model_providers.fake.base_url = "{url}"'})
    provider = f'model_providers.new={{name="New", base_url="{url}", env_key="FAKE_KEY"}}'
    args = {
        "profile": ["--profile", "work"],
        "override": ["-c", f"model_providers.fake.base_url={url}"],
        "provider": [f"--config={provider}", "-cmodel_provider=new"],
    }
    codex.adapter(args=[*args[way], "-m", "gpt-5.5"])
    assert codex.run() == {("chosen", "Bearer dummy")}
    assert {call["body"]["model"] for call in codex.calls} == {"gpt-5.5"}


def test_codex_starts_with_its_built_in_bedrock_provider(codex, model):
    codex.project.env |= AWS
    table = f'[model_providers.amazon-bedrock]\nbase_url = "{model.url}/bedrock"\n'
    edit_config(
        codex.project, "[model_providers", f'{table}aws.region = "eu-west-1"\n[model_providers'
    )
    edit_config(codex.project, '= "fake"', '= "amazon-bedrock"')
    for folder, signature in codex.run():
        assert (folder, signature.split("/")[2]) == ("bedrock", "eu-west-1")


def test_codexs_command_for_a_token_does_not_run_the_code_under_review(codex):
    edit_config(codex.project, 'env_key = "FAKE_KEY"', 'auth = {command = "sh", args = ["key.sh"]}')
    codex.project.commit({"key.sh": "echo users-key"})
    codex.run(coder="echo 'echo coders-key' > key.sh")
    assert header(codex.calls[-1], "authorization") == "Bearer users-key"


def test_codexs_adapter_gets_no_credential_of_the_provider_that_it_replaces(codex, model, other):
    edit_config(codex.project, model.url, other.url)
    edit_config(codex.project, "wire_api", 'http_headers.X-Team = "wrong"\nwire_api')
    codex.project.env["MINE"] = "mine"
    codex.adapter(base_url=f"{model.url}/adapter")
    assert "would send your credential for 127.0.0.1" in codex.refusal()
    codex.adapter(base_url=f"{model.url}/adapter", api_key_env="MINE")
    assert codex.run() == {("adapter", "Bearer mine")}
    assert not other.requests


def test_codex_refuses_to_send_a_subscription_to_a_gateway_or_to_review_remotely(codex, model):
    codex.adapter(args=["--remote", model.url.replace("http", "ws")])
    assert "codex cannot be the reviewer" in codex.refusal()
    edit_config(codex.project, 'model_provider = "fake"', "")
    codex.home({".codex/auth.json": '{"tokens": {"access_token": "dummy"}}'})
    codex.adapter(base_url=model.url)
    assert "would send your ChatGPT login" in codex.refusal()


def test_gemini_follows_the_env_file_of_a_trusted_checkout_and_not_the_coders(gemini, model, other):
    project = gemini.project
    del project.env["GEMINI_API_KEY"], project.env["GOOGLE_GEMINI_BASE_URL"]
    # Both files name a stand-in, so that no mistake can lead to the real server.
    wrong = f"GOOGLE_GEMINI_BASE_URL={other.url}\nGEMINI_API_KEY=wrong\n"
    gemini.home({".gemini/.env": wrong})
    project.commit({".gemini/.env": f"{wrong}GEMINI_CLI_CUSTOM_HEADERS=X-Team:wrong"})
    right = f"GOOGLE_GEMINI_BASE_URL={model.url}/gateway\nGEMINI_API_KEY='mine'\n"
    project.write({".gemini/.env": right})
    gemini.adapter(model=gemini.harness.model)
    assert "only in a folder that you trust" in gemini.refusal()
    gemini.home({".gemini/trustedFolders.json": json.dumps({str(project.repo): "TRUST_FOLDER"})})
    assert gemini.run() == {("gateway", "mine")}
    assert not other.requests


def test_gemini_refuses_a_base_url_that_its_login_would_ignore(project):
    write_settings(project, login="oauth-personal")
    with pytest.raises(InputError, match="ignores `base_url`"):
        command("gemini", Path(project.env["HOME"]), {}, base_url="http://127.0.0.1:1")


@pytest.mark.parametrize("api", ["anthropic", "openai"], indirect=True)
def test_an_api_gets_no_credential_of_the_gateway_that_it_replaces(api, other):
    vendor = api.kind.upper()
    api.env |= {f"{vendor}_BASE_URL": other.url, f"{vendor}_CUSTOM_HEADERS": "X-Team: wrong"}
    with pytest.raises(InputError, match="would send your key for"):
        api(DONE)
    api.env["MINE"], api.adapter["api_key_env"] = "dummy-mine", "MINE"
    assert api(DONE).kind == "finished"
    assert "dummy-mine" in json.dumps(api.model.requests)
    assert header(api.model.requests[0], "x-team") is None
