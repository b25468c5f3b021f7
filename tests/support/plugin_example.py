"""Installs the manual's example of a Python adapter, as a package with an entry point would be."""

import re
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs/reference/engines.md"
# The CLI that the example drives. It runs the project's scripts, and reports 500,000 tokens.
ACME = """#!/bin/sh
{agent_script} >&2 || exit
echo '{{"event": "step", "text": "thinking hard"}}'
echo '{{"event": "done", "text": "finished", "input": 400000, "output": 100000}}'
"""


def install(project):
    text, site = MANUAL.read_text(), project.root / "site"
    [module] = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    [(group, entry)] = re.findall(r'\[project\.entry-points\."(.*)"\]\n(.*)', text)
    entry = entry.replace('"', "")
    project.write(
        {
            "loopd_acme.py": module,
            "loopd_acme-1.dist-info/METADATA": "Name: loopd-acme\nVersion: 1\n",
            "loopd_acme-1.dist-info/entry_points.txt": f"[{group}]\n{entry}\n",
        },
        site,
    )
    project.write({"bin/acme": ACME.format(agent_script=project.agent_script)}, project.root)
    (project.root / "bin/acme").chmod(0o755)
    project.env["PYTHONPATH"] = str(site)
    adapter = {"write": [str(project.control)], "rates": {"input": 1.25, "output": 5}}
    project.configure(adapters=project.config["adapters"] | {"acme": adapter})
