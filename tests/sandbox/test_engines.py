"""Each real engine in each kind of sandbox, against the stand-in."""

import json

import pytest

from support import sandboxes

DONE = {"text": "All done."}
APPROVED = {"verdict": "APPROVED", "summary": "Fine.", "blocking": [], "nits": []}
ENGINES = ["claude", "codex", "gemini", "anthropic"]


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
    assert not list(folder.glob("review/*/new.txt"))
    assert run["tokens"] == len(requests) * harness.tokens_per_reply
    assert "dummy" not in (project.control / "gate-env").read_text()
    hosts = {line for path in folder.glob("steps/*/network.txt") for line in path.open()}
    assert {line.split()[1] for line in hosts} == {"localhost"}
