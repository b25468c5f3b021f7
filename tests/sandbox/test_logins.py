"""The real CLIs in a sandbox, with their vendors' own addresses and each way of logging in."""

import json
import shutil
import tarfile

import pytest

from support import sandboxes
from support.fake_vendor import FakeVendor, claude_login, codex_login
from support.harnesses import header
from support.harnesses.codex import edit_config
from support.harnesses.gemini import write_settings
from support.prerequisites import require
from support.project import WAIT_FOR_RELEASE, wait_until

DONE = {"text": "All done."}
LOGINS = {
    "claude": (".claude/.credentials.json", claude_login),
    "codex": (".codex/auth.json", codex_login),
}
FROM_THE_HARNESS = ("ANTHROPIC_BASE_URL", "CLAUDE_CODE_OAUTH_TOKEN", "GOOGLE_GEMINI_BASE_URL")


@pytest.fixture
def vendor(tmp_path_factory):
    require(shutil.which("openssl"), "openssl")
    with FakeVendor(tmp_path_factory.mktemp("vendor")) as server:
        yield server


def at_its_vendor(project, vendor, name):
    """Make it the coder. The user's proxy is the stand-in, so no request leaves this machine."""
    harness = sandboxes.with_engine(project, vendor, name)
    for variable in FROM_THE_HARNESS:
        project.env.pop(variable, None)
    project.env |= dict.fromkeys(("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"), str(vendor.authority))
    project.configure(phases=["implement"])
    vendor.steps = [*harness.shell("echo two > app.txt"), DONE]
    return harness


def log_in(project, name, **keys):
    path, login = LOGINS[name]
    files = {path: json.dumps(login(expires_in=-60) | keys)}
    if name == "codex":
        files[".codex/config.toml"] = "features.enable_request_compression = false"
    project.write(files, project.root / "home")
    return project.root / "home" / path


def holding(folder, text):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in paths if text.encode() in path.read_bytes()]


def refused(project):
    logs = project.home.glob("runs/*/steps/*/network.txt")
    return [line for log in logs for line in log.read_text().splitlines() if "refused" in line]


def credentials(vendor):
    calls = [each for each in vendor.requests if "Make it two" in json.dumps(each["body"])]
    return {header(each, "x-api-key") or header(each, "authorization") for each in calls}


@pytest.mark.parametrize("name", LOGINS)
def test_a_renewal_reaches_the_user_and_no_copy_stays_or_is_backed_up(project, vendor, name):
    harness = at_its_vendor(project, vendor, name)
    users = log_in(project, name, other="the user's own")
    project.configure(phases=["implement", "gate"])
    project.script(gate=f"! grep -rqs dummy-refres[h] ~/ {project.home} {project.root}/home")
    wait = f"CONTROL={project.control}; echo two > app.txt; {WAIT_FOR_RELEASE}"
    vendor.steps = [*harness.shell(wait), DONE]
    project.crash_while_waiting()

    wait_until(lambda: "dummy-refresh-1" in users.read_text())
    assert json.loads(users.read_text())["other"] == "the user's own"
    assert holding(project.home, "dummy-refresh-1")
    project.loopd("backup", str(project.root / "backup.tar.gz"))
    with tarfile.open(project.root / "backup.tar.gz") as backup:
        contents = [backup.extractfile(each).read() for each in backup if each.isfile()]
    assert not any(b"dummy-refresh" in each for each in contents)
    project.release()
    wait_until(lambda: not project.processes())
    assert not holding(project.home, "dummy-refresh")
    project.resume()
    assert (vendor.renewals, vendor.reuses, refused(project)) == (1, 0, [])


def test_runs_that_start_together_with_an_expired_login_renew_it_once(project, vendor):
    at_its_vendor(project, vendor, "codex")
    vendor.steps = [DONE]
    users = log_in(project, "codex")
    project.with_database()
    runs = [project.fork("run", "-t", "Make it two", "-n", name, "-y") for name in "ab"]
    for run in runs:
        run.wait()
    assert len(credentials(vendor)) == 1
    assert (vendor.renewals, vendor.reuses) == (1, 0)
    assert "dummy-refresh-1" in users.read_text()


