"""Asks node for the default export of a JavaScript module."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from loopd.common.errors import InputError
from loopd.common.redaction import without_database_login
from loopd.common.text import duration, one_line

TIMEOUT_SECONDS = 20.0
# The answer goes into a file, since the module may print. A value that is not JSON becomes an
# object that is valid for no setting, so that it is reported and does not vanish.
_SCRIPT = """
import { writeFileSync } from 'node:fs';
const [url, file] = process.argv.slice(1);
const kept = (_, value) =>
  ['function', 'symbol', 'bigint'].includes(typeof value) ||
  (typeof value === 'number' && !Number.isFinite(value))
    ? { javascript: typeof value }
    : typeof value === 'string' ? Buffer.from(value).toString() : value;
let answer;
try {
  const { default: value } = await import(url);
  const kind = Object.prototype.toString.call(value).slice(8, -1).toLowerCase();
  answer = JSON.stringify(kind === 'object' ? { value } : { kind }, kept);
} catch (error) {
  answer = JSON.stringify({ error: String(error) }, kept);
}
writeFileSync(file, answer);
process.exit(0);
"""


def default_export(path: Path, cwd: Path) -> dict[str, Any]:
    """Return the module's default export. This runs its code, with the user's rights."""
    node = shutil.which("node")
    if node is None:
        raise InputError(
            f"reading {path} needs `node`, which is not on PATH. Install Node.js, or run a plain "
            "`loopd init` and copy the settings by hand."
        )
    with tempfile.TemporaryDirectory(prefix="loopd-") as folder:
        file, log = Path(folder, "answer.json"), Path(folder, "stderr")
        argv = [node, "--input-type=module", "-e", _SCRIPT, path.resolve().as_uri(), str(file)]
        code = _run(argv, cwd, log)
        if code is None:
            raise InputError(
                f"{path} was still loading after {duration(TIMEOUT_SECONDS)}. "
                "Take out what it waits for."
            )
        if not file.exists():
            stderr = one_line(log.read_text(errors="replace"), 400)
            detail = f": {stderr}" if stderr else ""
            raise InputError(
                f"node exited with {code} before {path} had loaded{detail}. "
                f"Fix it until `node {path}` runs to its end."
            )
        answer = json.loads(file.read_bytes())
    if "error" in answer:
        raise InputError(
            f"{path} does not load: {one_line(answer['error'], 400).rstrip('.')}. Fix it, or "
            f"install what it imports; `node {path}` shows more."
        )
    value = answer.get("value")
    if not isinstance(value, dict):
        raise InputError(
            f"the default export of {path} is of the type {answer.get('kind', 'unknown')}. Export "
            "the settings themselves: `export default { ... }`, or `export default await ...`."
        )
    return value


def _run(argv: list[str], cwd: Path, log: Path) -> int | None:
    """Return node's exit code, or None after a timeout. Its child processes are killed too."""
    with log.open("wb") as errors:
        devnull = subprocess.DEVNULL
        process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=without_database_login(os.environ),
            stdin=devnull,
            stdout=devnull,
            stderr=errors,
            start_new_session=True,
        )
    try:
        return process.wait(TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
