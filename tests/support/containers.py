"""A rootless Podman with a store of its own, and an image that takes no time to make.

The image is nearly empty. Podman's settings mount this machine's /usr and the agent CLIs into it.
"""

import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import psutil

from support.prerequisites import require
from support.project import wait_until

IMAGE = "localhost/loopd-test"
AGENTS = (Path(__file__).parents[2] / ".venv/agents").resolve()
# Not at its own path, which may lie in a folder that the sandbox replaces, such as /tmp.
PATH = "/usr/local/bin:/usr/bin:/bin:/opt/agents/node_modules/.bin"
_closing = ExitStack()


def environment():
    """Return the variables with which `podman` finds the store and the image."""
    require(os.geteuid() and shutil.which("podman"), "Podman and an ordinary user")
    return _set_up()


def podman(*args, **options):
    return _podman(environment(), *args, **options)


def import_image(name, path=PATH, has_bin=True):
    _import_image(environment(), name, path, has_bin)


def pause_process():
    return _pause_process(environment())


@cache
def service():
    """Return the variables that make `podman` a remote client, as on macOS."""
    env = environment()
    socket = Path(env["XDG_RUNTIME_DIR"], "service.sock")
    argv = ["podman", "system", "service", "--time=0", f"unix://{socket}"]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    server = subprocess.Popen(argv, env=_with_basics(env), cwd="/", **quiet)
    _closing.enter_context(server)
    _closing.callback(server.terminate)
    wait_until(socket.exists)
    return {"CONTAINER_HOST": f"unix://{socket}"}


def close():
    _closing.close()


@cache
def _set_up():
    root = Path(tempfile.mkdtemp(prefix="podman-"))  # short, since it holds Unix sockets
    places = {"/usr": "/usr", "/etc/alternatives": "/etc/alternatives", AGENTS: "/opt/agents"}
    volumes = [f"{path}:{inside}:ro" for path, inside in places.items() if Path(path).exists()]
    (root / "containers.conf").write_text(
        f"[containers]\nvolumes = {json.dumps(volumes)}\n"
        '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\nlock_type = "file"\n'
        + ('runtime = "runc"\n' if shutil.which("runc", path="/usr/bin:/usr/sbin") else "")
    )
    (root / "storage.conf").write_text(
        f'[storage]\ndriver = "vfs"\nrunroot = "{root}/run/store"\ngraphroot = "{root}/store"\n'
        f'rootless_storage_path = "{root}/store"\n'
    )
    (root / "run").mkdir(mode=0o700)
    env = {
        "CONTAINERS_CONF": str(root / "containers.conf"),
        "CONTAINERS_STORAGE_CONF": str(root / "storage.conf"),
        "XDG_RUNTIME_DIR": str(root / "run"),
        "GOGC": "off",  # Podman starts sooner without its garbage collector
    }
    _closing.callback(_remove, root, env)
    _import_image(env, IMAGE, PATH, has_bin=True)
    return env


def _remove(root, env):
    _podman(env, "rm", "--all", "--force", "--time=0")
    # The monitor of each remote `exec` stays for five minutes, and would then start Podman again.
    for process in psutil.process_iter(["cmdline"]):
        if any(word.startswith(f"{root}/") for word in process.info["cmdline"] or ()):
            with suppress(psutil.Error):
                process.kill()
    pause = _pause_process(env)
    # The store's files have other owners.
    subprocess.run(
        ["podman", "unshare", "rm", "-rf", root / "store"], env=_with_basics(env), cwd="/"
    )
    pause.kill()
    shutil.rmtree(root, ignore_errors=True)


def _import_image(env, name, path, has_bin):
    archive, folders = io.BytesIO(), ("usr", "etc", "tmp")
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for each in (*folders, *(("bin", "sbin", "lib", "lib64") if has_bin else ())):
            entry = tarfile.TarInfo(each)
            entry.mode, entry.type = 0o755, tarfile.DIRTYPE
            if each not in folders:
                entry.type, entry.linkname = tarfile.SYMTYPE, f"usr/{each}"
            tar.addfile(entry)
    settings = [f"--change=ENV PATH={path}", "--change=ENV FROM_IMAGE=yes"]
    _podman(env, "import", *settings, "-", name, input=archive.getvalue())


def _pause_process(env):
    return psutil.Process(int(Path(env["XDG_RUNTIME_DIR"], "libpod/tmp/pause.pid").read_text()))


def _with_basics(env):
    return {"PATH": "/usr/bin:/bin", "HOME": str(Path(env["XDG_RUNTIME_DIR"]).parent), **env}


def _podman(env, *args, **options):
    done = subprocess.run(
        ["podman", *args], env=_with_basics(env), cwd="/", capture_output=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()