@pytest.mark.parametrize("name", [pytest.param("claude", marks=pytest.mark.slow), "codex"])
def test_a_long_step_goes_on_with_the_login_that_the_user_has_renewed(project, vendor, name):
    harness = at_its_vendor(project, vendor, name)
    users, login = log_in(project, name), LOGINS[name][1]
    users.write_text(json.dumps(login()))
    wait = f"CONTROL={project.control}; echo two > app.txt; {WAIT_FOR_RELEASE}"
    vendor.steps = [*harness.shell(wait), *harness.login_failure(), DONE]
    process = project.run_until_waiting()
    vendor.renewals = 1
    users.write_text(json.dumps(login(1, 7200)))
    wait_until(lambda: holding(project.home / "runs", "dummy-refresh-1"))
    project.release()
    assert process.wait() == 0, process.log.read_text()
    assert (len(credentials(vendor)) > 1, vendor.reuses) == (True, 0)
    assert "step_failed" not in project.events()


@pytest.mark.slow
def test_a_step_that_is_refused_after_a_renewal_elsewhere_is_tried_again(project, vendor):
    harness = at_its_vendor(project, vendor, "codex")
    users = log_in(project, "codex")
    users.write_text(json.dumps(codex_login()))
    wait = f"CONTROL={project.control}; {WAIT_FOR_RELEASE}"
    vendor.steps = [*harness.shell(wait), *harness.login_failure()]
    process = project.run_until_waiting()
    users.write_text(json.dumps(codex_login(7, 7200)))
    wait_until(lambda: holding(project.home / "runs", "dummy-refresh-7"))
    project.release()
    assert process.wait() == 3
    failures = [each for each in project.history() if each["event"] == "step_failed"]
    assert ["renewed elsewhere" in json.dumps(each) for each in failures] == [True, False]
    assert project.status()["reason"] == "login"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "hosts"),
    [
        ("codex", "api.openai.com chatgpt.com"),
        ("gemini", "generativelanguage.googleapis.com"),
        ("anthropic", "api.anthropic.com"),
        ("openai", "api.openai.com"),
    ],
)
def test_with_a_key_an_engine_asks_only_for_its_vendors_api(project, vendor, name, hosts):
    at_its_vendor(project, vendor, name)
    project.config["adapters"][name].pop("base_url", None)
    project.configure()
    project.write({"home/.codex/config.toml": ""}, project.root)
    project.env["CODEX_API_KEY"] = "dummy"
    project.run()
    assert (vendor.tunnels, refused(project)) == ({f"{host}:443" for host in hosts.split()}, [])


@pytest.mark.slow
def test_codex_at_a_gateway_asks_for_no_other_host(project, vendor):
    at_its_vendor(project, vendor, "codex")
    project.write({"home/.codex/config.toml": ""}, project.root)
    project.configure(
        adapters={"codex": {"base_url": f"{vendor.url}/v1", "api_key_env": "FAKE_KEY"}}
    )
    project.run()
    assert (vendor.tunnels, refused(project)) == (set(), [])


def test_claudes_key_helper_runs_outside_and_its_other_settings_stay_there(project, vendor):
    harness = at_its_vendor(project, vendor, "claude")
    hook = [{"hooks": [{"type": "command", "command": f"touch {project.control}/hooked"}]}]
    settings = {
        "apiKeyHelper": "cat ~/key",
        "hooks": {"SessionStart": hook},
        "env": {"GH_TOKEN": "the-forges-token", "HTTPS_PROXY": "http://127.0.0.1:1"},
    }
    files = {".claude/settings.json": json.dumps(settings), ".claude/CLAUDE.md": "Be terse, Ann."}
    project.write(files | {"key": "dummy-helped"}, project.root / "home")
    log_in(project, "claude")
    look = "env; cat $CLAUDE_CONFIG_DIR/.cred* $CLAUDE_CONFIG_DIR/*.json; echo two > app.txt"
    vendor.steps = [*harness.shell(f"{look}; echo x > $CLAUDE_CONFIG_DIR/CLAUDE.md"), DONE]
    project.run()
    seen = json.dumps([request["body"] for request in vendor.requests])
    assert credentials(vendor) == {"dummy-helped"}
    assert "Be terse, Ann." in seen
    assert "CLAUDE_CONFIG_DIR=" in seen
    assert "the-forges-token" not in seen
    assert "dummy-refresh" not in seen
    assert not (project.control / "hooked").exists()
    assert (project.root / "home/.claude/CLAUDE.md").read_text() == "Be terse, Ann."
    assert not holding(project.home, "dummy-helped")
    assert (vendor.tunnels, refused(project)) == ({"api.anthropic.com:443"}, [])


