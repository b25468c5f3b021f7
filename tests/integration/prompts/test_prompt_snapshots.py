"""Every prompt of one eventful run, against the files in `snapshots/`.

To update those: UPDATE_SNAPSHOTS=1 make test ARGS=tests/integration/prompts
"""

import json
import os
import re
from dataclasses import replace
from pathlib import Path

from loopd.providers.command import CustomCommand
from support.project import answer, approve

SNAPSHOTS = Path(__file__).with_name("snapshots")
FILES = {
    "AGENTS.md": "Every greeting ends with a full stop.\n",
    "CLAUDE.md": "@AGENTS.md\n",
    "README.md": "The program says hello.\n",
    "greeting.txt": "Hello.\n",
    "check.sh": "grep -q '[.]$' greeting.txt || { echo 'greeting.txt: no full stop'; exit 1; }\n",
}
TASK = "Greet the user by name."
REJECTION = {
    "verdict": "CHANGES_REQUESTED",
    "summary": "It greets by name, but the name is fixed.",
    "blocking": [{"file": "greeting.txt", "line": 1, "issue": "Every user is called Ann."}],
}
NIT = {"file": "README.md", "line": 1, "issue": "It does not mention the name."}
REPLIES = r"""; printf 'C1: Done.\nC2: Yes.\n' > "$LOOPD_RUN_DIR/replies.md" """


def asks(question):
    return f'echo "{question}" > "$LOOPD_RUN_DIR/question.md"'


def writes(greeting, account):
    return f"echo '{greeting}' > greeting.txt; echo '{account}'"


def keep_conversations():
    """Make the scripted agent an engine that can continue its conversation."""
    outcome = CustomCommand.outcome
    CustomCommand.outcome = lambda *args: replace(outcome(*args), conversation="the-first")


def play(project):
    """Drive the run, and return a name for each of its prompts."""
    project.commit(FILES)
    project.configure(gate=["sh check.sh"], clean_check=False)
    project.script(
        implement=[asks("First name or surname?"), writes("Hello, Ann", "It greets Ann.")],
        address=[
            f"echo 'Hello, Ann!' > greeting.txt; {asks('May it end with an exclamation mark?')}",
            writes("Hello, Ann.", "I added the full stop."),
            writes("Hello, NAME.", "F1: fixed, by a placeholder for the first name."),
            writes("Hello, SURNAME.", "It greets the user by their surname."),
            writes("Welcome, SURNAME.", "I kept the new word and the surname."),
            writes("Welcome, TITLE SURNAME.", "It greets by title and surname.") + REPLIES,
        ],
        review=[
            answer(json.dumps(REJECTION)),
            approve(summary="It greets each user by their first name.", nits=[NIT]),
            approve(summary="It greets each user by their surname."),
        ],
        docs="echo 'It greets you by name.' >> README.md; echo 'I updated the README.'",
    )
    project.with_database()
    assert (
        project.fork("run", "-t", TASK, "-n", "job", "-y", prelude=keep_conversations).wait() == 3
    )
    project.resume("--message", "The first name.", code=3)
    project.resume("--message", "No, keep the full stop.")
    project.resume("--message", "Use the surname after all.")
    project.commit({"greeting.txt": "Welcome.\n"})
    project.resume("--onto", "main")
    project.resume(
        *("--comment", "greeting.txt:1", "Put their title first."),
        *("--comment", ".", "Is there only one greeting?"),
    )
    return [
        "implement",
        "implement-answered-in-the-same-conversation",
        "address-red-gate",
        "address-answered-in-a-new-conversation",
        "review-round-1",
        "address-findings",
        "review-round-2",
        "docs",
        "address-reopened",
        "review-reopened",
        "address-conflict",
        "review-conflict",
        "address-comments",
        "review-comments",
    ]


def without_what_varies(prompt, project, run_id):
    prompt = prompt.replace(str(project.home), "$LOOPD_HOME").replace(run_id, "RUN")
    prompt = re.sub(r"\b[0-9a-f]{40}\b", "COMMIT", prompt)
    prompt = re.sub(r"(?<=commit )[0-9a-f]{10}\b", "COMMIT", prompt)
    prompt = re.sub(r"(?<=, from )[^\s,]+@[^\s,]+", "USER", prompt)
    prompt = re.sub(r"(?m)^index [0-9a-f.]+", "index BLOBS", prompt)
    return re.sub(r"(?m)(exit \d+ in) .*$", r"\1 TIME", prompt)


def test_the_prompts_of_a_run_with_a_red_gate_two_rounds_a_reopening_and_a_conflict(project):
    names, run_id = play(project), project.status()["id"]
    paths = sorted((project.home / "runs" / run_id).glob("steps/*/prompt.md"))
    prompts = {
        f"{number:02}-{name}.md": without_what_varies(path.read_text(), project, run_id)
        for number, (name, path) in enumerate(zip(names, paths, strict=True), start=1)
    }
    if os.environ.get("UPDATE_SNAPSHOTS"):
        for old in SNAPSHOTS.glob("*.md"):
            old.unlink()
        project.write(prompts, SNAPSHOTS)

    assert list(prompts) == sorted(path.name for path in SNAPSHOTS.glob("*.md"))
    for name, prompt in prompts.items():
        assert prompt == (SNAPSHOTS / name).read_text(), f"{name} differs. {__doc__}"
