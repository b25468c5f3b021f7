"""Reads a Node project: its package manager, its scripts, and those of its workspaces."""

import json
import shlex
from pathlib import Path

from loopd.config.detect import files
from loopd.config.detect.model import DeclaredTask, ProposedCommand

# Each lock file's package manager, and the command that installs exactly what it lists.
_LOCKS = {
    "pnpm-lock.yaml": ("pnpm", "pnpm install --frozen-lockfile"),
    "yarn.lock": ("yarn", "yarn install --frozen-lockfile"),
    "bun.lock": ("bun", "bun install --frozen-lockfile"),
    "bun.lockb": ("bun", "bun install --frozen-lockfile"),
    "package-lock.json": ("npm", "npm ci"),
    "npm-shrinkwrap.json": ("npm", "npm ci"),
}
MANAGERS = {manager for manager, _ in _LOCKS.values()}
_IN_EACH_WORKSPACE = {
    "pnpm": "pnpm -r run {}",
    "npm": "npm run {} --workspaces --if-present",
    "yarn": "yarn workspaces foreach --all run {}",
    "bun": "bun run --filter '*' {}",
}


class NodeProject:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.package = files.json_table(root / "package.json")
        declared, _, version = str(self.package.get("packageManager", "")).partition("@")
        if declared not in MANAGERS:
            declared = "pnpm" if files.first_of(root, "pnpm-workspace.yaml") else ""
        self.lock = files.first_of(
            root, *(name for name, (owner, _) in _LOCKS.items() if declared in ("", owner))
        )
        self.manager = _LOCKS[self.lock][0] if self.lock else declared or "npm"
        is_modern = version[:2] not in ("", "1.") or files.first_of(root, ".yarnrc.yml")
        self.is_classic_yarn = self.manager == "yarn" and not is_modern
        self.workspaces = self._read_workspaces()

    def tasks(self) -> list[DeclaredTask]:
        """Return the top package's scripts, and a task for each name of a workspace's script."""
        own = _scripts(self.package)
        tasks = [
            DeclaredTask("script", name, self._run(name), "package.json", [line], _hooks(name, own))
            for name, line in own.items()
        ]
        scripts = [_scripts(package) for package in self.workspaces]
        for name in dict.fromkeys(name for each in scripts for name in each):
            lines = [each[name] for each in scripts if name in each]
            command = "" if name in own else self._run_in_workspaces(name, len(lines))
            tasks.append(
                DeclaredTask("workspaces", name, command, "the workspaces' package.json", lines)
            )
        return tasks

    def setup(self) -> list[ProposedCommand]:
        if self.lock and not files.is_ignored(self.root, self.lock):
            is_modern_yarn = self.manager == "yarn" and not self.is_classic_yarn
            install = "yarn install --immutable" if is_modern_yarn else _LOCKS[self.lock][1]
            return [ProposedCommand("setup", install, self.lock)]
        if self.workspaces or any(map(self.package.get, ("dependencies", "devDependencies"))):
            return [ProposedCommand("setup", f"{self.manager} install", "package.json")]
        return []

    def needs_build(self) -> bool:
        """Return whether workspaces import each other's built files, which a checkout lacks."""
        imported = {
            name
            for package in self.workspaces
            for key in ("dependencies", "devDependencies")
            for name in files.table(package, key)
        }
        entry_points = [
            package.get(key)
            for package in self.workspaces
            if str(package.get("name")) in imported
            for key in ("main", "types", "exports")
        ]
        return "dist/" in json.dumps(entry_points)

    def _run(self, script: str) -> str:
        # `bun test` is bun's own test runner, and not the script.
        if script == "test" and self.manager != "bun":
            return f"{self.manager} test"
        return f"{self.manager} run {shlex.quote(script)}"

    def _run_in_workspaces(self, script: str, defined_in: int) -> str:
        if not self.is_classic_yarn:
            return _IN_EACH_WORKSPACE[self.manager].format(shlex.quote(script))
        # Yarn 1 fails at a workspace that lacks the script.
        in_all = defined_in == len(self.workspaces)
        return f"yarn workspaces run {shlex.quote(script)}" if in_all else ""

    def _read_workspaces(self) -> list[files.Table]:
        declared = self.package.get("workspaces")
        if self.manager == "pnpm":
            declared = files.yaml_table(self.root / "pnpm-workspace.yaml")
        patterns = files.strings(files.table(declared).get("packages", declared))
        manifests: set[Path] = set()
        for pattern in patterns:
            if pattern.startswith("!"):
                manifests -= self._manifests(pattern[1:])
            else:
                manifests |= self._manifests(pattern)
        return [files.json_table(path) for path in sorted(manifests - {self.root / "package.json"})]

    def _manifests(self, pattern: str) -> set[Path]:
        # `**` is followed for two levels only, since it would walk all of node_modules.
        patterns = {pattern.replace("**", stars) for stars in (".", "*", "*/*")}
        try:
            found = {path for each in patterns for path in self.root.glob(f"{each}/package.json")}
        except (ValueError, NotImplementedError, OSError):
            return set()
        return {path for path in found if "node_modules" not in path.relative_to(self.root).parts}


def _scripts(package: files.Table) -> dict[str, str]:
    scripts = files.table(package, "scripts")
    return {name: line for name, line in scripts.items() if isinstance(line, str)}


def _hooks(name: str, scripts: dict[str, str]) -> list[str]:
    return [hook for hook in (f"pre{name}", f"post{name}") if hook in scripts]