def test_a_key_helper_that_fails_says_why(project, vendor):
    at_its_vendor(project, vendor, "claude")
    settings = json.dumps({"apiKeyHelper": "echo The vault is locked. >&2; false"})
    project.write({"home/.claude/settings.json": settings}, project.root)
    project.configure(retries=0)
    assert "credential has failed (The vault is locked.)" in project.run(code=3)["detail"]
    assert not vendor.requests


@pytest.mark.slow
def test_a_codex_providers_token_command_runs_outside_in_each_role(project, vendor):
    harness = at_its_vendor(project, vendor, "codex")
    project.write({"home/key": "dummy-helped"}, project.root)
    auth = f'auth = {{ command = "cat", args = ["{project.root}/home/key"] }}'
    edit_config(project, 'env_key = "FAKE_KEY"', auth)
    project.configure(phases=["implement", "review"])
    verdict = {"verdict": "APPROVED", "summary": "Fine.", "blocking": [], "nits": []}
    vendor.steps += harness.verdict(verdict)
    project.run()
    assert credentials(vendor) == {"Bearer dummy-helped"}


@pytest.mark.slow
def test_bedrock_gets_the_credentials_of_one_profile(project, vendor):
    at_its_vendor(project, vendor, "claude")
    keys = {"Version": 1, "AccessKeyId": "DUMMYWORK", "SecretAccessKey": "dummy"}
    script = f"#!/bin/sh\n[ \"$4\" = work ] && echo '{json.dumps(keys)}'"
    config = "[profile work]\nregion = eu-west-3\n"
    project.write({"bin/aws": script, "home/.aws/config": config}, project.root)
    (project.root / "bin/aws").chmod(0o755)
    project.env |= {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_PROFILE": "work"}
    project.configure(retries=0)
    project.run(code=3)  # the stand-in does not speak Bedrock's dialect
    assert "bedrock-runtime.eu-west-3.amazonaws.com:443" in vendor.tunnels
    assert all("Credential=DUMMYWORK/" in each for each in credentials(vendor) or [""])
    assert not refused(project)


@pytest.mark.slow
def test_geminis_google_login_is_renewed_inside_and_the_users_stays_as_it_is(project, vendor):
    at_its_vendor(project, vendor, "gemini")
    write_settings(project, "oauth-personal")
    login = json.dumps({"refresh_token": "dummy-refresh-0", "access_token": "a", "expiry_date": 1})
    project.write({"home/.gemini/oauth_creds.json": login}, project.root)
    project.configure(retries=0)
    project.run(code=3)  # the stand-in does not speak Code Assist's dialect
    asked = [each for each in vendor.requests if each["path"].endswith(":loadCodeAssist")]
    assert header(asked[0], "authorization").endswith("dummy-signature")
    assert (project.root / "home/.gemini/oauth_creds.json").read_text() == login
    assert not holding(project.home, "dummy-refresh")
    assert not refused(project)


@pytest.mark.parametrize(
    ("name", "fix"),
    [("codex", "codex login"), ("gemini", "Set GEMINI_API_KEY")],
)
def test_a_login_in_the_systems_keyring_is_refused_with_the_fix(project, model, name, fix):
    sandboxes.with_engine(project, model, name)
    project.write(
        {"home/.codex/config.toml": 'cli_auth_credentials_store = "keyring"'}, project.root
    )
    project.env.pop("GEMINI_API_KEY", None)
    assert fix in project.loopd("run", "-t", "x", "-y", code=2).text
