"""`init`, `doctor` and `doctor --learn` get a user to a sandbox that works."""

import os
import pty
import tomllib

import pytest

from loopd.config.schema import SandboxConfig
from loopd.runner.doctor import learn
from loopd.workspace.sandbox.records import Connection
from support import sandboxes
from support.project import wait_until


def get(server):
    return f"curl -sf -m 20 {server.url}"


def doctor(project, *args, code=0):
    return project.loopd("doctor", "--json", *args, code=code).json


def said(report, name):
    checks = (each for each in report["checks"] if each["name"] == name)
    return "\n".join(f"{each['status']}: {each['detail']}. {each['fix']}" for each in checks)


def break_bubblewrap(project):
    project.write({"bin/bwrap": "#!/bin/sh\necho no namespaces >&2; exit 1\n"}, project.root)
    (project.root / "bin/bwrap").chmod(0o755)


def test_learning_turns_the_sandbox_on_with_what_setup_and_the_gate_use(project):
    sandboxes.turn_on(project)
    with (
        sandboxes.server("127.0.0.2") as index,
        sandboxes.server() as database,
        sandboxes.server() as unused,
    ):
        setup, gate = f"{get(index)} > ~/package", f"test -s ~/package && {get(database)}"
        project.configure(setup=[setup], gate=[gate], sandbox={"reviewer": "off"})
        before = (project.repo / "loopd.toml").read_text()
        expected = {
            "kind": "bubblewrap",
            "network": [f"127.0.0.2:{index.port}"],
            "ports": [database.port],
        }
        assert doctor(project, "--learn")["learned"] == expected | {"written": False}
        assert (project.repo / "loopd.toml").read_text() == before
        assert "Added." in project.loopd("doctor", "--learn", "-y").out
        written = tomllib.loads((project.repo / "loopd.toml").read_text())
        assert written["sandbox"] == expected | {"reviewer": "off"}
        assert project.run()["status"] == "done"
    assert unused.paths == []


@pytest.mark.parametrize(("typed", "is_written"), [(b"\n", True), (b"n\n", False)])
def test_on_a_terminal_it_asks_before_it_writes(project, typed, is_written):
    sandboxes.turn_on(project)
    project.configure(sandbox={"reviewer": "off"}, gate=["true"])
    ours, theirs = pty.openpty()
    process = project.spawn("doctor", "--learn", stdin=theirs)
    wait_until(lambda: "Add it?" in process.log.read_text() or process.poll() is not None)
    os.write(ours, typed)
    assert process.wait() == 0
    os.close(ours)
    os.close(theirs)
    assert ("bubblewrap" in (project.repo / "loopd.toml").read_text()) == is_written


def test_only_what_the_config_lacks_is_offered():
    used = [
        ("a.example.org", 443, "-"),
        ("b.test", 443, "-"),
        ("b.test", 80, "-"),
        ("mirror.test", 8443, "10.1.2.3"),
        ("c.example.org", 443, "192.168.0.9"),
        ("d.example.org", 443, "172.16.0.9"),
        ("localhost", 5432, "127.0.0.1"),
        ("localhost", 6379, "127.0.0.1"),
    ]
    config = SandboxConfig(network=["*.example.org", "172.16.0.0/12"], ports=[5432])
    offer = learn.Offer()
    offer.add([Connection(True, *each, 0) for each in used], config)
    assert offer.additions == {
        "network": ["b.test", "mirror.test:8443", "10.1.2.3:8443", "192.168.0.9"],
        "ports": [6379],
    }


@pytest.mark.parametrize("kind", sandboxes.KINDS)
def test_the_gates_trial_names_a_refused_host_until_that_is_learned(project, kind):
    sandboxes.turn_on(project, kind)
    with sandboxes.server("127.0.0.2") as web:
        project.configure(gate=[get(web)])
        assert 'network = ["127.0.0.2"]' in said(doctor(project, "--gate", code=1), "network")
        assert web.paths == []
        project.loopd("doctor", "--learn", "-y")
        assert said(doctor(project, "--gate"), "gate").startswith("ok")


def test_a_failure_for_a_missing_path_variable_or_login_says_what_to_add(project):
    sandboxes.turn_on(project)
    project.write({"home/data/set.csv": "", "home/.npmrc": "_authToken=x"}, project.root)
    project.env["MY_DATABASE"] = "x"
    project.write({".venv/bin/checker": ""})
    (project.repo / ".venv/bin/checker").chmod(0o755)
    project.env["PATH"] += f":{project.repo}/.venv/bin"
    project.commit(
        {"check.sh": "checker; cat ~/data/set.csv /usr/bin; echo E401; : ${MY_DATABASE?}"}
    )
    project.configure(gate=["sh check.sh"])
    advice = said(doctor(project, "--learn", code=1), "sandbox")
    for line in ('read = ["~/data/set.csv"]', 'env = ["MY_DATABASE"]', 'read = ["~/.npmrc"]'):
        assert line in advice
    assert f"Your checker is {project.repo}/.venv/bin/checker" in advice


def test_a_sandbox_that_cannot_start_fails_the_doctor_and_runs_no_gate(project):
    break_bubblewrap(project)
    assert "no namespaces" in said(doctor(project, "--learn", code=1), "sandbox")
    project.configure(sandbox={"kind": "bubblewrap"})
    assert said(doctor(project, "--gate", code=1), "sandbox").startswith("failed")
    assert "gate" not in project.calls()


def test_init_turns_it_on_only_where_it_works_and_the_user_has_not_chosen(project):
    def init():
        (project.repo / "loopd.toml").unlink()
        printed = project.loopd("init").out
        return printed, tomllib.loads((project.repo / "loopd.toml").read_text())["sandbox"]

    sandboxes.turn_on(project)
    printed, table = init()
    assert (table, "doctor --learn" in printed) == ({"kind": "bubblewrap"}, True)
    users = project.root / "home/.config/loopd/config.toml"
    project.write({users: 'sandbox.kind = "none"'})
    assert init()[1] == {}
    users.unlink()
    break_bubblewrap(project)
    printed, table = init()
    assert (table, "no namespaces" in printed) == ({}, True)
