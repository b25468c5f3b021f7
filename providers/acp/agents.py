"""The agents that are built in, with what is particular to each."""

from pathlib import Path

from loopd.providers.acp.engine import AcpEngine
from loopd.providers.engine import Call


class OpenCode(AcpEngine):
    executable, arguments = "opencode", ("acp",)
    takes_messages = True  # a second prompt reaches the model after the tool, and cancels nothing

    def how_to_log_in(self) -> str:
        return "Run `opencode auth login`"

    def own_files(self) -> list[Path]:
        folders = (".local/share", ".local/state", ".cache", ".config")
        return [Path.home() / folder / "opencode" for folder in folders]


class Qwen(AcpEngine):
    executable, arguments = "qwen", ("--acp", "--approval-mode=default")

    def how_to_log_in(self) -> str:
        return "Start `qwen` and type /auth, or renew its API key"

    def own_files(self) -> list[Path]:
        return [Path.home() / ".qwen"]

    def agent_command(self, call: Call) -> list[str]:
        folders = ["--include-directories={run_dir}", "--include-directories={cwd}"]
        return [*super().agent_command(call), *folders]
