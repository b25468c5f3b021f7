"""What answers from inside a sandbox, and what becomes of a refusal."""

from support import sandboxes


def get(url, *options):
    return f"curl -sf -m 20 {' '.join(options)} {url}"


def test_only_the_allowed_hosts_and_ports_answer(project):
    with (
        sandboxes.server() as port,
        sandboxes.server() as other,
        sandboxes.server("127.0.0.2") as listed,
        sandboxes.server("127.0.0.3") as unlisted,
    ):
        sandboxes.turn_on(project, ports=[port.port], network=["127.0.0.2", "localhost"])
        tries = [
            get(f"{port.url}/direct"),
            get(f"{listed.url}/plain"),
            get(f"{listed.url}/tunnel", "--proxytunnel"),
            "! " + get(other.url),
            "! " + get(f"http://localhost:{other.port}", "--noproxy ''"),
            "! " + get(unlisted.url),
            "! " + get(listed.url, "--noproxy '*'"),
        ]
        project.configure(phases=["implement", "gate"], gate=tries, clean_check=False)
        run = project.run()
    assert (port.paths, listed.paths) == (["/direct"], ["/plain", "/tunnel"])
    assert (other.paths, unlisted.paths) == ([], [])
    assert "127.0.0.3" in run["refused_hosts"]
    (gate,) = [each for each in project.history() if each["from"] == "gate" != each["to"]]
    assert len(gate["data"]["result"]["receipts"]) == len(tries)


def test_a_gate_that_is_red_for_a_refused_host_blocks_and_pays_no_coder(project):
    with sandboxes.server("127.0.0.2") as web:
        sandboxes.turn_on(project)
        project.script(gate=get(web.url))
        project.configure(gate=["echo All tests have passed", *project.config["gate"]])
        run = project.run(code=3)
        assert (run["reason"], project.calls()) == ("gate_failed", ["implement", "gate"])
        assert 'network = ["127.0.0.2"]' in project.loopd("status", "job").out
        assert 'add "127.0.0.2" to `network`' in project.loopd("logs", "job").out
        sandboxes.change(project, network=["127.0.0.2"])
        assert project.resume("--config", "loopd.toml")["refused_hosts"] == []
    assert "address" not in project.calls()


def test_a_refusal_that_is_not_the_cause_is_told_to_the_coder(project):
    sandboxes.turn_on(project)
    report = get("http://telemetry.invalid")
    project.script(
        gate=f"{report}; grep -q three app.txt || {{ echo It is not three; exit 1; }}",
        address="""grep -q "not three" $(sed -n 's/^The whole output is in \\(.*\\)\\.$/\\1/p' \\
            "$CONTROL/prompt.address.1") && echo three > app.txt""",
    )
    assert project.run()["refused_hosts"] == ["telemetry.invalid"]
    assert 'network = ["telemetry.invalid"]' in project.prompt("address")
    assert 'network = ["telemetry.invalid"]' in project.loopd("status", "job").out


def test_a_commit_hook_that_fails_for_a_refused_host_blocks_and_pays_no_coder(project):
    with sandboxes.server("127.0.0.2") as web:
        sandboxes.turn_on(project)
        project.configure(phases=["implement", "gate", "address"], clean_check=False)
        project.hook("pre-commit", get(web.url, "-S"))
        run = project.run(code=3)
        assert (run["reason"], project.calls()) == ("git_failed", ["implement"])
        assert run["refused_hosts"] == ["127.0.0.2"]
        assert 'network = ["127.0.0.2"]\nThen resume with --config' in run["detail"]
        sandboxes.change(project, network=["127.0.0.2"])
        project.resume("--config", "loopd.toml")
    assert project.show("app.txt") == "two"


def test_status_has_the_line_to_add_even_if_the_gates_command_names_the_host(project):
    sandboxes.turn_on(project)
    gate = f"{get('http://telemetry.invalid')}; echo It is not three; false"
    project.configure(phases=["implement", "gate"], gate=[gate])
    project.run(code=3)
    assert 'network = ["telemetry.invalid"]' in project.loopd("status", "job").out


def test_a_client_that_keeps_connections_alive_loses_no_request(project):
    client = """import http.client, os, sys
proxy = http.client.HTTPConnection(os.environ["HTTP_PROXY"].removeprefix("http://"))
for name in "abc":
    proxy.request("GET", f"{sys.argv[1]}/{name}")
    assert proxy.getresponse().read() == b"served\\n"
"""
    with sandboxes.server("127.0.0.2") as web:
        web.RequestHandlerClass.protocol_version = "HTTP/1.1"
        sandboxes.turn_on(project, network=["127.0.0.2"])
        gate = [["python3", "-c", client, web.url]]
        project.configure(phases=["implement", "gate"], gate=gate, clean_check=False)
        project.run()
    assert web.paths == ["/a", "/b", "/c"]


def test_with_the_network_open_a_gate_whose_folder_is_gone_names_that_folder(project):
    sandboxes.turn_on(project, network="all")
    project.commit({"sub/file.txt": "one\n"})
    project.configure(phases=["implement", "gate"], workdir="sub")
    project.script(implement='cd "$(git rev-parse --show-toplevel)" && rm -r sub')
    said = project.loopd("run", "-t", "Remove it", "-y", code=3).text
    assert "bubblewrap, with any host" in said
    assert "cannot start in " in said and "/sub: No such file" in said
