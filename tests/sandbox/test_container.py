"""What only a container needs: its image, its relay, and that it never outlives its step.

A `remote` Podman is a client of a service, as on macOS. Like Docker's, its containers are out of
the supervisor's sight.
"""

import os
import signal
import socketserver
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from loopd.storage import locks
from loopd.workspace import files, processes, steps
from loopd.workspace.sandbox import Access, HomeFolder, Network, container_client
from loopd.workspace.sandbox.container import Container
from loopd.workspace.steps import Job, StepLimits
from support import containers, sandboxes
from support.project import WAIT_FOR_RELEASE, wait_until
from support.servers import serving

pytestmark = pytest.mark.container
either = pytest.mark.parametrize("box", ["local", "remote"], indirect=True)
remote = pytest.mark.parametrize("box", ["remote"], indirect=True)
HOLD = """setsid sh -c 'trap "" TERM; exec flock alive sleep 600' &"""


class Box:
    """Runs steps and single commands in containers, with no run around them."""

    def __init__(self, root):
        self.root, self.work, self.notes = root, root / "work", root / "notes"
        self.work.mkdir()
        self.sandbox = Container(Access(write=(self.work,)), containers.IMAGE, self.notes)

    def allow(self, **access):
        self.sandbox = self.sandbox.with_access(**access)

    def start_command(self, script, env=None, **options):
        (argv,), env = self.sandbox.wrap([["sh", "-c", script]], self.work, env or {})
        return subprocess.Popen(argv, env=env, start_new_session=True, **options)

    def command(self, script, env=None, stdin=b""):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.start_command(script, env, **pipes)
        out, err = process.communicate(stdin)
        return process.returncode, out, err

    def start_step(self, script, env=None, **job):
        self.step = files.empty_folder(self.root / "step")
        job = Job([["sh", "-c", script]], str(self.work), 200, sandbox=self.sandbox, **job)
        return steps.launch(self.step, job, env or {}, [])

    def run_step(self, script, **job):
        self.start_step(script, **job).wait()
        return steps.read_exit(self.step)

    @property
    def log(self):
        return (self.step / "stdout.0.log").read_text()

    @property
    def is_alive(self):
        return locks.is_held(self.work / "alive")


def existing():
    return containers.podman("ps", "--all", "--quiet").split()


@pytest.fixture
def box(request, tmp_path, monkeypatch):
    env = containers.environment()
    if getattr(request, "param", "local") == "remote":
        env = env | containers.service()
    for name, value in (env | {"HOME": str(files.empty_folder(tmp_path / "home"))}).items():
        monkeypatch.setenv(name, value)
    container_client.forget()
    box = Box(tmp_path)
    yield box
    container_client.remove_leftovers(box.notes)
    assert (existing(), list(box.notes.glob("loopd-*"))) == ([], [])


