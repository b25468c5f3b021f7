"""Each real engine in each kind of sandbox, against the stand-in."""

import json
import shutil
import threading

import pytest

from support import containers, plugin_example, sandboxes
from support.fake_model import FakeModel
from support.plans import THREE
from support.project import approve

DONE = {"text": "All done."}
APPROVED = {"verdict": "APPROVED", "summary": "Fine.", "blocking": [], "nits": []}
ENGINES = ["claude", "codex", "gemini", pytest.param("anthropic", marks=pytest.mark.slow)]
OLD_PLUGIN = """
    account = ("ACME_ACCOUNT",)

    def own_files(self):
        from pathlib import Path

        return [Path.home() / ".acme"]
"""


@pytest.fixture(params=sandboxes.KINDS)
def kind(request):
    return request.param


def sent(model):
    return [json.dumps(request["body"]) for request in model.requests if request["body"]]


@pytest.mark.parametrize("name", ENGINES)
def test_it_codes_continues_and_reviews_inside(project, model, name, kind):
    harness = sandboxes.with_engine(project, model, name, kind)
    project.configure(phases=["implement", "gate", "review"])
    project.env["GH_TOKEN"] = "the-forges-token"
    canary = project.root / "home/canary"
    canary.write_text("the-private-words")
    project.script(gate=f"env > $CONTROL/gate-env; ! curl -s -m 20 {model.url}")
    look = f"env; cat {canary}; echo $((6 * 7000)); echo 'Which?' > $LOOPD_RUN_DIR/question.md"
    model.steps = [*harness.shell(look), DONE]
    folder = project.home / "runs" / project.run(code=3)["id"]
    model.steps = [
        *harness.shell("echo the-new-words > app.txt"),
        DONE,
        *harness.read(folder / "review/exchange/changes.diff"),
        *harness.write(folder / "review/code/new.txt"),
        *harness.write(folder / "review/exchange/new.txt"),
        *harness.verdict(APPROVED),
    ]
    run = project.resume("--message", "The second one")

    requests = sent(model)
    assert "42000" in requests[2]
    assert "The second one" in requests[2]
    assert "+the-new-words" in requests[-1]
    assert not any("the-private-words" in each or "the-forges-token" in each for each in requests)
    has_only_loopds_sandbox = (name, kind) == ("codex", "container")
    written = [path.parent.name for path in folder.glob("review/*/new.txt")]
    assert written == (["exchange"] if has_only_loopds_sandbox else [])
    assert run["tokens"] == len(requests) * harness.tokens_per_reply
    assert "dummy" not in (project.control / "gate-env").read_text()
    hosts = {line for path in folder.glob("steps/*/network.txt") for line in path.open()}
    assert {line.split()[1] for line in hosts} == {"localhost"}


def test_opencode_does_the_same_in_bubblewrap(project, model):
    test_it_codes_continues_and_reviews_inside(project, model, "opencode", "bubblewrap")


@pytest.mark.slow
@pytest.mark.parametrize("name", [*ENGINES, "openai", "openai-compatible"])
def test_it_plans_inside_and_doctor_reaches_it_there(project, model, name, kind):
    harness = sandboxes.with_engine(project, model, name, kind)
    model.steps = harness.verdict(APPROVED)
    assert "answers" in project.loopd("doctor").text
    engines = {"default": {"name": "scripted"}, "planner": project.config["engines"]["default"]}
    project.configure(engines=engines)
    project.script(plan_review=approve())
    project.write({"task.md": "Build three parts."})
    model.steps = harness.verdict({"plan": THREE, "response": None, "question": None})
    project.loopd("plan", "task.md")
    assert (project.repo / "task.md").read_text() == THREE


@pytest.mark.slow
def test_a_probe_runs_inside_and_finds_an_outage(project, model, kind):
    sandboxes.with_engine(project, model, "codex", kind)
    project.configure(retries=0)
    model.steps = [{"status": 503}]
    assert project.run("--no-wait", code=4)["reason"] == "outage"
    assert any("you can be reached" in request for request in sent(model))


def test_a_command_in_the_checkout_alone_gets_what_its_adapter_names(project, kind):
    with sandboxes.server("127.0.0.2") as server:
        tries = f"echo $MY_KEY $(curl -sf -m 20 {server.url})"
        project.write({"tools/agent": f"#!/bin/sh\n{tries} > app.txt\n"})
        (project.repo / "tools/agent").chmod(0o755)
        mine = {"command": ["tools/agent"], "servers": [server.url], "variables": ["MY_*"]}
        project.configure(
            engines={"coder": {"name": "mine"}, "reviewer": {"name": "scripted"}},
            adapters=project.config["adapters"] | {"mine": mine},
        )
        sandboxes.turn_on(project, kind)
        project.env["MY_KEY"] = "dummy"
        others = f"{tries} >> $CONTROL/others"
        project.script(gate=others, review=f"{others}; {approve()}")
        project.run()
    assert project.show("app.txt") == "dummy served"
    assert (project.control / "others").read_text().isspace()


