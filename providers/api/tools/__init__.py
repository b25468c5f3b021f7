"""The tools of each role, and the one place where a model's call becomes an action."""

from pathlib import Path

from pydantic import ValidationError

from loopd.providers.api.clipping import clip
from loopd.providers.api.entries import ToolCall, ToolResult
from loopd.providers.api.tools.reading import ListDir, ReadFile, SavedDiff
from loopd.providers.api.tools.searching import Grep
from loopd.providers.api.tools.shell import GitDiff, RunCommand
from loopd.providers.api.tools.tool import Tool, ToolContext
from loopd.providers.api.tools.writing import EditFile, WriteFile
from loopd.providers.engine import Role
from loopd.providers.jsonlines import Fields
from loopd.statemachine.records import storable

TOOLS: dict[Role, tuple[type[Tool], ...]] = {
    "reviewer": (ReadFile, ListDir, Grep, SavedDiff),
    "coder": (ReadFile, ListDir, Grep, GitDiff, WriteFile, EditFile, RunCommand),
}


class Toolbox:
    def __init__(self, role: Role, cwd: Path, exchange: Path, base: str) -> None:
        self._tools = {tool.name: tool for tool in TOOLS[role]}
        self._context = ToolContext(cwd.resolve(), exchange.resolve(), base)

    def specs(self) -> list[Fields]:
        return [tool.spec() for tool in self._tools.values()]

    def use(self, call: ToolCall) -> ToolResult:
        """Run a tool call. An error becomes an ordinary result, for the model to correct."""
        try:
            return ToolResult(call=call.id, text=storable(self._use(call)) or "(nothing)")
        except ValidationError as error:
            problem = "; ".join(f"{item['loc'][0]}: {item['msg']}" for item in error.errors())
        except (OSError, ValueError) as error:
            problem = str(error)
        return ToolResult(call=call.id, text=f"Error: {clip(problem, 1000)}", failed=True)

    def _use(self, call: ToolCall) -> str:
        if call.name not in self._tools:
            raise ValueError(f"there is no tool {call.name!r}. You have: {', '.join(self._tools)}")
        arguments = call.parsed()
        if arguments is None:
            raise ValueError(f"the arguments are not a valid JSON object: {call.arguments}")
        given = {name: value for name, value in arguments.items() if value is not None}
        return self._tools[call.name].model_validate(given).use(self._context)
