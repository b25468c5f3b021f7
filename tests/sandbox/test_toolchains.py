"""Toolchains in the home folder work in a sandbox, and the credentials beside them stay out."""

import os
import subprocess
import tomllib

import pytest

from loopd.workspace.sandbox import Access, registries, toolchains
from loopd.workspace.sandbox.bubblewrap import Bubblewrap
from support import sandboxes
from support.prerequisites import require

SECRET = "a-secret-token"
DATA = ".local/share"
PYTHON = f"{DATA}/uv/python/cpython-3.12"
# The folder on PATH, the files, and what the program `tool` must be able to read. "->" is a link.
LAYOUTS = {
    "pyenv": (".pyenv/shims", {".pyenv/shims/tool": "cat ~/.pyenv/versions/3.12/lib/needed"}),
    "rustup": (".cargo/bin", {".cargo/bin/tool": "cat $RUSTUP_HOME/toolchains/needed"}),
    "volta": (".volta/bin", {".volta/bin/tool": "cat $VOLTA_HOME/tools/image/needed"}),
    "asdf": (".asdf/shims", {".asdf/shims/tool": "cat $ASDF_DATA_DIR/installs/needed"}),
    "mise": (f"{DATA}/mise/shims", {f"{DATA}/mise/shims/tool": "cat $MISE_DATA_DIR/needed"}),
    "conda": ("conda/condabin", {"conda/condabin/tool": "cat ~/conda/share/needed"}),
    "go": ("sdk/go/bin", {"sdk/go/bin/tool": "cat ~/sdk/go/src/needed"}),
    "fnm": (
        "shells/1/bin",
        {"shells/1": "->node/v22", "node/v22/bin/tool": "cat ${0%/*}/../lib/needed"},
    ),
    "bun": (
        ".bun/bin",
        {
            ".bun/bin/tool": "->.bun/install/global/node_modules/tool/cli",
            ".bun/install/global/node_modules/tool/cli": "cat ~/.bun/install/global/*/*/needed",
        },
    ),
    "uv tool": (
        ".local/bin",
        {
            ".local/bin/tool": f"->{DATA}/uv/tools/a/bin/tool",
            f"{DATA}/uv/tools/a/bin/tool": f"exec ~/{DATA}/uv/tools/a/bin/python",
            f"{DATA}/uv/tools/a/bin/python": f"->{PYTHON}/bin/python",
            f"{PYTHON}/bin/python": "cat $UV_PYTHON_INSTALL_DIR/*/lib/needed",
        },
    ),
    "pipx": (
        ".local/bin",
        {
            ".local/bin/tool": f"->{DATA}/pipx/venvs/a/bin/tool",
            f"{DATA}/pipx/venvs/a/bin/tool": f"exec ~/{DATA}/pipx/venvs/a/bin/python",
            f"{DATA}/pipx/venvs/a/bin/python": "->python/bin/python",
            "python/bin/python": "cat ~/python/lib/needed",
        },
    ),
}
NEEDED = f"""
    .pyenv/versions/3.12/lib .rustup/toolchains .volta/tools/image .asdf/installs {DATA}/mise
    conda/share sdk/go/src node/v22/lib .bun/install/global/node_modules/other {PYTHON}/lib
    python/lib
    """.split()
OTHERS = f"""
    .cargo/credentials.toml .npmrc {DATA}/keyrings/login {DATA}/uv/credentials/credentials.toml
    .local/state/history conda/.condarc .nvm/versions/node/v22/etc/npmrc python/notes.txt
    .bun/install/cache/package .config/loopd/env repo/.venv/bin/tool state/runs/bin/tool
    """.split()


def install(home, programs):
    for name, text in programs.items():
        path = home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("->"):
            path.symlink_to(home / text[2:])
        else:
            path.write_text(f"#!/bin/sh\n{text}\n")
            path.chmod(0o755)


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setattr(os, "environ", {"HOME": str(home), "PATH": "/usr/bin:/bin"})
    return home


