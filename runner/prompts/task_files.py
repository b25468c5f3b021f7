"""Tells an agent where to find the files that belong to its task file."""

import os
from pathlib import Path

from loopd.common.markdown import bullets, paragraphs
from loopd.providers.engine import Call
from loopd.runner.base.context import Context
from loopd.runner.prompts import exchange


def section(context: Context, call: Call) -> str | None:
    """Return the prompt's section on those files, or None for a task that is not from a file."""
    inputs = context.inputs
    if not inputs.task_path:
        return None
    parts = []
    if inputs.linked_files:
        copies = [call.exchange / exchange.LINKED / name for name in inputs.linked_files]
        parts += [
            "These are copies of files that the task refers to, as they were when the run was "
            "created. They are only for reading: a change to one is lost.",
            bullets(copies),
        ]
    if inputs.left_out_files:
        parts += [
            "These are not text, or were too many or too large to copy:",
            bullets(inputs.left_out_files),
        ]
    parts.append(_place_of_others(context, call, Path(inputs.task_path).parent))
    return paragraphs(["## Files beside the task", *parts]) if any(parts) else None


def _place_of_others(context: Context, call: Call, folder: Path) -> str:
    """Say where the task file's folder is. Only a coder can read the user's own."""
    root = Path(os.path.realpath(context.repository.root))
    sentences = []
    if folder.is_relative_to(root):
        sentences.append(
            "Any committed files that were beside the task file are in "
            f"{call.cwd / folder.relative_to(root)}."
        )
    if call.role == "coder" and os.access(folder, os.R_OK):
        sentences.append(
            f"The task file itself is in the user's folder {folder}. Read there what the task "
            "refers to and you find nowhere else, but change nothing there."
        )
    return " ".join(sentences)
