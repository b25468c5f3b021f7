"""Which steps get a forge's token. `test_gitea.py` has a whole run that withholds it."""

from types import SimpleNamespace

import pytest

from loopd.config import sandboxing
from loopd.config.schema import Config
from loopd.storage.home import Home
from loopd.workspace.checkout.source import Source
from loopd.workspace.git import Git
from loopd.workspace.sandbox import inside

RECORD = 'echo "$LOOPD_PHASE $(env | grep -o "^G.*_TOKEN" | sort | xargs)" >> "$CONTROL/tokens"'


def withheld(issue=None, adoption=None, stands_in_for=(), **config):
    run = SimpleNamespace(issue=issue, adoption=adoption, stands_in_for=stands_in_for)
    return sandboxing.withheld(Config(**config), run)


@pytest.mark.parametrize(
    "use",
    [
        {"publish": "gitea"},
        {"follow": True},
        {"issue": True},
        {"adoption": True},
        {"stands_in_for": ("/repo",)},
    ],
)
def test_tokens_are_withheld_only_where_a_run_reads_from_a_forge(use):
    assert {"GH_TOKEN", "GITLAB_TOKEN", "GITEA_TOKEN"} <= set(
        withheld(**{"publish": "github"} | use)
    )
    assert withheld(publish="github") == ()


def test_the_config_can_pass_a_token_to_every_step_or_to_one_engine(project):
    project.env |= dict.fromkeys(("GH_TOKEN", "GITLAB_TOKEN", "GITEA_TOKEN"), "dummy-token-1")
    adapter = project.config["adapters"]["scripted"] | {"variables": ["GITLAB_TOKEN"]}
    project.configure(
        follow=True,
        phases=["implement", "gate", "git"],
        sandbox={"kind": "none", "env": ["GH_TOKEN"]},
        adapters={"scripted": adapter},
    )
    project.script(implement=f"{RECORD}; echo two > app.txt", gate=RECORD)
    project.loopd("doctor", "--gate", code=None)
    project.run()
    seen = set((project.control / "tokens").read_text().splitlines())
    assert seen == {"implement GH_TOKEN GITLAB_TOKEN", "gate GH_TOKEN"}


def test_a_sandbox_hides_saved_logins_in_a_folder_that_it_may_read(project, monkeypatch):
    tools = project.root / "tools"
    project.write({"gh/hosts.yml": "", "glab/config.yml": ""}, tools)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tools))
    monkeypatch.setenv("GLAB_CONFIG_DIR", str(tools / "glab"))
    config = Config(sandbox={"kind": "bubblewrap", "read": [str(tools)]}).sandbox
    source = Source(Git(project.repo, project.env), project.repo, withheld=("GH_TOKEN",))
    run = sandboxing.RunSandbox(config, Home(project.home), "run", str(project.repo), source)
    modes = {mount.path: mount.mode for mount in inside.mounts(run.common.access)}
    assert [modes.get(tools / name) for name in ("", "gh", "glab")] == ["read", "hidden", "hidden"]
