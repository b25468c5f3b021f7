"""The base's settings for agents, in place of those of a stranger's branch."""

from loopd.workspace import agent_settings
from loopd.workspace.agent_settings import SettingsSwap
from loopd.workspace.repository import Repository
from loopd.workspace.workspace import Workspace


def test_agents_see_the_bases_settings_and_the_branch_keeps_its_own(project, monkeypatch):
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    ours = (".claude/settings.json", "GEMINI.md", "gone/AGENTS.md", "file/CLAUDE.md")
    base = project.commit(dict.fromkeys(ours, "ours\n"))
    project.git("rm", "-qr", ".claude", "gone", "file")
    (project.repo / ".claude").symlink_to("linked")
    project.git("add", ".claude")
    theirs = ("linked/settings.json", "GEMINI.md", "a [b]/claude.md", "file")
    head = project.commit(dict.fromkeys(theirs, "theirs\n"))
    repository, path = Repository(project.repo), project.root / "workspace"
    workspace = Workspace(repository, path, "run", project.root / "run", "mark", None)
    workspace.ignore([])
    workspace.create(head, "branch", "origin")
    swap = SettingsSwap(workspace, project.root / "record", project.root / "aside")
    expected = dict.fromkeys(ours[:3], "ours") | {
        "linked/settings.json": "theirs",
        "file": "theirs",
    }

    for_reviewer = agent_settings.commit_with_those_of(repository.git, base, head)
    swap.apply(base)
    swap.apply(base)  # as after a crash

    assert {name: project.show(name, for_reviewer) for name in expected} == expected
    assert {name: (path / name).read_text().strip() for name in expected} == expected
    assert theirs[2] not in project.files(for_reviewer) and not (path / theirs[2]).exists()
    assert not workspace.status().dirty

    workspace.git("read-tree", "HEAD")  # which makes git look at those files again
    workspace.git("add", "--all", "--force")
    workspace.git("commit", "-qm", "By a coder")
    assert swap.undo() and not swap.undo()
    assert workspace.snapshot() == repository.git.tree_of(head)
