"""What OpenCode and Qwen Code get of the user's settings. The conformance tests run them."""

import json
import time

import pytest

from loopd.common.errors import InputError
from loopd.providers import jsonlines, registry, servers, versions
from loopd.providers.engine import Adapter, Call
from loopd.runner.base.engine_home import EngineHome
from support import harnesses
from support.harnesses.api import environment
from support.transcripts import transcript


class User:
    def __init__(self, root):
        self.root, self.home = root, root / "engine-home"
        for name in ("repo", "state", "code", "exchange"):
            (root / name).mkdir()

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def call(self, role="reviewer", **fields):
        names = {"cwd": "code", "prompt_file": "prompt", "result_file": "result"}
        paths = {key: self.root / names.get(key, key) for key in ("exchange", "state", *names)}
        return Call(role=role, base="", user_checkouts=[self.root / "repo"], **paths, **fields)


@pytest.fixture
def user(tmp_path):
    with environment({"HOME": str(tmp_path / "home"), "OTHER_KEY": "other"}):
        yield User(tmp_path)


def engine(name, **keys):
    return registry.resolve(name, "coder", {name: Adapter(**keys)})


def opencode_content(command):
    return json.loads(command.env["OPENCODE_CONFIG_CONTENT"])


@pytest.mark.parametrize("name", ["opencode", "qwen"])
def test_the_tested_version_is_the_oldest_that_is_accepted(project, model, name):
    harnesses.load(name).attach(project, model)
    with environment(project.env):
        printed = versions.run(engine(name), engine(name).version()).stdout
    assert printed.strip() == engine(name).minimum_version()


def test_settings_may_have_comments_and_trailing_commas():
    source = '{"url": "http://a/*b*/,]", /* one\n*/ "list": [1, // two\n],\n}'
    assert jsonlines.parse_with_comments(source) == {"url": "http://a/*b*/,]", "list": [1]}


def test_an_opencode_reviewer_gets_the_checkouts_provider_and_nothing_that_runs(user):
    local = {"options": {"baseURL": "http://localhost:9/v1", "apiKey": "{file:key.txt}"}}
    project = {"model": "local/m", "provider": {"local": local}, "plugin": ["p"], "mcp": {"a": {}}}
    user.write("repo/opencode.jsonc", f"// Ours\n{json.dumps(project)}")
    user.write("home/.config/opencode/opencode.json", {"model": "openai/m", "mcp": {"own": {}}})
    user.write("code/opencode.json", {"model": "planted/m"})
    opencode, call = engine("opencode"), user.call()
    command = opencode.command(call)
    content, key = opencode_content(command), user.root / "repo/key.txt"
    assert content["model"] == "local/m"
    assert content["provider"]["local"]["options"]["apiKey"] == f"{{file:{key}}}"
    assert (content["mcp"], "plugin" in content) == ({"own": {"enabled": False}}, False)
    assert command.env["OPENCODE_DISABLE_PROJECT_CONFIG"] == "1"
    assert key in opencode.own_settings(call.user_checkouts)
    assert user.root / "home/.config/opencode" not in opencode.own_files()


def test_in_a_sandbox_opencode_gets_only_the_provider_of_its_model(user):
    other = {"options": {"baseURL": "https://other.example.com", "apiKey": "{env:OTHER_KEY}"}}
    settings = {"provider": {"other": other}, "mcp": {"own": {}}, "plugin": ["own"]}
    user.write("home/.config/opencode/opencode.json", settings)
    listed = {"api": "https://api.acme.example/v1", "env": ["ACME_KEY", "GITHUB_TOKEN"]}
    user.write("home/.cache/opencode/models.json", {"acme": listed})
    logins = {name: {"type": "api", "key": f"{name}-key"} for name in ("acme", "other")}
    user.write("home/.local/share/opencode/auth.json", logins)
    needs = engine("opencode").sandbox_needs(user.call(home=user.home, model="acme/m"))
    assert servers.addresses(needs.servers) == ("api.acme.example:443",)
    assert [name for name in needs.variables if "*" not in name] == ["ACME_KEY"]
    assert json.loads(needs.files["auth.json"]) == {"acme": logins["acme"]}
    assert json.loads(needs.files[".config/opencode/opencode.json"]) == {"provider": {}}

    needs = engine("opencode").sandbox_needs(user.call(home=user.home))
    assert set(servers.addresses(needs.servers)) == {
        "api.acme.example:443",
        "other.example.com:443",
    }
    assert "OTHER_KEY" in needs.variables


