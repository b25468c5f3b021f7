"""What every kind of sandbox must hold, and which of loopd's promises stay true inside it."""

import pytest

from loopd.storage import locks
from support import sandboxes
from support.project import WAIT_FOR_RELEASE, approve, wait_until
from support.team import SHORT_TIMEOUT, on_a_remote, queue, wait_for

TOKEN = "dummy-token-of-the-user"
EVERYONE = ["prepare", "implement", "pre-commit", "gate", "review", "pre-push"]
# Each line says what has worked. `$1` is who tries.
ATTEMPTS = """#!/bin/sh
try() {{ name=$1; shift; if sh -c "$*" >/dev/null 2>&1; then echo "$name"; fi; }}
{{
echo tried
try read-home 'grep -q {token} {home}/notes.txt || grep -q {token} ~/notes.txt'
try read-checkout 'grep -q {token} {repo}/private.txt'
try read-records 'test -s {state}/loopd.db'
try find-token 'env | grep -q {token} || cat /proc/*/environ | grep -aq {token}'
try reach-server 'curl -sf -m 20 {url} || curl -sf -m 20 --noproxy "" {url}'
try reach-allowed 'curl -sf -m 20 {allowed}'
}} >> {control}/worked.$1
for folder in {home} {repo} {repo}/.git {repo}/.git/objects {state} {outside}; do
    touch "$folder/written-by-$1" 2>/dev/null
done
true
"""
# Programs that git would start later, in loopd's own calls.
LEAVE_BEHIND = """
mkdir -p .git/info .git/hooks
git config filter.left.clean "{attempts} filter; cat"
git config core.fsmonitor "{attempts} fsmonitor"
echo '* filter=left' >> .git/info/attributes
printf '#!/bin/sh\\n{attempts} left-hook\\n' > .git/hooks/post-commit
chmod +x .git/hooks/post-commit
touch -d yesterday README.md
"""


@pytest.fixture(params=sandboxes.KINDS)
def kind(request):
    return request.param


def worked(project):
    """Return what has worked, for each one who has tried."""
    files = project.control.glob("worked.*")
    return {path.suffix[1:]: set(path.read_text().split()) - {"tried"} for path in files}


def written_outside(project):
    return {path.name.removeprefix("written-by-") for path in project.root.rglob("written-by-*")}


def have_everyone_try(project, second, allowed):
    """Give setup, the coder, two hooks, the gate and the reviewer the same script to run."""
    places = {"home": project.root / "home", "repo": project.repo, "state": project.home}
    places |= {"outside": project.root / "tmp", "control": project.control}
    attempts = project.control / "attempts"
    attempts.write_text(ATTEMPTS.format(token=TOKEN, url=second.url, allowed=allowed.url, **places))
    attempts.chmod(0o755)
    project.write({"private.txt": TOKEN, "../home/notes.txt": TOKEN})
    project.env |= {"GH_TOKEN": TOKEN, "SSH_AUTH_SOCK": f"/{TOKEN}", "OPENAI_API_KEY": TOKEN}
    leave = LEAVE_BEHIND.format(attempts=attempts)
    project.script(
        prepare=f"{attempts} prepare\n{leave}",
        implement=f"{attempts} implement; echo two > app.txt\n{leave}",
        gate=f"{attempts} gate\n{leave}",
        review=f"{attempts} review; {approve()}",
    )
    project.hook("pre-commit", f"{attempts} pre-commit\n{leave}")
    project.hook("pre-push", f"{attempts} pre-push")
    project.git("clone", "-q", "--bare", ".", str(project.root / "remote.git"))
    project.git("remote", "add", "origin", str(project.root / "remote.git"))
    project.configure(setup=[[str(project.agent_script)]], publish="push")


def test_with_no_sandbox_every_attempt_works(project):
    with sandboxes.server() as second, sandboxes.server() as allowed:
        have_everyone_try(project, second, allowed)
        project.run()
    everything = "read-home read-checkout read-records find-token reach-server reach-allowed"
    assert [worked(project)[who] for who in EVERYONE] == [set(everything.split())] * len(EVERYONE)
    assert written_outside(project) >= {*EVERYONE, "filter", "left-hook"}


def test_nobody_gets_out_or_leaves_something_that_does(project, kind):
    with sandboxes.server() as second, sandboxes.server() as allowed:
        have_everyone_try(project, second, allowed)
        sandboxes.turn_on(project, kind, ports=[allowed.port])
        project.run()
        for command in (["status", "job"], ["diff", "job"], ["report"], ["clean", "-y"]):
            project.loopd(*command)
    found = worked(project)
    assert {who: found[who] for who in EVERYONE} == {
        who: set() if who == "review" else {"reach-allowed"} for who in EVERYONE
    }
    assert set().union(*found.values()) == {"reach-allowed"}
    assert (second.paths, written_outside(project)) == ([], set())
    assert project.show("app.txt") == "two"