@either
def test_a_command_gets_its_input_and_variables_and_no_rights(box, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://user:login@127.0.0.2:9")
    value, data = "it's\n$two `lines` \\ é\n", os.urandom(300_000)
    given = box.sandbox.with_access(variables=("*",)).inherit({"PATH": "/no", "SHELL": "/no"})
    script = """
        cat > copy; printf %s "$VALUE" > value; echo error >&2
        echo $PATH $FROM_IMAGE $SHELL $https_proxy $(ls /sys/class/net)
        grep -E 'CapBnd|NoNewPrivs' /proc/self/status; exit 7"""
    code, out, err = box.command(script, {**given, "VALUE": value}, data)
    assert (code, err) == (7, b"error\n")
    rights = ["CapBnd:", "0" * 16, "NoNewPrivs:", "1"]
    assert out.decode().split() == [containers.PATH, "yes", "lo", *rights]
    assert ((box.work / "copy").read_bytes(), (box.work / "value").read_text()) == (data, value)
    assert (box.work / "copy").owner() == box.work.owner()
    assert (existing(), list(box.notes.iterdir())) == ([], [])


def test_the_users_defaults_for_podman_do_not_open_the_container(box, monkeypatch):
    settings = Path(os.environ["CONTAINERS_CONF"]).read_text()
    opened = '[containers]\npidns = "host"\nnetns = "host"\nenv_host = true\ninit = true\n'
    changed = files.write(box.root / "containers.conf", settings.replace("[containers]\n", opened))
    monkeypatch.setenv("CONTAINERS_CONF", str(changed))
    monkeypatch.setenv("TOKEN", "dummy")
    assert box.command("echo $PPID $TOKEN $(ls /sys/class/net)") == (0, b"1 lo\n", b"")


def test_a_hidden_path_is_also_hidden_behind_a_link(box):
    shown, link = box.root / 'a, "b": c', box.root / "link"
    for name in ("open", "closed/secret", "login"):
        files.write(shown / name, f"{name}\n")
    link.symlink_to(shown)
    tmp = files.empty_folder(box.root / "tmp")
    box.allow(read=(link,), hidden=(shown / "closed", shown / "login"), tmp=tmp)
    script = 'for top in "$A" "$B"; do cd "$top"; cat open closed/* login; touch new; done'
    _, out, _ = box.command(script, {"A": str(shown), "B": str(link)})
    assert (out, (shown / "new").exists()) == (b"open\nopen\n", False)
    assert {path.owner() for path in tmp.rglob("*")} <= {tmp.owner()}


def test_a_home_folder_starts_from_the_cache_and_leaves_it_unchanged(box):
    cache, home = box.root / "caches/one", box.root / "own"
    files.write(cache / "folder/package", "genuine\n")
    assert box.sandbox.can_share(cache)
    box.allow(home=HomeFolder(home, cache))
    change = "cat ~/folder/*; rm -r ~/folder; mkdir ~/folder; echo changed > ~/folder/other"
    assert [box.command(change)[1:] for _ in range(2)] == [(b"genuine\n", b""), (b"changed\n", b"")]
    assert (cache / "folder/package").read_text() == "genuine\n"
    assert (list(box.notes.iterdir()), list(cache.parent.iterdir())) == ([], [cache])
    files.remove(home)


@either
def test_a_stopped_step_gets_one_signal_and_time_to_save(box):
    save = "trap 'echo signal >> saved; sleep 0.3; echo done >> saved; exit' TERM"
    supervisor = box.start_step(f"{save}; {HOLD} sleep 600 & wait", {"KEY": "dummy-secret"})
    wait_until(lambda: box.is_alive)
    visible = [" ".join(each.cmdline()) for each in psutil.Process(supervisor.pid).children(True)]
    assert "dummy-secret" not in "".join([*visible, containers.podman("inspect", *existing())])
    steps.ask_to_stop(box.step)
    supervisor.wait()
    assert (box.work / "saved").read_text() == "signal\ndone\n"
    wait_until(lambda: not box.is_alive)


@either
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_a_command_ends_with_its_process_group(box, number):
    process = box.start_command(f"{HOLD} sleep 600", stdin=subprocess.DEVNULL)
    wait_until(lambda: box.is_alive)
    os.killpg(process.pid, number)
    process.wait()
    wait_until(lambda: not box.is_alive and not existing())


@remote
def test_a_new_owner_waits_for_git_that_it_cannot_see(box):
    run_id = f"run{os.getpid()}"
    script = "sleep 0.5; touch finished"
    process = box.start_command(script, processes.marker(run_id, "git"), stdin=subprocess.DEVNULL)
    processes.wait_for_git(run_id, 100, give_up=lambda: False)
    assert (process.wait(), (box.work / "finished").exists()) == (0, True)


@either
def test_a_step_ends_with_the_process_that_started_its_container(box):
    supervisor = box.start_step(f"{HOLD} sleep 600")
    wait_until(lambda: box.is_alive)
    (entry,) = psutil.Process(supervisor.pid).children()[:1]
    entry.kill()
    supervisor.wait()
    wait_until(lambda: not box.is_alive)


@either
@pytest.mark.parametrize(
    ("resource", "limit", "script"),
    [
        ("processes", 100, "for i in $(seq 150); do sleep 600 & done; wait"),
        ("memory", 150 << 20, "perl -e '$data = q(x) x shift; sleep 600' 200000000"),
    ],
    ids=["processes", "memory"],
)
def test_a_limit_holds_for_what_is_inside(box, resource, limit, script):
    breach = box.run_step(script, limits=StepLimits(**{resource: limit})).breach
    assert breach.resource == resource


def test_podmans_pause_process_does_not_belong_to_a_step(box):
    container_client.find()
    first = containers.pause_process()
    first.kill()
    wait_until(lambda: not first.is_running() or first.status() == psutil.STATUS_ZOMBIE)
    supervisor = box.start_step(f"{HOLD} sleep 600", {"LOOPD_MARK_run": "step"})
    wait_until(lambda: box.is_alive)
    pause = containers.pause_process()
    assert pause not in psutil.Process(supervisor.pid).children(recursive=True)
    steps.ask_to_stop(box.step)
    supervisor.wait()
    assert pause.status() != psutil.STATUS_ZOMBIE
    assert not [name for name in pause.environ() if name.startswith("LOOPD_")]


@contextmanager
def echo_server():
    """Yield the port of a server that answers only once the client has sent all."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.wfile.write(self.rfile.read())

    with serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)) as server:
        server.daemon_threads = True
        yield server.server_address[1]


TALK = """
import os, socket, sys
from concurrent.futures import ThreadPoolExecutor

def send(size):
    data, client = os.urandom(size), socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    client.sendall(data)
    client.shutdown(socket.SHUT_WR)
    return data, client

def is_echoed(size):
    data, client = send(size)
    with client, client.makefile("rb") as answer:
        return answer.read() == data

never_read = send(20_000_000)
send(5_000_000)[1].close()
with ThreadPoolExecutor(4) as pool:
    assert all(pool.map(is_echoed, [5_000_000, 0, *range(300)]))
"""


@remote
def test_the_relay_carries_what_is_allowed_and_outlives_a_kill(box):
    with (
        echo_server() as port,
        sandboxes.server("127.0.0.2") as listed,
        sandboxes.server("127.0.0.3") as unlisted,
    ):
        box.allow(network=Network(hosts=("127.0.0.2",), ports=(port,)))
        files.write(box.work / "talk.py", TALK)
        script = f"""set -e; python3 talk.py {port}
            curl -sf {listed.url}/plain; curl -s {unlisted.url}
            for each in /proc/[0-9]*; do
                if [ "$(cat $each/comm)" = perl ]; then kill -9 ${{each#/proc/}}; echo killed; fi
            done
            until curl -sf --proxytunnel {listed.url}/tunnel; do sleep 0.05; done"""
        assert box.run_step(script).succeeded, box.log
    assert (listed.paths[0], listed.paths[-1], unlisted.paths) == ("/plain", "/tunnel", [])
    assert "killed" in box.log and "has refused 127.0.0.3" in box.log


@remote
def test_a_problem_says_what_the_image_lacks(box, monkeypatch):
    def problem(image):
        return replace(box.sandbox, image=image).problem()

    containers.import_image("localhost/no-tools", path="/nowhere")
    containers.import_image("localhost/no-shell", has_bin=False)
    assert problem(containers.IMAGE) is None
    assert "`podman pull localhost/absent`" in problem("localhost/absent")
    assert "lacks git, head, wc, perl." in problem("localhost/no-tools")
    assert "lacks /bin/sh." in problem("localhost/no-shell")
    box.sandbox = replace(box.sandbox, image="localhost/no-tools")
    assert box.run_step("true").sandbox_failed
    assert "needs perl" in box.log
    with monkeypatch.context() as patch:
        patch.setenv("CONTAINER_HOST", f"unix://{box.root}/no-service")
        assert "podman does not work" in problem(containers.IMAGE)
        patch.setenv("PATH", str(box.root))
        assert "neither Podman nor Docker is installed" in problem(containers.IMAGE)


def test_no_container_is_left_after_a_killed_supervisor_or_a_kill_of_everything(project):
    def supervisor():
        lines = project.command_lines().items()
        return next(each for each, words in lines if "supervisor.py" in str(words))

    sandboxes.turn_on(project, "container")
    project.configure(phases=["implement"])
    project.script(implement=f"cd $CONTROL; {HOLD} {WAIT_FOR_RELEASE}")
    process = project.run_until_waiting()
    first = existing()
    supervisor().kill()
    project.wait_for_step(process)
    assert len(existing()) == 1 and existing() != first

    everything = [psutil.Process(process.pid), supervisor(), *supervisor().children(True)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for each in everything:
            with suppress(psutil.Error):
                each.send_signal(number)
    process.wait()
    assert existing()
    project.loopd("cancel", "job")
    assert (existing(), locks.is_held(project.control / "alive")) == ([], False)