def write(home, files):
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_toolchain_runs_and_nothing_beside_it_can_be_read(home, layout):
    require(Bubblewrap().problem() is None, "bubblewrap")
    folder, programs = LAYOUTS[layout]
    write(home, {f"{each}/needed": "works" for each in NEEDED})
    write(home, {"conda/conda-meta/history": "", "sdk/go/pkg/tool/vet": ""})
    write(home, {f"{DATA}/pipx/venvs/a/pyvenv.cfg": f"home = {home}/python/bin\n"})
    write(home, dict.fromkeys(OTHERS, SECRET))
    install(home, programs)
    careless = ["", DATA, "repo/.venv/bin", "state/runs/bin"]
    os.environ["PATH"] += "".join(f":{home / each}" for each in (folder, *careless))
    private = (home, home / "repo", home / "state")
    found = toolchains.find(private)
    access = Access(tools=found.paths, hidden=(*private, *found.logins))
    script = f"tool; grep -rls {SECRET} {home}"
    env = {"PATH": os.environ["PATH"], **dict(found.env)}
    (argv,), env = Bubblewrap(access).wrap([["sh", "-c", script]], home.parents[-1], env)
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("works", "")


SETTINGS = {
    ".npmrc": (
        f"registry=https://me:{SECRET}@npm.test/\n@team:registry = https://team.test/\n"
        f"//npm.test/:_authToken={SECRET}\nprefix=/elsewhere\n"
    ),
    ".config/pip/pip.conf": (
        f"[global]\nindex-url = https://{SECRET}@pip.test/simple\nproxy = {SECRET}\n"
        f"extra-index-url =\n  https://a.test/?key={SECRET}\n  https://b.test/\n"
    ),
    ".config/uv/uv.toml": (
        f'cache-dir = "/elsewhere"\n[[index]]\nurl = "https://me:{SECRET}@uv.test/?{SECRET}"\n'
        "default = true\n"
    ),
    ".cargo/config.toml": f'[registries.own]\nindex = "https://own.test"\ntoken = "{SECRET}"\n',
    ".config/go/env": f"GOPROXY=https://me:{SECRET}@go.test,direct\nGOAUTH={SECRET}\n",
    ".config/mise/config.toml": f'[tools]\nnode = {{ version = "22" }}\n[env]\nA = "{SECRET}"\n',
}


def test_the_copies_of_registry_settings_have_the_servers_and_no_login(home, tmp_path):
    write(home, SETTINGS)
    links = registries.copy_settings(tmp_path, []).links
    copies = {name: path.read_text() for name, path in links.items()}
    assert copies[".npmrc"] == "registry=https://npm.test/\n@team:registry = https://team.test/\n"
    assert copies[".config/pip/pip.conf"] == (
        "[global]\nindex-url = https://pip.test/simple\n"
        "extra-index-url = https://a.test/ https://b.test/\n"
    )
    assert tomllib.loads(copies[".config/uv/uv.toml"]) == {
        "index": [{"url": "https://uv.test/", "default": True}]
    }
    assert copies[".cargo/config.toml"] == '[registries.own]\nindex = "https://own.test"\n'
    assert copies[".config/go/env"] == "GOPROXY=https://go.test,direct\n"
    assert tomllib.loads(copies[".config/mise/config.toml"]) == {"tools": {"node": "22"}}


def test_settings_that_cannot_be_parsed_are_left_out(home, tmp_path):
    write(home, dict.fromkeys(SETTINGS, f"= [{SECRET}"))
    assert registries.copy_settings(tmp_path, []) == ([], {})


def test_a_step_gets_a_registrys_login_only_if_the_user_lists_it(project):
    home = project.root / "home"
    write(home, {".npmrc": SETTINGS[".npmrc"], "certs/ca.pem": "authority\n"})
    project.env |= {
        "PIP_INDEX_URL": f"https://me:{SECRET}@pip.test/",
        "SSL_CERT_FILE": str(home / "certs/ca.pem"),
    }
    seen = project.control / "seen"
    report = f"(cat ~/.npmrc $SSL_CERT_FILE; echo $PIP_INDEX_URL) > {seen}"
    project.configure(gate=[report])
    sandboxes.turn_on(project)
    project.loopd("doctor", "--gate")
    assert seen.read_text().endswith("https://team.test/\nauthority\nhttps://pip.test/\n")
    assert SECRET not in seen.read_text()
    sandboxes.change(project, read=["$HOME/.npmrc"], env=["PIP_INDEX_URL"])
    project.loopd("doctor", "--gate")
    assert seen.read_text().count(SECRET) == 3