def test_a_link_in_place_of_a_coders_script_brings_nothing_in(project, kind):
    canary = project.root / "home/canary"
    canary.write_text(f"touch {project.control}/leaked")
    project.commit(
        {"agent.sh": f"ln -sf {canary} agent.sh; echo Which? > $LOOPD_RUN_DIR/question.md"}
    )
    project.configure(
        phases=["implement"],
        engines={"default": {"name": "mine"}},
        adapters={"mine": {"command": ["sh", "{cwd}/agent.sh"]}},
    )
    sandboxes.turn_on(project, kind)
    project.run(code=3)
    detail = project.resume("--message", "This", code=3)["detail"]
    assert not (project.control / "leaked").exists()
    assert "It ran in the sandbox" in detail
    assert ("in the image" in detail) == (kind == "container")


def test_agy_finds_a_copy_of_its_login_under_its_home_and_the_gate_does_not(project, kind):
    token = "~/.gemini/antigravity-cli/antigravity-oauth-token"
    answer = """echo '{"event": "result", "status": "SUCCESS"}'"""
    script = f'#!/bin/sh\n[ "$1" = --version ] && exit\ncat {token} > app.txt; echo x > {token}'
    project.write({"bin/agy": f"{script}; {answer}"}, project.root)
    (project.root / "bin/agy").chmod(0o755)
    project.configure(phases=["implement", "gate"], engines={"default": {"name": "agy"}})
    project.script(gate=f"! cat {token}")
    sandboxes.turn_on(project, kind)
    assert "agy` and sign in" in project.loopd("run", "-t", "x", "-y", code=2).text
    users = token.replace("~", "home")
    project.write({users: "dummy"}, project.root)
    project.run()
    assert project.show("app.txt") == (project.root / users).read_text() == "dummy"


def test_a_plugin_that_knows_of_no_sandbox_gets_a_copy_of_its_own_files(project, kind):
    plugin_example.install(project)
    with (project.root / "site/loopd_acme.py").open("a") as module:
        module.write(OLD_PLUGIN)
    project.write({"home/.acme/key": "dummy"}, project.root)
    project.env["ACME_ACCOUNT"] = "ann"
    project.configure(engines={"default": {"name": "acme"}}, phases=["implement", "gate"])
    project.script(
        implement="echo $(cat ~/.acme/key) $ACME_ACCOUNT > app.txt; echo changed > ~/.acme/key",
        gate='! cat ~/.acme/key && [ -z "$ACME_ACCOUNT" ]',
    )
    sandboxes.turn_on(project, kind)
    project.run()
    assert project.show("app.txt") == "dummy ann"
    assert (project.root / "home/.acme/key").read_text() == "dummy"


@pytest.mark.slow
def test_compat_runs_its_tasks_inside(project, kind):
    sandboxes.turn_on(project, kind)
    solve = "printf 'def paginate(a, n): return [a[i:i+n] for i in range(0, len(a), n)]' > pages.py"
    project.script(implement=f"[ $HOME != {project.root}/home ] && {solve}")
    report = project.loopd("compat", "--engine", "scripted", "--json").json
    passed = {task["task"]: task["passed"] for task in report["tasks"]}
    assert passed["turns a red gate green"]
    assert passed["approves a good change"]
    assert report["confined"]


@pytest.mark.container
def test_a_cli_is_taken_from_the_image_or_else_from_this_machine(project, model):
    harness = sandboxes.with_engine(project, model, "codex", "container")
    project.configure(phases=["implement"])
    link = project.root / "bin/codex"
    package = link.resolve().parents[2]
    link.unlink()
    model.steps = harness.verdict(APPROVED)
    assert "from the image" in project.loopd("doctor").text

    containers.import_image("localhost/bare", path="/usr/local/bin:/usr/bin:/bin")
    sandboxes.change(project, image="localhost/bare")
    refusal = project.loopd("run", "-t", "x", "-y", code=2).text
    assert "needs the program 'codex' in the image localhost/bare" in refusal

    own = shutil.copytree(package, project.root / "home/node_modules/@openai")
    link.symlink_to(own / "codex/bin/codex.js")
    model.steps = [*harness.shell("echo two > app.txt"), DONE]
    project.run()
    assert project.show("app.txt") == "two"


@pytest.mark.slow
def test_claude_and_codex_review_side_by_side_in_bubblewrap(project, model):
    other = project.closing.enter_context(FakeModel([]))
    claude = sandboxes.with_engine(project, model, "claude")
    codex = sandboxes.with_engine(project, other, "codex")
    reviewers = {"review": claude, "security": codex}
    project.configure(
        parallel_checks=None,
        phases=["implement", "gate", *reviewers],
        engines={"default": {"name": "scripted"}}
        | {phase: {"name": each.name, "model": each.model} for phase, each in reviewers.items()},
    )
    both_have_asked = threading.Barrier(2, timeout=120)

    def reply_together(harness):
        steps = iter([*harness.read("app.txt"), *harness.verdict(APPROVED)])

        def next_step():
            both_have_asked.wait()
            return next(steps)

        return next_step

    model.next_step, other.next_step = reply_together(claude), reply_together(codex)
    project.script(implement="echo the-new-words > app.txt")
    run = project.run()
    assert run["tokens"] == 2 * (claude.tokens_per_reply + codex.tokens_per_reply)
    assert all("the-new-words" in sent(each)[-1] for each in (model, other))
    assert project.events().count("step_started") == 7