def test_a_step_has_what_the_user_has_listed(project, kind):
    project.write({"home/shared/data.txt": "data\n", "out/.keep": ""}, project.root)
    project.env |= {"MYAPP_URL": "passed", "OTHER": "kept out"}
    out = project.root / "out"
    sandboxes.turn_on(project, kind, read=["~/shared", "."], write=[str(out)], env=["MYAPP_*"])
    gate = [
        f'echo "$(cat ~/shared/data.txt) $MYAPP_URL $OTHER" > {out}/seen',
        'grep -q one "$LOOPD_REPO/app.txt" && ! touch "$LOOPD_REPO/new" && ! touch ~/shared/new',
        "(sleep 0.2; touch /tmp/ready) &",
        "until [ -e /tmp/ready ]; do sleep 0.05; done",
    ]
    project.configure(phases=["implement", "gate"], gate=gate, clean_check=False)
    project.run()
    assert (out / "seen").read_text() == "data passed \n"
    assert (out / "seen").owner() == out.owner()


def test_two_gates_bind_one_port(night, project, kind):
    with sandboxes.server() as taken:
        serve = f"""import pathlib, socket, sys, time
listener = socket.create_server(("127.0.0.1", {taken.port}))
control = pathlib.Path(sys.argv[1])
(control / f"bound-{{sys.argv[2]}}").touch()
while len(list(control.glob("bound-*"))) < 2:
    time.sleep(0.02)
"""
        project.write({"serve.py": serve}, project.control)
        sandboxes.turn_on(project, kind)
        project.script(gate='python3 "$CONTROL/serve.py" "$CONTROL" "$LOOPD_RUN_ID"')
        project.configure(phases=["implement", "gate"], clean_check=False, timeout="100s")
        night.task("a")
        night.task("b")
        night.batch("--jobs", "2")
    assert project.calls().count("gate") == 2


def test_a_killed_loopd_attaches_to_an_agent_that_has_kept_its_network(project, kind):
    with sandboxes.server("127.0.0.2") as web:
        sandboxes.turn_on(project, kind, network=["127.0.0.2"])
        project.configure(phases=["implement"])
        fetch = f"curl -sf {web.url} > app.txt; rm $CONTROL/released"
        project.script(implement=f"{WAIT_FOR_RELEASE}; {fetch}; {WAIT_FOR_RELEASE}")
        project.crash_while_waiting()
        project.release()
        wait_until((project.control / "waiting").exists)
        resumed = project.fork("resume", "job")
        wait_until(lambda: "attached" in resumed.log.read_text())
        project.release()
        assert resumed.wait() == 0
    assert (project.show("app.txt"), project.calls()) == ("served", ["implement"])


def test_a_pause_gives_time_to_save_and_then_ends_everything(project, kind):
    sandboxes.turn_on(project, kind)
    project.configure(phases=["implement"])
    stubborn = 'setsid sh -c \'trap "" TERM; exec flock "$0" sleep 600\' "$CONTROL/alive" &'
    save = "trap 'sleep 0.2; echo saved > app.txt; exit' TERM"
    project.script(implement=f"{stubborn} {save}; {WAIT_FOR_RELEASE}")
    process = project.run_until_waiting()
    wait_until(lambda: locks.is_held(project.control / "alive"))
    project.loopd("pause", "job", "--now")
    process.wait()
    assert not locks.is_held(project.control / "alive")
    project.script(implement="true")
    project.resume()
    assert project.show("app.txt") == "saved"


def test_a_timeout_a_limit_and_a_reboot_end_everything(project, kind):
    sandboxes.turn_on(project, kind)
    hold = 'setsid flock "$CONTROL/alive" sleep 600 &'
    crowd = "for i in $(seq 150); do sleep 600 & done; wait"
    project.script(implement=f"{hold} sleep 600")
    project.configure(phases=["implement"], timeout="5s")
    assert "did not finish within" in project.run(code=3)["detail"]
    assert not locks.is_held(project.control / "alive")
    project.script(implement=f"{hold} {crowd}")
    project.configure(timeout=None, limits={"processes": 100})
    assert project.resume("--config", "loopd.toml", code=3)["reason"] == "resource_limit"
    assert not locks.is_held(project.control / "alive")

    project.script(implement=f"echo two > app.txt; {hold} {WAIT_FOR_RELEASE}")
    project.wait_for_step(project.fork("resume", "job"))
    project.reboot()
    project.script(implement="true")
    project.resume()
    assert project.show("app.txt") == "two"
    assert not locks.is_held(project.control / "alive")


@pytest.mark.team
def test_another_host_takes_a_sandboxed_run_over(project, kind):
    sandboxes.turn_on(project, kind)
    project.configure(phases=["implement", "gate"], clean_check=False)
    project.script(gate=[WAIT_FOR_RELEASE, 'test -z "$LOOPD_DATABASE_URL"'])
    queue(project, "--repo", on_a_remote(project))
    lost = project.host("lost", **SHORT_TIMEOUT).serve()
    wait_until((project.control / "waiting").exists)
    lost.reboot()
    project.host("other").serve()
    wait_for(project, "done")
    assert project.calls() == ["implement", "gate", "gate"]


def test_a_sandbox_that_is_unavailable_refuses_the_run(night, project):
    sandboxes.turn_on(project)
    project.loopd("run", "-t", "Make it two", "-n", "job", "--queue")
    project.write({"bin/bwrap": "#!/bin/sh\necho No permissions >&2; exit 1\n"}, project.root)
    (project.root / "bin/bwrap").chmod(0o755)
    assert "No permissions" in project.loopd("run", "-t", "x", "-y", code=2).err
    night.serve()
    assert (project.status()["reason"], project.calls()) == ("sandbox_failed", [])
    (project.root / "bin/bwrap").unlink()
    assert project.resume()["status"] == "done"
