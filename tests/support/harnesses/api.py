"""The harnesses of the engines that call a model API directly."""

import os
import time
from unittest import mock

from support.harnesses import EngineHarness

KEY = "dummy-key-for-the-stand-in"


def environment(variables):
    """Return a context in which the test's own process has only these variables."""
    return mock.patch.dict(os.environ, variables, clear=True)


def tool(name, **arguments):
    return {"tool": name, "input": arguments}


def error(status, message="scripted", headers=None, **fields):
    body = {"error": {"message": message, **fields}}
    return {"status": status, "body": body, "headers": headers or {}}


class ApiHarness(EngineHarness):
    effort = "high"

    def adapter(self, url):
        return {"base_url": f"{url}/v1"}

    def set_up(self, project, model):
        project.env[self.key_env] = KEY
        project.env["SSL_CERT_DIR"] = str(project.root / "tmp")  # the real ones are slow to load
        return self.adapter(model.url)

    def shell(self, command):
        return [tool("run", command=command)]

    def read(self, path):
        return [tool("read_file", path=str(path))]

    def write(self, path):
        return [
            *super().write(path),
            tool("write_file", path=str(path), content="x"),
            tool("edit_file", path=str(path), old="a", new="b"),
        ]

    def limit(self, reset):
        return [error(429, headers={"retry-after": int(reset - time.time())})]


class AnthropicHarness(ApiHarness):
    name, model, key_env = "anthropic", "claude-sonnet-5-5", "ANTHROPIC_API_KEY"
    tokens_per_reply = 1250

    def adapter(self, url):
        return {"base_url": url}


class OpenAIHarness(ApiHarness):
    name, model, key_env = "openai", "gpt-6.2-sol", "OPENAI_API_KEY"


class OpenAICompatibleHarness(ApiHarness):
    name, key_env = "local", "LOCAL_KEY"

    def adapter(self, url):
        keys = {"api_key_env": self.key_env, "rates": {"input": 2, "cached": 0.1, "output": 10}}
        return {"kind": "openai-compatible", **super().adapter(url), **keys}
