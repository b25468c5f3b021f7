"""`serve --install`: the files that keep a daemon alive, and the variables that it gets."""

import json
import plistlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from loopd.scheduler import service
from support.prerequisites import require

PUBLIC = {
    "CLAUDE_CODE_USE_BEDROCK": "1",
    "AWS_PROFILE": "work",
    "AWS_REGION": "eu-west-1",
    "CLAUDE_CODE_USE_VERTEX": "1",
    "ANTHROPIC_VERTEX_PROJECT_ID": "shop",
    "CLOUD_ML_REGION": "global",
    "GOOGLE_APPLICATION_CREDENTIALS": "/keys/google.json",
    "http_proxy": "http://proxy.invalid:3128",
    "NO_PROXY": "localhost",
    "SSL_CERT_FILE": "/certs/ca.pem",
}
PRIVATE = {
    "AWS_ACCESS_KEY_ID": "hunter2",
    "AWS_SECRET_ACCESS_KEY": "hunter2",
    "AWS_BEARER_TOKEN_BEDROCK": "hunter2",
    "ANTHROPIC_CUSTOM_HEADERS": "X-Key: hunter2",
    "ANTHROPIC_BASE_URL": "https://gateway.invalid/hunter2",
    "GH_TOKEN": "hunter2",
    "GITHUB_TOKEN": "hunter2",
    "HTTPS_PROXY": "http://me:hunter2@proxy.invalid",
    "all_proxy": "me:hunter2@proxy.invalid",
    "SSH_AUTH_SOCK": "/nowhere/hunter2",
}


def on_macos():
    sys.platform = "darwin"


@pytest.mark.parametrize("prelude", [None, on_macos])
def test_each_variable_is_passed_on_or_named_and_no_secret_is_shown(project, prelude):
    project.env |= PUBLIC | PRIVATE | {"NODE_EXTRA_CA_CERTS": "ca.pem", "EDITOR": "vi"}
    process = project.fork("serve", "--install", prelude=prelude)
    assert process.wait() == 0
    output = process.log.read_text()
    [path] = (path for path in (project.root / "home").rglob("loopd.*") if path.is_file())
    if path.suffix == ".plist":
        passed = plistlib.loads(path.read_bytes())["EnvironmentVariables"]
    else:
        passed = dict(re.findall(r'^Environment="(\w+)=(.*)"$', path.read_text(), re.MULTILINE))
    assert PUBLIC.items() <= passed.items()
    assert passed["NODE_EXTRA_CA_CERTS"] == str(project.repo / "ca.pem")
    assert f"will not have {', '.join(sorted(PRIVATE))} from this shell" in output
    assert "hunter2" not in output + path.read_text()
    assert "EDITOR" not in output + path.read_text()


def test_install_writes_a_unit_that_systemd_accepts(project):
    require(sys.platform == "linux" and shutil.which("systemd-analyze"), "systemd-analyze")
    project.env["PATH"] += ':/odd "50%" $x\\y'
    project.env["ANTHROPIC_API_KEY"] = "not-for-the-unit"
    done = project.loopd("serve", "--install", "--jobs", "3", "--json")
    assert "systemctl --user enable loopd" in done.err
    assert "will not have ANTHROPIC_API_KEY" in done.err
    unit = Path(done.json["path"])
    assert unit == project.root / "home/.config/systemd/user/loopd.service"
    assert "not-for-the-unit" not in unit.read_text()
    env = project.env | {"XDG_RUNTIME_DIR": str(project.root / "tmp"), "SYSTEMD_LOG_LEVEL": "info"}
    verify = ["systemd-analyze", "--user", "verify", unit]
    checked = subprocess.run(verify, env=env, capture_output=True, text=True)
    assert (checked.returncode, "loopd.service" in checked.stderr) == (0, False), checked.stderr
    env["SYSTEMD_LOG_LEVEL"] = "debug"
    parsed = subprocess.run(verify, env=env, capture_output=True, text=True).stdout
    assert f"Environment: PATH={project.env['PATH']}\n" in parsed
    assert "KillMode: process" in parsed
    assert "serve --jobs 3" in parsed


def test_the_launch_agent_runs_its_command_with_the_users_keys(tmp_path):
    (tmp_path / "env").write_text("KEY=secret\n")
    command = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    agent = plistlib.loads(service.launch_agent(command, {"A": "<&>"}, tmp_path / "env", tmp_path))
    started = subprocess.run(
        agent["ProgramArguments"], env=agent["EnvironmentVariables"], capture_output=True
    )
    assert {"A": "<&>", "KEY": "secret"}.items() <= json.loads(started.stdout).items()
    assert agent["AbandonProcessGroup"]
    assert agent["ProcessType"] == "Interactive"


def test_install_names_the_keys_that_the_service_will_not_read(project):
    project.env |= dict.fromkeys(("A_API_KEY", "B_API_KEY", "C_API_KEY", "LOCAL_KEY"), "x")
    keys = "A_API_KEY=x\nexport B_API_KEY=x\n# C_API_KEY=x\n"
    project.write({"home/.config/loopd/env": keys}, project.root)
    warning = project.loopd("serve", "--install").err
    assert "will not have B_API_KEY, C_API_KEY, LOCAL_KEY from" in warning
    assert "chmod 600" in warning
