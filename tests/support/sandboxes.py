"""A project in a sandbox, and servers on the loopback for its steps to try."""

import http.server
from contextlib import contextmanager

import pytest

from loopd.workspace.sandbox.bubblewrap import Bubblewrap
from support import containers, harnesses
from support.prerequisites import require
from support.servers import serving

KINDS = ["bubblewrap", pytest.param("container", marks=pytest.mark.container)]


def turn_on(project, kind="bubblewrap", **keys):
    """Give the project a sandbox. Its steps can write the folder of the scripts."""
    if kind == "container":
        project.env |= containers.environment()
        keys = {"image": containers.IMAGE, **keys}
    else:
        require(Bubblewrap().problem() is None, "bubblewrap")
    write = [str(project.control), *keys.pop("write", [])]
    project.configure(sandbox={"kind": kind, "write": write, **keys})


def with_engine(project, model, name, kind="bubblewrap"):
    """Give the project a sandbox and a real engine, whose telemetry the user has left on."""
    harness = harnesses.load(name).attach(project, model)
    project.configure(engines={"default": {"name": harness.name, "model": harness.model}})
    turn_on(project, kind)
    harness.leave_telemetry_on(project)
    if name == "gemini":  # these make it start sooner
        adapter = {"variables": ["NODE_*"], "write": [project.env["NODE_COMPILE_CACHE"]]}
        project.configure(adapters=project.config["adapters"] | {name: adapter})
    return harness


def change(project, **keys):
    project.configure(sandbox=project.config["sandbox"] | keys)


@contextmanager
def server(address="127.0.0.1"):
    """Yield a web server that notes each path that it is asked for."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            web.paths.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", "7")
            self.end_headers()
            self.wfile.write(b"served\n")

        def log_message(self, *_):
            pass

    with serving(http.server.ThreadingHTTPServer((address, 0), Handler)) as web:
        web.paths, web.port = [], web.server_address[1]
        web.url = f"http://{address}:{web.port}"
        yield web
