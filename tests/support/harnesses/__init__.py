"""Test harnesses. Each points one real engine at the stand-in model, and scripts its replies."""

import json
import pkgutil
import shutil
from pathlib import Path

from loopd.workspace.sandbox import landlock
from support.prerequisites import require

AGENTS = Path(__file__).parents[3] / ".venv/agents/node_modules/.bin"
TOOLS = AGENTS.parents[1] / "tools/bin"
# Node would spend a quarter of each call on optimising code that is about to end.
NO_OPTIMISING = "--import=data:text/javascript," + "".join(
    f"(await(import('v8'))).setFlagsFromString('--no-{work}');"
    for work in ("opt", "wasm-tier-up", "wasm-dynamic-tiering")
)
QUICK_NODE = {
    "NODE_COMPILE_CACHE": str(AGENTS.parents[2] / "node-cache"),
    "NODE_OPTIONS": NO_OPTIMISING,
}
HARNESSES = {
    "claude": "support.harnesses.claude:ClaudeHarness",
    "codex": "support.harnesses.codex:CodexHarness",
    "gemini": "support.harnesses.gemini:GeminiHarness",
    "acp": "support.harnesses.gemini:GeminiAcpHarness",
    "opencode": "support.harnesses.opencode:OpenCodeHarness",
    "qwen": "support.harnesses.qwen:QwenHarness",
    "anthropic": "support.harnesses.api:AnthropicHarness",
    "openai": "support.harnesses.api:OpenAIHarness",
    "openai-compatible": "support.harnesses.api:OpenAICompatibleHarness",
}


def load(kind):
    return pkgutil.resolve_name(HARNESSES[kind])()


def link_program(project, name):
    require((AGENTS / name).exists(), f"the {name} program: run `make agents`")
    (project.root / "bin" / name).symlink_to((AGENTS / name).resolve())
    node = shutil.which("node")
    if node and not (project.root / "bin/node").exists():
        (project.root / "bin/node").symlink_to(node)


def link_tool(project, name):
    """Give the project a program that an agent needs, in place of this machine's."""
    require((TOOLS / name).exists(), f"the agents' {name}: run `make agents`")
    (project.root / "bin" / name).unlink(missing_ok=True)
    (project.root / "bin" / name).symlink_to((TOOLS / name).resolve())


def node_cache():
    """Return the folder of Node's compiled code. Landlock can allow only a folder that exists."""
    Path(QUICK_NODE["NODE_COMPILE_CACHE"]).mkdir(exist_ok=True)
    return QUICK_NODE["NODE_COMPILE_CACHE"]


def header(request, name):
    return {key.lower(): value for key, value in request["headers"].items()}.get(name)


class EngineHarness:
    """The base class. A method that returns steps gives a list, for the stand-in's script."""

    name: str
    """The engine's name in the config."""
    model = "test-model"
    effort = None
    """A valid effort, which must appear in the request."""
    tokens_per_reply = 1050
    knows_reset_time = True
    speaks_acp = False
    """Its reviewer is then confined by Landlock, and it must ask for no other host."""
    conversation_files = "*.jsonl"

    def attach(self, project, model):
        """Make it the project's default engine. Any request to another host is refused."""
        project.env |= {"HTTP_PROXY": model.url, "HTTPS_PROXY": model.url, "NO_PROXY": "127.0.0.1"}
        adapter = self.set_up(project, model) or {}
        if self.speaks_acp:
            require(landlock.is_available(), "Landlock")
            project.configure(sandbox=None)
        project.configure(
            engines={"default": {"name": self.name}},
            adapters=project.config["adapters"] | {self.name: adapter},
        )
        return self

    def set_up(self, project, model):
        """Set up the program, dummy keys and settings with no retries. Return adapter keys."""
        raise NotImplementedError

    def leave_telemetry_on(self, project):
        """Undo what `set_up` has done to keep it from asking for other hosts."""

    def shell(self, command):
        return [{"shell": command}]

    def read(self, path):
        return self.shell(f"cat {path}")

    def write(self, path):
        """Return a step for every way in which the model could try to write the file."""
        return self.shell(f"touch {path}")

    def verdict(self, fields):
        return [{"text": json.dumps(fields)}]

    def limit(self, reset):
        """Return the steps of a usage limit that ends at the Unix time `reset`."""
        raise NotImplementedError

    def login_failure(self):
        return [{"status": 401}]

    def hostile_files(self, project, mark):
        """Return repository files, such as hooks, that would make the engine create `mark`.

        This also gives the repository whatever trust a user could have given it.
        """
        return {}
