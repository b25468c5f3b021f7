"""Notices when setup has to run again in the workspace."""

import os
import re
from pathlib import PurePosixPath

from loopd.common.text import listing
from loopd.config.schema import matching, shown
from loopd.runner.base.context import Context
from loopd.runner.git import leftovers
from loopd.runner.git.paths import printable
from loopd.statemachine.states import PREPARE

# The manifests and lock files of the common package managers, written as in .gitignore.
_MANIFESTS = """
    pyproject.toml setup.py setup.cfg *requirements*.txt *requirements*.in **/requirements/*.txt
    constraints*.txt Pipfile environment.y*ml pixi.toml pylock*.toml .python-version
    package.json npm-shrinkwrap.json *-lock.json *-lock.yaml pnpm-workspace.yaml bun.lockb deno.json
    Cargo.toml go.mod go.sum go.work Gemfile *.gemspec composer.json mix.exs pubspec.yaml
    pom.xml *.gradle *.gradle.kts libs.versions.toml *.csproj *.fsproj Directory.Packages.props
    Package.swift Package.resolved Podfile conanfile.* vcpkg.json *.cabal stack.yaml
    *.lock .gitmodules .tool-versions mise.toml
""".split()


def why_outdated(context: Context) -> str | None:
    """Return why what setup has left no longer fits, if that is so."""
    run, last = context.run, context.run.last_setup
    has_commands = bool(context.config.setup)
    if run.kind == "git" and context.config.publish == "none":  # no pre-push hook needs it
        return None
    if last is None:
        return "it has not run here yet" if run.pipeline.is_integration and has_commands else None
    if has_commands and last.slot not in (None, context.slot):
        return f"another run has LOOPD_SLOT {last.slot}, which setup may have written down"
    # A coder that is in the middle of its step, or that is to repair setup, goes first.
    # A restored workspace has none of setup's files, so there the coder does not.
    coder_goes_first = run.progress.unfinished_phase or run.progress.refusal
    is_restored = run.id in context.home.restoration.entries
    if run.progress.is_red(PREPARE) or (coder_goes_first and not is_restored):
        return None
    top = context.workspace.path
    gone = printable(
        path for path in leftovers.of_last_setup(context) if not os.path.lexists(top / path)
    )
    if gone and run.steps > last.step:  # or a file that never lasts would keep setup running
        return f"{listing(gone)} is gone" if len(gone) == 1 else f"{listing(gone)} are gone"
    changed = _changed_inputs(context, last.tree) if has_commands else []
    return f"{listing(printable(changed))} changed" if changed else None


def _changed_inputs(context: Context, tree: str) -> list[str]:
    """Return the manifests, and the files that a setup command names, that differ from the tree."""
    changed = context.workspace.repository_git.changed_paths(tree, context.run.progress.tree)
    commands = " ".join(map(shown, context.config.setup))
    folder = PurePosixPath(context.config.workdir or "")
    named = {os.path.normpath(folder / word) for word in re.findall(r"[\w./@+-]+", commands)}
    return sorted({*matching(_MANIFESTS, changed), *named.intersection(changed)})
