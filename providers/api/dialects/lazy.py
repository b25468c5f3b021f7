"""Imports only the parts of an SDK that are used.

Each package of an SDK begins by importing all that lies beneath it: thousands of types for
endpoints that the agent never calls, which cost each step a second and much of its memory. Here a
package's `from .module import Name` lines are carried out one by one, as the names are asked for.
"""

import ast
import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType


def import_sparingly(name: str, sdk: str) -> ModuleType:
    """Import a module that uses an SDK. An SDK that cannot be loaded in parts is loaded whole."""
    # An SDK sets up its logging, if that is asked for, at the end of its own import.
    if sdk in sys.modules or os.environ.get(f"{sdk.upper()}_LOG"):
        return import_module(name)
    sys.meta_path.insert(0, finder := _Finder(sdk))
    try:
        return import_module(name)
    except Exception:
        sys.meta_path.remove(finder)
        for part in [part for part in sys.modules if part.partition(".")[0] == sdk]:
            del sys.modules[part]
        return import_module(name)


class _Finder:
    """For the SDK and its types and helpers, whose packages do little but name what is below."""

    def __init__(self, sdk: str) -> None:
        self._sdk = sdk

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.split(".")[:2] not in ([self._sdk], [self._sdk, "types"], [self._sdk, "lib"]):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.submodule_search_locations and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        run_in_full = super().exec_module

        @cache
        def origins() -> dict[str, tuple[str, str]]:
            return {
                alias.asname or alias.name: ("." * line.level + line.module, alias.name)
                for line in ast.parse(self.get_data(self.path)).body
                if isinstance(line, ast.ImportFrom) and line.module
                for alias in line.names
            }

        def fetch(name: str) -> object:
            if name in origins():
                source, original = origins()[name]
                setattr(module, name, getattr(import_module(source, self.name), original))
            elif name.startswith("__") and name != "__all__":  # Python only probes for these
                raise AttributeError(name)
            elif find_spec(f"{self.name}.{name}"):
                return import_module(f"{self.name}.{name}")
            else:
                del module.__getattr__
                run_in_full(module)
            return getattr(module, name)

        vars(module)["__getattr__"] = fetch
