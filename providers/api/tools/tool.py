"""The base class of the tools, and the folders to which file tools are confined."""

import os
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, ClassVar

from pydantic import BaseModel, ConfigDict

from loopd.providers.jsonlines import Fields


@dataclass(frozen=True)
class ToolContext:
    cwd: Path
    exchange: Path
    base: str

    def resolve(self, name: str) -> Path:
        """Return the real path of a name, which need not exist, or raise if it is off limits."""
        path = Path(os.path.realpath(self.cwd / name))
        roots = (self.cwd, self.exchange)
        root = next((folder for folder in roots if path.is_relative_to(folder)), None)
        # realpath gives up at a loop of links, and leaves the links after it unresolved.
        if root is None or os.path.realpath(path) != str(path):
            raise PermissionError(f"{name} leads outside {self.cwd} and {self.exchange}")
        if any(map(is_git, path.relative_to(root).parts)):
            raise PermissionError(f"{name} is part of .git, which only git may touch")
        return path

    def open(self, name: str) -> BinaryIO:
        path = self.resolve(name)
        if not path.is_file():  # opening a named pipe would block
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise OSError(f"{name} {problem}")
        return path.open("rb")


def is_git(name: str) -> bool:
    return name.casefold() == ".git"  # macOS ignores case


class Tool(BaseModel):
    """A call's arguments are the fields. The model reads the docstring of each subclass."""

    model_config = ConfigDict(extra="forbid", defer_build=True)
    name: ClassVar[str]

    @abstractmethod
    def use(self, context: ToolContext) -> str:
        """Run the tool and return its output, or raise OSError or ValueError for the model."""

    @classmethod
    def spec(cls) -> Fields:
        """Return the tool's description for the model.

        It has bare types only, because servers differ in how much of JSON Schema they accept.
        """
        schema = cls.model_json_schema()
        types = {name: {"type": field["type"]} for name, field in schema["properties"].items()}
        required = schema.get("required", [])
        return {
            "name": cls.name,
            "description": " ".join(schema["description"].split()),
            "parameters": {"type": "object", "properties": types, "required": required},
        }
