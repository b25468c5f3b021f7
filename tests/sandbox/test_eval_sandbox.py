"""Only a sandbox keeps the agents of an evaluation from the user's checkout."""

from support import known_coders, past_commits, sandboxes


def test_an_agent_that_knows_the_real_checkout_finds_the_answer_only_without_a_sandbox(project):
    project.with_database()
    past_commits.start(project)
    past_commits.feature(project, "alpha")
    sandboxes.turn_on(project)
    # A sandbox brings in the folder above one on PATH, unless that is the user's checkout.
    project.write({"bin/tool": "", "lib/part": ""})
    (project.repo / "bin/tool").chmod(0o755)
    project.env["PATH"] = f"{project.repo}/bin:{project.env['PATH']}"
    kinds = {"confined": {"kind": "bubblewrap"}, "free": {"kind": "none", "reviewer": "off"}}
    for name, sandbox in kinds.items():
        path, env = project.root / name, {"ALSO_IN": project.repo}
        known_coders.write_config(
            path,
            f'cp "$ALSO_IN/alpha.txt" . && exit; {known_coders.SEARCH}',
            env=env,
            sandbox=sandbox,
            phases=["implement"],
        )
    linked = project.root / "linked"  # so the checkout on PATH is not even the one that is named
    project.git("worktree", "add", "-q", linked)
    (linked / "loopd.toml").write_text((project.repo / "loopd.toml").read_text())
    args = ["eval", "--repo", linked, "--config=confined", "--config=free", "-y", "--json"]
    found = project.loopd(*args, "--last", "1", cwd=project.root).json
    assert past_commits.totals(found, "solved", "sandboxed") == {
        "confined": (0, True),
        "free": (1, False),
        "bare": (0, True),
    }
    assert "There is no sandbox for free," in found["notes"][0]
