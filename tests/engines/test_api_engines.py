"""What the API engines need in order to start, and who gets to see their keys."""

import json
import subprocess
import sys

import pytest

from loopd.providers import registry
from loopd.providers.engine import Adapter
from support.api_agent import DONE
from support.harnesses.api import KEY, environment, tool


def test_a_compatible_server_gets_its_own_key_or_none_but_nothing_of_openais(api):
    api.env |= dict.fromkeys(("OPENAI_API_KEY", "OPENAI_ORG_ID"), "dummy-for-openai")
    api.env["OPENAI_CUSTOM_HEADERS"] = "X-Key: dummy-for-openai"
    for authorization in (f"Bearer {KEY}", None):
        assert api(tool("run", command="env"), DONE).kind == "finished"
        assert api.authorization == authorization
        assert "dummy-for-openai" not in json.dumps(api.model.requests)
        api.adapter["api_key_env"] = None


def test_what_is_missing_is_named(api):
    def missing(kind, **keys):
        adapters = {"it": Adapter(kind=kind, **keys)}
        return registry.resolve("it", "coder", adapters).missing("coder")

    with environment({"OPENAI_API_KEY": KEY}):
        assert missing("openai") is None
        assert "ANTHROPIC_API_KEY" in missing("anthropic")
        assert missing("anthropic", env={"ANTHROPIC_API_KEY": KEY}) is None
        assert "OTHER" in missing("openai", api_key_env="OTHER")
        assert "base_url" in missing("openai-compatible")
        assert "http://" in missing("openai-compatible", base_url="127.0.0.1:1")
        assert missing("openai-compatible", base_url=api.model.url) is None
    api(DONE)
    assert subprocess.check_output(api.engine.version(), env={}).startswith(b"openai SDK ")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_as_a_program_it_hides_the_key_keeps_the_marker_and_imports_nothing_of_the_project(api):
    api.env |= {"COPY": f"Bearer {KEY}", "LOOPD_MARK_1": "step", "PYTHONPATH": str(api.cwd)}
    api.adapter["env"] = {"SETTING": "from-the-config", "ANOTHER_COPY": KEY}
    (api.cwd / "openai.py").write_text("raise SystemExit('shadowed')")
    api.model.steps = [tool("run", command="env; tr -s '\\0' '\\n' < /proc/$PPID/environ"), DONE]
    argv, env = api.command()
    subprocess.run(argv, env=env, cwd=api.cwd, input=b"The task.", check=True)
    seen = api.bodies[1]["messages"][-1]["content"]
    assert seen.count("LOOPD_MARK_1=step") == seen.count("SETTING=from-the-config") == 2
    assert KEY not in seen + " ".join(argv)
    assert api.authorization == f"Bearer {KEY}"
