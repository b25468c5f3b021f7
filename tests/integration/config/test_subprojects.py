"""A folder of the repository that has a `loopd.toml` of its own."""

from pathlib import Path

import pytest

from loopd.config import loader
from loopd.config.schema import matching
from support.project import toml

IN_API = "test -f api.py"


@pytest.fixture
def api(project):
    """The folder `apps/api`, whose setup and gate work only there."""
    own = {"setup": [IN_API], "gate": [IN_API, "test -f .env"], "copy": [".env"]}
    lines = (f"{key} = {toml(value)}\n" for key, value in (project.config | own).items())
    project.commit(
        {".gitignore": ".env\n", "apps/api/api.py": "", "apps/api/loopd.toml": "".join(lines)}
    )
    project.write({"apps/api/.env": "A=1\n", "apps/api/tasks/job.md": "Make it two"})
    return project.repo / "apps/api"


def load(project, name, text):
    project.write({name: text})
    return loader.validate(loader.from_files(project.repo, project.repo / name), name)


@pytest.mark.parametrize(
    ("args", "advice"),
    [
        (("run", "-t", "Go", "--dry-run"), "`--config ../loopd.toml`"),
        (("batch", ".", "--dry-run"), "`config: {api}/loopd.toml`"),
        (("doctor",), "`--config ../loopd.toml`"),
    ],
    ids=["run", "batch", "doctor"],
)
def test_a_config_that_is_not_used_is_named(project, api, args, advice):
    text = " ".join(project.loopd(*args, cwd=api / "tasks", code=None).out.split())
    assert "apps/api/loopd.toml is not used" in text
    assert advice.format(api=api) in text


def test_nothing_is_said_at_the_top(project, api):
    assert "not used" not in project.loopd("run", "-t", "Go", "--dry-run").text


def test_its_commands_run_in_its_folder_and_the_agents_are_told(project, api):
    result = project.loopd("run", "-t", "Go", "-y", "--config", "loopd.toml", cwd=api)
    assert "workdir   apps/api" in result.out
    assert "not used" not in result.text
    assert "warning: setup" not in result.text
    for phase in ("implement", "review"):
        assert "in the folder `apps/api`" in project.prompt(phase)


def test_a_batch_and_the_doctor_use_its_folder_too(project, api):
    project.write({"tasks/job.md": "---\nconfig: ../loopd.toml\n---\nMake it two"}, api)
    project.loopd("batch", "apps/api/tasks")
    assert "gate" not in project.calls()
    assert "It is green" in project.loopd("doctor", "--gate", "--config", f"{api}/loopd.toml").out


def test_resuming_with_the_same_commands_in_another_folder_runs_them_again(project, api):
    record = [f"pwd >> {project.control}/folders"]
    project.configure(setup=record, gate=record)
    project.run()
    (api / "loopd.toml").write_text((project.repo / "loopd.toml").read_text())
    (project.control / "folders").unlink()
    project.resume("--config", "apps/api/loopd.toml")
    folders = (project.control / "folders").read_text().split()
    assert len(folders) >= 2
    assert {Path(folder).name for folder in folders} == {"api"}


def test_a_missing_gate_is_guessed_in_its_folder(project):
    project.configure(gate=None)
    config = (project.repo / "loopd.toml").read_text()
    project.commit({"api/Makefile": "test:\n\t./check\n", "api/loopd.toml": config})
    result = project.loopd("run", "-t", "Go", "--dry-run", "--config", "api/loopd.toml")
    assert "make test" in result.out


def test_a_folder_that_the_base_lacks_is_named(project):
    project.configure(workdir="new")
    assert "not a folder in main" in project.loopd("run", "-t", "Go", "--dry-run").err


@pytest.mark.parametrize(
    ("name", "beside", "text", "workdir"),
    [
        ("apps/api/loopd.toml", "src/api.py", "", "apps/api"),
        ("apps/api/loopd.toml", "pyproject.toml", "", "apps/api"),
        ("apps/api/loopd.toml", "api.py", 'workdir = "."', None),
        ("apps/api/loopd.toml", "api.py", 'workdir = "apps"', "apps"),
        ("apps/api/strict.toml", "api.py", "", None),
        ("ci/loopd.toml", "check.sh", "", None),
        (".loop/loopd.toml", "check.sh", "", None),
        ("tasks/loopd.toml", "done/job.md", "", None),
        ("other-checkout/loopd.toml", ".git", "", None),
        ("../outside/loopd.toml", "api.py", "", None),
    ],
)
def test_only_a_projects_own_file_moves_the_commands(project, name, beside, text, workdir):
    project.write({str(Path(name).parent / beside): ""})
    assert load(project, name, text).workdir == workdir


def test_its_paths_are_found_in_its_folder_and_else_at_the_top(project):
    names = ["[api]/.env", "[api]/audit.md", "[api]/review.sh", "[api]/mine/review.md", "top.env"]
    project.write(dict.fromkeys([*names, "agent.sh"], "x"))
    config = load(
        project,
        "[api]/loopd.toml",
        """
        copy = [".env", "top.env"]
        preset = "mine"
        protect = ["/Makefile", "tests/**", "!tests/new/**", "*.lock"]
        phase.audit = { kind = "review", prompt = "audit.md" }
        adapters.a = { command = ["./agent.sh"], review_command = ["sh", "review.sh"] }
        """,
    )
    folder = project.repo / "[api]"
    copied = [path for pattern in config.copy_ for path in project.repo.glob(pattern)]
    assert copied == [folder / ".env", project.repo / "top.env"]
    assert (config.preset, config.phase["audit"].prompt) == ("[api]/mine", "[api]/audit.md")
    assert config.adapters["a"].command == [str(project.repo / "agent.sh")]
    assert config.adapters["a"].review_command == ["sh", str(folder / "review.sh")]
    protected = ["Makefile", "[api]/Makefile", "[api]/tests/a.py", "[api]/uv.lock"]
    assert matching(config.protect, [*protected, "[api]/tests/new/a.py"]) == protected


@pytest.mark.parametrize("key", ["protect", "docs_paths", "test_paths", "union_paths"])
def test_each_key_of_patterns_applies_in_its_folder_too(project, key):
    project.write({"api/api.py": ""})
    config = load(project, "api/loopd.toml", f'{key} = ["notes/news.md"]')
    paths = ["notes/news.md", "api/notes/news.md"]
    assert matching(getattr(config, key), [*paths, "web/notes/news.md"]) == paths
