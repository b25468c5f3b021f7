"""A harness points one real engine at the model stand-in, and knows how its model speaks."""

import json
import pkgutil
import shutil
from pathlib import Path

from support.prerequisites import require

AGENTS = Path(__file__).parents[3] / ".venv/agents/node_modules/.bin"
HARNESSES = {
    "claude": "support.harnesses.claude:ClaudeHarness",
    "codex": "support.harnesses.codex:CodexHarness",
    "gemini": "support.harnesses.gemini:GeminiHarness",
    "anthropic": "support.harnesses.api:AnthropicHarness",
    "openai": "support.harnesses.api:OpenAIHarness",
    "openai-compatible": "support.harnesses.api:OpenAICompatibleHarness",
}


def load(kind):
    return pkgutil.resolve_name(HARNESSES[kind])()


def link_program(project, name):
    require((AGENTS / name).exists(), f"the {name} program: run `make agents`")
    (project.root / "bin" / name).symlink_to((AGENTS / name).resolve())
    if (node := shutil.which("node")) and not (project.root / "bin/node").exists():
        (project.root / "bin/node").symlink_to(node)


class EngineHarness:
    """Methods that return steps give a list, for the stand-in's script."""

    name: str
    """The engine's name in the config."""
    model = "test-model"
    effort = None
    """A valid one, which must show in the request."""
    tokens_per_reply = 1050
    knows_reset_time = True

    def attach(self, project, model):
        """Make it the project's default engine. Any request to another host is refused."""
        project.env |= {"HTTP_PROXY": model.url, "HTTPS_PROXY": model.url, "NO_PROXY": "127.0.0.1"}
        adapter = self.wire(project, model) or {}
        project.configure(
            engines={"default": {"name": self.name}},
            adapters=project.config["adapters"] | {self.name: adapter},
        )
        return self

    def wire(self, project, model):
        """Set up the program, dummy keys and settings, with no retries. Returns adapter keys."""
        raise AssertionError("each harness has its own")

    def shell(self, command):
        return [{"shell": command}]

    def read(self, path):
        return self.shell(f"cat {path}")

    def write(self, path):
        """Every way in which its model could try to write the file."""
        return self.shell(f"touch {path}")

    def verdict(self, fields):
        return [{"text": json.dumps(fields)}]

    def limit(self, reset):
        """A usage limit that ends at `reset`, in seconds since 1970."""
        raise AssertionError("each harness has its own")

    def login_failure(self):
        return [{"status": 401}]

    def traps(self, project, mark):
        """Files for the repository that would have the engine create `mark`: hooks, MCP servers.

        It also gives the repository whatever trust a user could have given it.
        """
        return {}
