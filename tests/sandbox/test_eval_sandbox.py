"""Only a sandbox keeps the agents of an evaluation from the user's checkout."""

from support import known_coders, past_commits, sandboxes


def test_an_agent_that_knows_the_real_checkout_finds_the_answer_only_without_a_sandbox(project):
    project.with_database()
    past_commits.start(project)
    past_commits.feature(project, "alpha")
    sandboxes.turn_on(project)
    # A sandbox brings in the lib beside a bin on PATH, unless that is in a checkout of the user's.
    linked = project.root / "linked"
    project.git("worktree", "add", "-q", linked)
    for checkout in (project.repo, linked):
        project.write({"bin/tool": "", "lib/alpha.txt": "alpha\n"}, checkout)
        (checkout / "bin/tool").chmod(0o755)
        project.env["PATH"] = f"{checkout}/bin:{project.env['PATH']}"
    script = f"cp {linked}/lib/alpha.txt . && exit; {known_coders.SEARCH}"
    kinds = {"confined": {"kind": "bubblewrap"}, "free": {"kind": "none", "reviewer": "off"}}
    for name, sandbox in kinds.items():
        path, env = project.root / name, {"ALSO_IN": project.repo}
        known_coders.write_config(path, script, env=env, sandbox=sandbox, phases=["implement"])
    args = ["eval", "--repo", project.repo, "--config=confined", "--config=free", "-y", "--json"]
    found = project.loopd(*args, "--last", "1", cwd=project.root).json
    assert past_commits.totals(found, "solved", "sandboxed") == {
        "confined": (0, True),
        "free": (1, False),
        "bare": (0, True),
    }
    assert "There is no sandbox for free," in found["notes"][0]


def test_the_rows_and_the_scoring_of_a_task_share_a_cache_that_no_other_task_has(project):
    project.with_database()
    past_commits.start(project)
    past_commits.feature(project, "alpha")
    past_commits.feature(project, "beta")
    sandboxes.turn_on(project)
    log = project.control / "setups"
    setup = [f"[ -e ~/package ] || echo $PWD >> {log}; touch ~/package"]
    project.configure(phases=["implement", "gate"], setup=setup, clean_check=False)
    project.loopd("eval", "--last", "2", "--jobs", "1", "-y")
    cold = log.read_text().splitlines()
    # Each task is tried twice before it is chosen. Then only its first run downloads.
    assert (len(cold), sum("/worktrees/" in path for path in cold)) == (6, 2)