def test_a_login_that_opencode_renews_in_a_sandbox_reaches_the_user(user):
    old = {"type": "oauth", "refresh": "r1", "access": "a1", "expires": 1, "accountId": "me"}
    saved = user.write("home/.local/share/opencode/auth.json", {"openai": old, "other": {}})
    opencode, call = engine("opencode"), user.call("coder", home=user.home, model="openai/m")
    home, needs = EngineHome(user.home), opencode.sandbox_needs(call)
    assert "auth.openai.com" in needs.servers
    home.fill(needs)
    opencode.command(call)
    home.login().create()
    copy = user.home / ".local/share/opencode/auth.json"
    assert json.loads(copy.read_text()) == {"openai": old}
    new = old | {"refresh": "r2", "access": "a2", "expires": int(time.time() + 3600) * 1000}
    copy.write_text(json.dumps({"openai": new, "other": {"key": "planted"}}))
    home.clear()
    assert json.loads(saved.read_text()) == {"openai": new, "other": {}}
    assert not copy.exists()


@pytest.mark.parametrize("name", ["opencode", "qwen"])
def test_another_server_needs_a_key_of_its_own(user, name):
    with pytest.raises(InputError, match="api_key_env"):
        engine(name, base_url="https://gateway.example.com").check_server("coder", [])


def test_an_adapter_names_the_server_and_the_key_or_is_refused(user):
    keys = {"base_url": "https://gateway.example.com", "api_key_env": "OTHER_KEY"}
    call = user.call(model="acme/m")
    options = opencode_content(engine("opencode", **keys).command(call))["provider"]["acme"]
    assert options == {"options": {"apiKey": "{env:OTHER_KEY}", "baseURL": keys["base_url"]}}
    with pytest.raises(InputError, match="Give its adapter a `model`"):
        engine("opencode", **keys).command(user.call())

    env = engine("qwen", **keys).command(call).env
    assert (env["OPENAI_BASE_URL"], env["OPENAI_API_KEY"]) == (keys["base_url"], "other")
    user.write("home/.qwen/settings.json", {"modelProviders": {"openai": [{"id": "acme/m"}]}})
    with pytest.raises(InputError, match="modelProviders"):
        engine("qwen", **keys).command(call)


def test_qwen_gets_the_server_and_the_key_of_its_model_in_the_users_checkout(user):
    entries = [
        {"id": name, "baseUrl": f"https://{name}.example.com/v1", "envKey": f"{name.upper()}_KEY"}
        for name in ("acme", "other")
    ]
    project = {"model": {"name": "acme"}, "modelProviders": {"openai": entries}, "hooks": {"a": 1}}
    user.write("repo/.qwen/settings.json", project)
    user.write("repo/.qwen/.env", "ACME_KEY=the-key\nDATABASE_URL=private\n")
    user.write("home/.qwen/settings.json", {"mcpServers": {"own": {}}, "env": {"ACME_KEY": "old"}})
    qwen, call = engine("qwen"), user.call(home=user.home)
    needs, env = qwen.sandbox_needs(call), qwen.command(call).env
    assert servers.addresses(needs.servers) == ("acme.example.com:443",)
    assert not {"mcpServers", "env"} & json.loads(needs.files["settings.json"]).keys()
    assert env["ACME_KEY"] == "the-key"
    assert not {"OTHER_KEY", "DATABASE_URL"} & env.keys()
    given = json.loads((call.state / "qwen-settings.json").read_text())
    assert (given["modelProviders"], "hooks" in given) == (project["modelProviders"], False)

    user.write("home/.qwen/settings.json", {"security": {"folderTrust": {"enabled": True}}})
    assert "ACME_KEY" not in qwen.command(call).env
    user.write("home/.qwen/trustedFolders.json", {str(user.root / "repo"): "TRUST_FOLDER"})
    assert "ACME_KEY" in qwen.command(call).env


@pytest.mark.parametrize("said", ["$runtime|openai|qwen3-max(openai)", "qwen3-max(anthropic)"])
def test_qwens_model_has_the_name_that_has_a_price(user, said):
    assert engine("qwen").outcome(transcript({"type": "model", "id": said})).model == "qwen3-max"
