"""The proxy's rules, and its way through a proxy of the user's."""

import socket
import socketserver

import pytest

from loopd.workspace.sandbox.outside import rules
from loopd.workspace.sandbox.outside.rules import NetworkRules, Refused
from support import sandboxes
from support.servers import serving

PUBLIC = "93.184.215.14"
# No name is looked up and no connection is made: these answers take the resolver's place.
NAMES = {
    "example.com": [PUBLIC],
    "a.b.example.org": [PUBLIC],
    "mirror.example.org": ["10.1.2.3"],
    "mixed.example.org": ["127.0.0.1", PUBLIC],
    "mapped.example.org": ["::ffff:127.0.0.1"],
    "linked.example.org": ["169.254.1.1"],
    "gateway.internal": ["10.9.9.9"],
}


@pytest.fixture
def looked_up(monkeypatch):
    names = []

    def resolve(host, *_, **__):
        names.append(host.decode())
        return [(0, 0, 0, "", (each, 0)) for each in NAMES.get(names[-1], names[-1:])]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return names


@pytest.mark.parametrize(
    ("hosts", "target", "addresses"),
    [
        (["Example.com."], "example.com:443", [PUBLIC]),
        (["example.com:443"], "example.com:22", None),
        (["*.example.org"], "a.b.example.org:443", [PUBLIC]),
        (["*.example.org"], "example.org:443", None),
        (["*.example.org"], "notexample.org:443", None),
        (["*.example.org"], "mirror.example.org:443", None),
        (["*.example.org", "10.1.2.3"], "mirror.example.org:443", ["10.1.2.3"]),
        (["*.example.org", "10.0.0.0/8"], "mirror.example.org:443", ["10.1.2.3"]),
        (["10.0.0.0/8"], "mirror.example.org:443", None),
        (["*.example.org"], "mixed.example.org:443", [PUBLIC]),
        (["*.example.org"], "mapped.example.org:443", None),
        (["example.com"], f"{PUBLIC}:443", None),
        (["[fd00::1]:80"], "[fd00::1]:80", ["fd00::1"]),
        (["all"], "mirror.example.org:443", ["10.1.2.3"]),
        (["all"], "linked.example.org:80", None),
        (["all"], "127.0.0.1:80", None),
        (["all"], "0.0.0.0:80", None),
        ([], "gateway.internal:8443", ["10.9.9.9"]),
        ([], "gateway.internal:22", None),
        ([], "localhost:5432", ["127.0.0.1", "::1"]),
    ],
)
def test_a_host_is_allowed_by_name_and_a_private_one_by_its_address_too(
    looked_up, hosts, target, addresses
):
    allowed = NetworkRules(hosts, servers=["gateway.internal:8443"], ports=[5432])
    if addresses:
        assert allowed.addresses(*rules.split(target)) == addresses
    else:
        with pytest.raises(Refused):
            allowed.addresses(*rules.split(target))


def test_a_name_that_is_not_allowed_is_not_looked_up(looked_up):
    with pytest.raises(Refused):
        NetworkRules(["example.com"], [], []).addresses("some-data.example.org", 443)
    assert looked_up == []


def test_allowed_connections_go_through_the_users_own_proxy(project):
    requests = []

    class UsersProxy(socketserver.StreamRequestHandler):
        def handle(self):
            requests.append(b"".join(iter(self.rfile.readline, b"\r\n")))
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            requests.append(b"".join(iter(self.rfile.readline, b"\r\n")))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nthrough\n")

    with serving(socketserver.TCPServer(("127.0.0.1", 0), UsersProxy)) as proxy:
        project.env["http_proxy"] = f"http://me:dummy@127.0.0.1:{proxy.server_address[1]}"
        sandboxes.turn_on(project, network=["127.0.0.2"])
        project.configure(phases=["implement"])
        get = "curl -sf http://127.0.0.{}:9/file"
        project.script(
            implement=f"{get.format(2)} > app.txt; ! {get.format(3)} && ! env | grep me:"
        )
        project.run()
    tunnel, request = requests
    assert tunnel.startswith(b"CONNECT 127.0.0.2:9 ") and b"Basic bWU6ZHVtbXk=" in tunnel
    assert (request.split()[1], project.show("app.txt")) == (b"/file", "through")
