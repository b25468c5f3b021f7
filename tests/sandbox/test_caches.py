"""The home folder in a sandbox, which keeps setup quick and cannot be poisoned."""

import pytest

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


def test_a_listed_folder_takes_the_place_of_the_caches_own(project):
    project.write({"home/.cargo/credentials.toml": "mine\n"}, project.root)
    sandboxes.turn_on(project)
    gate = "grep -q mine ~/.cargo/credentials.toml && touch /var/tmp/works"
    setup = ["mkdir -p ~/.cargo/registry"]
    project.configure(phases=["implement", "gate"], setup=setup, gate=[gate], clean_check=False)
    assert project.run(code=3)["reason"] == "gate_failed"
    sandboxes.change(project, read=["~/.cargo"])
    project.resume("--config", "loopd.toml")
    assert (project.root / "home/.cargo/credentials.toml").read_text() == "mine\n"


@pytest.mark.parametrize(("before", "after"), [("none", "bubblewrap"), ("bubblewrap", "none")])
def test_setup_starts_afresh_when_the_sandbox_is_turned_on_or_off(project, before, after):
    sandboxes.turn_on(project)
    sandboxes.change(project, kind=before)
    project.commit({".gitignore": "packages/\n.env\n"})
    project.write({".env": "A=1\n"})
    install = "mkdir packages && touch ~/stored && ln -s ~/stored packages/one"
    project.configure(
        phases=["implement", "gate"],
        setup=[f"[ -d packages ] || {{ {install}; }}"],
        copy=[".env"],
        gate=["cat packages/one .env"],
        clean_check=False,
    )
    project.script(implement=['echo two > app.txt; echo Why > "$LOOPD_RUN_DIR/question.md"', ":"])
    project.run(code=3)
    sandboxes.change(project, kind=after)
    project.resume("--config", "loopd.toml", "--message", "Go on.")
    assert project.show("app.txt") == "two"
