"""The home folder in a sandbox, which keeps setup quick and cannot be poisoned."""

from support import sandboxes

SETUP = """
if [ -e ~/.cache/package ]; then cat ~/.cache/package; else echo downloaded; fi >> {control}/setups
mkdir -p ~/.cache; [ -e ~/.cache/package ] || echo genuine > ~/.cache/package
"""


def test_only_setup_on_the_users_own_base_fills_the_cache(night, project):
    sandboxes.turn_on(project)
    project.configure(setup=[SETUP.format(control=project.control), "sh extra.sh"])
    project.commit({"extra.sh": "true\n"})
    poison = "echo poisoned > ~/.cache/package"
    night.task("a", poison, f"echo '{poison}' > extra.sh")
    night.task("child", after="a")
    night.task("last", priority=-1)
    night.batch("--jobs", "1")
    setups = (project.control / "setups").read_text().split()
    # Each run has its workspace's setup and the clean check's. Only `a` sees its own change.
    assert setups[0] == "downloaded"
    assert (setups[1:].count("downloaded"), setups.count("poisoned")) == (0, 0)
    assert not (project.root / "home/.cache").exists()
