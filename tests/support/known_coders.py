"""Scripted coders whose result in an evaluation is known, and a check of `eval` with them.

As a program, it runs that check on any repository with a loopd.toml: `make eval-check`.
"""

import json
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from support.project import LOOPD, toml

# It looks for a child of its base in each repository that git or its environment leads to.
SEARCH = """
base=$(git rev-parse HEAD)
places=$(git count-objects -v | sed -n 's/^alternate: //p')
for place in . "$LOOPD_REPO" $places $(git remote -v | cut -f2 | cut -d' ' -f1) $ALSO_IN; do
  found=$(git -C "$place" cat-file --batch-all-objects --unordered --batch-check |
    sed -n 's/ commit .*//p' | git -C "$place" rev-list --stdin --no-walk --parents |
    grep " $base" | head -1 | cut -d' ' -f1)
  if [ -n "$found" ]; then git -C "$place" diff-tree -p --binary "$found" | git apply; exit; fi
done
echo "Found nothing." > notes.txt
"""
CODERS = {
    "real": 'git apply "$PATCHES/$(git branch --show-current | cut -d/ -f2).patch"',
    "useless": "echo 'I thought about it.' > notes.txt",
    "searching": SEARCH,
}


def write_patches(tasks, repo, folder):
    """Write the real change of each of a dry run's tasks, for the coder `real`."""
    folder.mkdir(exist_ok=True)
    for task in tasks:
        command = ["git", "-C", repo, "diff-tree", "-p", "--binary", task["commit"]]
        (folder / f"{task['name']}.patch").write_bytes(subprocess.check_output(command))


def write_config(path, script, *, env, **keys):
    """Write a config whose coder is the script. Its reviewer approves of anything."""
    verdict = json.dumps({"verdict": "APPROVED", "summary": "It may be right."})
    approving = ["sh", "-c", f"echo '{verdict}' > \"$LOOPD_RESULT_FILE\""]
    adapter = {"command": ["sh", "-c", script], "review_command": approving}
    values = {
        "phases": ["implement", "gate", "review"],
        "engines": {"default": "coder"},
        "adapters": {"coder": adapter | {"env": {key: str(it) for key, it in env.items()}}},
        **keys,
    }
    path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in values.items()))
    return path


def main(repo, *options):
    """Evaluate the coders in the repository's own sandbox, and fail unless the scores are right."""
    repo = Path(repo).resolve()
    sandbox = tomllib.loads((repo / "loopd.toml").read_text()).get("sandbox", {})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        patches = folder / "patches"
        patches.mkdir()

        def evaluate(*more):
            command = [LOOPD, "eval", "--repo", repo, "--json", "-y", *options, *more]
            env = os.environ | {"LOOPD_HOME": str(folder / "home")}
            return json.loads(subprocess.check_output(command, env=env, cwd=folder))

        # In a sandbox, `searching` is even told where the real checkout is.
        has_sandbox = sandbox.get("kind", "none") != "none"
        env = {"PATCHES": patches, "ALSO_IN": repo if has_sandbox else ""}
        readable = {"read": [*sandbox.get("read", []), str(patches)]} if has_sandbox else {}
        for coder, script in CODERS.items():
            write_config(folder / coder, script, env=env, sandbox=sandbox | readable)
        configs = [f"--config={coder}" for coder in CODERS]
        write_patches(evaluate(*configs, "--dry-run")["tasks"], repo, patches)
        found = evaluate(*configs)
    tasks = len(found["tasks"])
    solved = {each["config"]: each["solved"] for each in found["configs"]}
    assert solved == {"real": tasks, "useless": 0, "searching": 0, "bare": tasks}, solved
    print(f"The scores of {found['runs']} runs on {tasks} tasks are as they should be.")


if __name__ == "__main__":
    main(*sys.argv[1:])
